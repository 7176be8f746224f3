package sglang

import (
	"encoding/json"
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
