package sglang

import (
	"fmt"
	"testing"
)

// Each want has requests, then running, queued and total tokens.
var loadReports = []struct{ name, report, want string }{
	{"each rank has its own", `{"loads":[{"dp_rank":1,"num_running_reqs":1,"num_waiting_reqs":1,"num_used_tokens":5,"num_total_tokens":8},{"dp_rank":0,"num_total_tokens":0}]}`, "map[0:{0 0 0 0} 1:{2 5 3 8}]"},
	{"cached tokens are not queued", `{"loads":[{"num_waiting_reqs":1,"num_used_tokens":0,"num_total_tokens":800,"num_waiting_uncached_tokens":90}]}`, "map[0:{1 0 90 800}]"},
	{"what arrives during a prefill counts", `{"loads":[{"num_total_tokens":0,"num_unreceived_reqs":2,"num_unreceived_uncached_tokens":70}]}`, "map[0:{2 0 70 0}]"},
	{"an older release", `{"loads":[{"dp_rank":null,"num_used_tokens":5}]}`, "map[0:{0 5 0 5}]"},
	{"the older route", `[{"dp_rank":0,"num_reqs":4,"num_waiting_reqs":1,"num_tokens":400}]`, "map[0:{4 300 100 400}]"},
	{"a bad entry is passed over", `{"loads":[7,{"num_total_tokens":-1},{"dp_rank":1,"num_total_tokens":2}]}`, "map[1:{0 0 0 2}]"},
	{"an absurd count", `{"loads":[{"num_total_tokens":1e99}]}`, "map[]"},
	{"an absurd rank", `{"loads":[{"dp_rank":99999,"num_total_tokens":1}]}`, "map[]"},
	{"no entries", `{"loads":[]}`, "map[]"},
	{"cut short", `{"loads":[{"num_total_tokens":`, "map[]"},
	{"a page", `<html>`, "map[]"},
}

func TestLoadReports(t *testing.T) {
	for _, test := range loadReports {
		report, err := readLoads([]byte(test.report))
		if fmt.Sprint(report.ByRank) != test.want || (err != nil) != (len(report.ByRank) == 0) {
			t.Errorf("%s: got %v, %v; want %s", test.name, report.ByRank, err, test.want)
		}
	}
}

func FuzzLoads(f *testing.F) {
	for _, test := range loadReports {
		f.Add([]byte(test.report))
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		report, err := readLoads(reply)
		if (err != nil) != (len(report.ByRank) == 0) {
			t.Fatalf("got %v and %v", report, err)
		}
		for rank, load := range report.ByRank {
			if min(rank, load.Requests, load.RunningTokens, load.QueuedTokens, load.TotalTokens) < 0 {
				t.Fatalf("rank %d has %+v", rank, load)
			}
		}
	})
}
