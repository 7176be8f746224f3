package sglang

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
)

func TestABootstrapsRoomsPointAtItsRank(t *testing.T) {
	var got struct {
		Hosts []string `json:"bootstrap_host"`
		Ports []*int   `json:"bootstrap_port"`
		Rooms []int64  `json:"bootstrap_room"`
		Rank  int      `json:"disagg_prefill_dp_rank"`
	}
	members := new(Engine).PairMembers(engine.Pair{Host: "::1", Rank: 2, Ranks: 3, Prompts: 100})
	if err := json.Unmarshal([]byte("{"+string(members[1:])+"}"), &got); err != nil || len(got.Rooms) != 100 || got.Rank != 2 {
		t.Fatalf("got %s, %v", members, err)
	}
	seen := map[int64]bool{}
	for i, room := range got.Rooms {
		if room < 0 || room%3 != 2 || seen[room] || got.Hosts[i] != "::1" || got.Ports[i] != nil {
			t.Errorf("prompt %d has the room %d on %s", i, room, got.Hosts[i])
		}
		seen[room] = true
	}
}

func TestAHugeBatchAddsLittleToItsBody(t *testing.T) {
	if members := new(Engine).PairMembers(engine.Pair{Host: "p", Port: 1, Prompts: 1 << 20}); len(members) > 100 {
		t.Errorf("it added %d bytes", len(members))
	}
}

// In these, L stands for the name of the list.
var merges = []struct{ name, prefill, decode, want string }{
	{"an empty list", `{L:[[null,1,"]"]]}`, `{L:[]}`, `{L:[[null,1,"]"]]}`},
	{"two lists", `{L:[1]}`, `{L:[2]}`, `{L:[1,2]}`},
	{"spaces", "{L : [\n 1\n]}", "{L: [\n]}", "{L: [\n1]}"},
	{"a batch", `[{L:[]},{L:[2]}]`, `[{L:[3]},{L:[]},{L:[]}]`, `[{L:[3]},{L:[2]},{L:[]}]`},
	{"a prefill without any", `{}`, `{L:[2]}`, `{L:[2]}`},
	{"a prefill that is cut short", `{L:[1,`, `{L:[2]}`, `{L:[2]}`},
	{"text that quotes the name", `{L:[1]}`, `{"text":"\"input_token_logprobs\":[]"}`, `{"text":"\"input_token_logprobs\":[]"}`},
	{"events", "data: {L:[1]}\n\ndata: {L:[]}\n\n", ": a\n\ndata: {L:[]}\r\n\r\ndata:{L:[]}\n\n", ": a\n\ndata: {L:[1]}\r\n\r\ndata:{L:[1]}\n\n"},
	{"a batch's events", "data: {L:[2],\"index\":1}\n\ndata: {L:[1],\"index\":0}\n\n", "data: {\"index\":1,L:[]}\n\n", "data: {\"index\":1,L:[2]}\n\n"},
}

func spelled(text string) []byte {
	return []byte(strings.ReplaceAll(text, "L", `"input_token_logprobs"`))
}

func TestInputLogprobsArePrepended(t *testing.T) {
	for _, test := range merges {
		if got := (Engine{}).MergePrefill(spelled(test.prefill))(spelled(test.decode)); string(got) != string(spelled(test.want)) {
			t.Errorf("%s:\n got %q\nwant %q", test.name, got, spelled(test.want))
		}
	}
}

func FuzzInputLogprobs(f *testing.F) {
	for _, test := range merges {
		f.Add(test.prefill, test.decode)
	}
	f.Fuzz(func(t *testing.T, prefill, decode string) {
		reply := spelled(decode)
		merged := Engine{}.MergePrefill(spelled(prefill))(reply)
		if len(merged) < len(reply) || json.Valid(reply) && !json.Valid(merged) || string(reply) != string(spelled(decode)) {
			t.Fatalf("%q and %q made %q", prefill, decode, merged)
		}
	})
}
