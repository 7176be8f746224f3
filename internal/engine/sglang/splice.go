package sglang

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"math/rand/v2"
	"regexp"
	"strconv"
)

// RankHeader chooses a data-parallel rank on the OpenAI routes, ahead of the body.
const RankHeader = "X-Data-Parallel-Rank"

// RequestIDHeader replaces the body's rid, on a worker that is set to allow it.
const RequestIDHeader = "X-Override-Rid"

// RankMembers returns the JSON members that send a request to one rank, each
// after a comma. The second is the name that it had before SGLang 0.5.10.
func RankMembers(rank int) []byte {
	return fmt.Appendf(nil, `,"routed_dp_rank":%d,"data_parallel_rank":%[1]d`, rank)
}

// Bootstrap is where a decode worker finds a request's prefill.
type Bootstrap struct {
	Host string
	// Port is zero for the worker's default.
	Port int
	// Rank is the prefill's, out of Ranks. Ranks is at most 1 if none was chosen.
	Rank, Ranks int
	// Prompts is the length of a batch, and zero for a prompt that is not in a list.
	Prompts int
}

// A longer batch gets single values, which the worker spreads over its prompts.
// Lists would make a body of empty prompts ten times its size.
const maxListedRooms = 4096

// Members returns the JSON members that both legs of one attempt get, each
// after a comma. Every call draws new rooms.
func (b Bootstrap) Members() []byte {
	host, _ := json.Marshal(b.Host) // every string can be encoded
	port := "null"
	if b.Port != 0 {
		port = strconv.Itoa(b.Port)
	}
	ranks := int64(max(1, b.Ranks))
	members := b.appendMember(nil, "bootstrap_host", func() string { return string(host) })
	members = b.appendMember(members, "bootstrap_port", func() string { return port })
	members = b.appendMember(members, "bootstrap_room", func() string {
		// A release that is not told the rank takes the room modulo the number of ranks.
		return strconv.FormatInt(rand.Int64N(1<<62/ranks)*ranks+int64(b.Rank)%ranks, 10)
	})
	if b.Ranks > 1 {
		members = fmt.Appendf(members, `,"disagg_prefill_dp_rank":%d`, b.Rank)
	}
	return members
}

func (b Bootstrap) appendMember(members []byte, name string, value func() string) []byte {
	if b.Prompts == 0 || b.Prompts > maxListedRooms {
		return fmt.Appendf(members, `,%q:%s`, name, value())
	}
	members = fmt.Appendf(members, `,%q:[%s`, name, value())
	for range b.Prompts - 1 {
		members = append(append(members, ','), value()...)
	}
	return append(members, ']')
}

// Inside a JSON string the quotes would be escaped, so this finds only keys.
var inputLogprobs = regexp.MustCompile(`"input_token_logprobs"\s*:\s*\[\s*`)

// InputLogprobs holds the contents of each prompt's list of log probabilities,
// by the prompt's position in the batch.
type InputLogprobs map[int][]byte

// ReadInputLogprobs takes a prefill worker's reply to /generate, or its events.
func ReadInputLogprobs(reply []byte) InputLogprobs {
	lists := InputLogprobs{}
	for position, at := range inputLogprobLists(reply) {
		var list json.RawMessage
		start := bytes.LastIndexByte(reply[:at], '[')
		if len(lists[position]) == 0 && json.NewDecoder(bytes.NewReader(reply[start:])).Decode(&list) == nil {
			lists[position] = bytes.TrimSpace(list[1 : len(list)-1])
		}
	}
	return lists
}

// Prepend puts the lists before those in a decode worker's reply, or in a run of its events.
func (lists InputLogprobs) Prepend(reply []byte) []byte {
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
		if whole := fieldOf(reply); whole.opensWith('{') || whole.opensWith('[') {
			for position, match := range inputLogprobs.FindAllIndex(reply, -1) {
				if !yield(position, match[1]) {
					return
				}
			}
			return
		}
		// The events of a batch's prompts come in any order.
		start := 0
		for line := range bytes.Lines(reply) {
			data := fieldOf(bytes.TrimPrefix(line, []byte("data:")))
			if match := inputLogprobs.FindIndex(line); match != nil && !yield(data.get("index").count(), start+match[1]) {
				return
			}
			start += len(line)
		}
	}
}
