package sglang

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
)

// RankHeader chooses a data-parallel rank on the OpenAI routes, ahead of the body.
const RankHeader = "X-Data-Parallel-Rank"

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
	if b.Prompts == 0 {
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

// InputLogprobs returns the contents of each list of the prompt's log
// probabilities in a /generate reply.
func InputLogprobs(reply []byte) (lists [][]byte) {
	for _, at := range inputLogprobs.FindAllIndex(reply, -1) {
		var list json.RawMessage
		start := bytes.LastIndexByte(reply[:at[1]], '[')
		if json.NewDecoder(bytes.NewReader(reply[start:])).Decode(&list) != nil {
			return lists
		}
		lists = append(lists, bytes.TrimSpace(list[1:len(list)-1]))
	}
	return lists
}

// PrependInputLogprobs puts a prefill worker's lists before those in a decode
// worker's reply, in order. The events of a stream all get the only one.
func PrependInputLogprobs(reply []byte, lists [][]byte) []byte {
	if len(lists) == 0 {
		return reply
	}
	var merged []byte
	copied := 0
	for i, at := range inputLogprobs.FindAllIndex(reply, -1) {
		list := lists[min(i, len(lists)-1)]
		merged, copied = append(append(merged, reply[copied:at[1]]...), list...), at[1]
		if len(list) > 0 && !bytes.HasPrefix(reply[copied:], []byte("]")) {
			merged = append(merged, ',')
		}
	}
	return append(merged, reply[copied:]...)
}
