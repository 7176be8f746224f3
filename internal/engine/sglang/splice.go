package sglang

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"math/rand/v2"
	"regexp"
	"strconv"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

// RankMembers implements engine.Protocol. The second is the name from before 0.5.10.
func (Engine) RankMembers(rank int) []byte {
	return fmt.Appendf(nil, `,"routed_dp_rank":%d,"data_parallel_rank":%[1]d`, rank)
}

// A longer batch gets single values, which the worker spreads over its prompts.
// Lists would make a body of empty prompts ten times its size.
const maxListedRooms = 4096

// PairMembers implements engine.Protocol.
func (Engine) PairMembers(pair engine.Pair) []byte {
	host, _ := json.Marshal(pair.Host) // every string can be encoded
	port := "null"
	if pair.Port != 0 {
		port = strconv.Itoa(pair.Port)
	}
	ranks := int64(max(1, pair.Ranks))
	members := appendMember(nil, pair.Prompts, "bootstrap_host", func() string { return string(host) })
	members = appendMember(members, pair.Prompts, "bootstrap_port", func() string { return port })
	members = appendMember(members, pair.Prompts, "bootstrap_room", func() string {
		// A release that is not told the rank takes the room modulo the number of ranks.
		return strconv.FormatInt(rand.Int64N(1<<62/ranks)*ranks+int64(pair.Rank)%ranks, 10)
	})
	if pair.Ranks > 1 {
		members = fmt.Appendf(members, `,"disagg_prefill_dp_rank":%d`, pair.Rank)
	}
	return members
}

func appendMember(members []byte, prompts int, name string, value func() string) []byte {
	if prompts == 0 || prompts > maxListedRooms {
		return fmt.Appendf(members, `,%q:%s`, name, value())
	}
	members = fmt.Appendf(members, `,%q:[%s`, name, value())
	for range prompts - 1 {
		members = append(append(members, ','), value()...)
	}
	return append(members, ']')
}

// Inside a JSON string the quotes would be escaped, so this finds only keys.
var inputLogprobsKey = regexp.MustCompile(`"input_token_logprobs"\s*:\s*\[\s*`)

// inputLogprobs holds the contents of each prompt's list of log probabilities,
// by the prompt's position in the batch.
type inputLogprobs map[int][]byte

// MergePrefill implements engine.Protocol. It adds the prompt's log probabilities.
func (Engine) MergePrefill(prefillReply []byte) func([]byte) []byte {
	return readInputLogprobs(prefillReply).prepend
}

// readInputLogprobs takes a prefill worker's reply to /generate, or its events.
func readInputLogprobs(reply []byte) inputLogprobs {
	lists := inputLogprobs{}
	for position, at := range inputLogprobLists(reply) {
		var list json.RawMessage
		start := bytes.LastIndexByte(reply[:at], '[')
		if len(lists[position]) == 0 && json.NewDecoder(bytes.NewReader(reply[start:])).Decode(&list) == nil {
			lists[position] = bytes.TrimSpace(list[1 : len(list)-1])
		}
	}
	return lists
}

// prepend puts the lists before those in a decode worker's reply, or in a run of its events.
func (lists inputLogprobs) prepend(reply []byte) []byte {
	var merged []byte
	copied := 0
	for position, at := range inputLogprobLists(reply) {
		merged, copied = append(append(merged, reply[copied:at]...), lists[position]...), at
		if len(lists[position]) > 0 && !bytes.HasPrefix(reply[at:], []byte("]")) {
			merged = append(merged, ',')
		}
	}
	return append(merged, reply[copied:]...)
}

// inputLogprobLists yields the position of each list's prompt, and where the list's contents start.
func inputLogprobLists(reply []byte) iter.Seq2[int, int] {
	return func(yield func(position, at int) bool) {
		if whole := wire.Of(reply); whole.OpensWith('{') || whole.OpensWith('[') {
			for position, match := range inputLogprobsKey.FindAllIndex(reply, -1) {
				if !yield(position, match[1]) {
					return
				}
			}
			return
		}
		// The events of a batch's prompts come in any order.
		start := 0
		for line := range bytes.Lines(reply) {
			data := wire.Of(bytes.TrimPrefix(line, []byte("data:")))
			if match := inputLogprobsKey.FindIndex(line); match != nil && !yield(data.Get("index").Count(), start+match[1]) {
				return
			}
			start += len(line)
		}
	}
}
