package sglang

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/warmpath/warmpath/internal/engine"
)

// RankMembers implements engine.Protocol. The second is the name from before 0.5.10.
func (Engine) RankMembers(rank int) []byte {
	return fmt.Appendf(nil, `,"routed_dp_rank":%d,"data_parallel_rank":%[1]d`, rank)
}

// AdapterMembers implements engine.Protocol.
func (Engine) AdapterMembers(name string) []byte {
	quoted, _ := json.Marshal(name) // every string can be encoded
	return append([]byte(`,"lora_path":`), quoted...)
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
	members := appendMember(nil, pair.Prompts, "bootstrap_host", func() string { return string(host) })
	members = appendMember(members, pair.Prompts, "bootstrap_port", func() string { return port })
	members = appendMember(members, pair.Prompts, "bootstrap_room", func() string { return newRoom(pair) })
	if pair.Ranks > 1 {
		members = fmt.Appendf(members, `,"disagg_prefill_dp_rank":%d`, pair.Rank)
	}
	return members
}

// PairHeaders implements engine.Protocol. A worker reads them under SGLANG_ENABLE_REQUEST_HEADER_OVERRIDES=1.
func (Engine) PairHeaders(pair engine.Pair) []engine.Header {
	var port, rank string
	if pair.Port != 0 {
		port = strconv.Itoa(pair.Port)
	}
	if pair.Ranks > 1 {
		rank = strconv.Itoa(pair.Rank)
	}
	return []engine.Header{
		{Name: "X-Override-Bootstrap-Host", Value: pair.Host}, {Name: "X-Override-Bootstrap-Port", Value: port},
		{Name: "X-Override-Bootstrap-Room", Value: newRoom(pair)}, {Name: "X-Override-Disagg-Prefill-Dp-Rank", Value: rank},
	}
}

// newRoom also tells the rank: a release that is not told it takes the room modulo the number of ranks.
func newRoom(pair engine.Pair) string {
	ranks := int64(max(1, pair.Ranks))
	return strconv.FormatInt(rand.Int64N(1<<62/ranks)*ranks+int64(pair.Rank)%ranks, 10)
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
