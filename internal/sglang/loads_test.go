package sglang

import (
	"context"
	"fmt"
	"testing"
)

var loadReports = []struct{ name, report, want string }{
	{"queued tokens count", `{"loads":[{"dp_rank":1,"num_used_tokens":5,"num_total_tokens":8},{"dp_rank":0,"num_total_tokens":0}]}`, "map[0:0 1:8]"},
	{"an older release", `{"loads":[{"dp_rank":null,"num_used_tokens":5}]}`, "map[0:5]"},
	{"a bad entry is passed over", `{"loads":[7,{"num_total_tokens":-1},{"dp_rank":1,"num_total_tokens":2}]}`, "map[1:2]"},
	{"an absurd count", `{"loads":[{"num_total_tokens":1e99}]}`, "map[]"},
	{"no entries", `{"loads":[]}`, "map[]"},
	{"cut short", `{"loads":[{"num_total_tokens":`, "map[]"},
	{"a page", `<html>`, "map[]"},
}

func TestLoadReports(t *testing.T) {
	for _, test := range loadReports {
		loads, err := Client{}.loadsOrOlder(t.Context(), []byte(test.report), nil)
		if fmt.Sprint(loads) != test.want || (err != nil) != (len(loads) == 0) {
			t.Errorf("%s: got %v, %v; want %s", test.name, loads, err, test.want)
		}
	}
}

func FuzzLoads(f *testing.F) {
	for _, test := range loadReports {
		f.Add([]byte(test.report))
	}
	f.Fuzz(func(t *testing.T, report []byte) {
		loads, err := Client{}.loadsOrOlder(context.Background(), report, nil)
		if (err != nil) != (len(loads) == 0) {
			t.Fatalf("got %v and %v", loads, err)
		}
		for rank, tokens := range loads {
			if min(rank, tokens) < 0 {
				t.Fatalf("rank %d has %d tokens", rank, tokens)
			}
		}
	})
}
