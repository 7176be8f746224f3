package contest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
)

const answer = `data: {"choices":[{"delta":{"content":"a"},"finish_reason":"length"}],"usage":{"prompt_tokens":5,"completion_tokens":1}}` + "\n\ndata: [DONE]\n\n"

func TestALoopEndsItsSessionsAndKeepsTheRequestThatStarves(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var mu sync.Mutex
	var seen []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // or the server would not see the client leave
		id := r.Header.Get(dynamoSession)
		mu.Lock()
		seen = append(seen, id+" "+r.Header.Get("X-Dynamo-Session-Final"))
		mu.Unlock()
		if id != "replay-0-1" {
			fmt.Fprint(w, answer)
			return
		}
		stop()
		<-r.Context().Done()
	}))
	defer server.Close()
	dynamo, err := parseContender("dynamo --thunderagent")
	if err != nil {
		t.Fatal(err)
	}
	l, err := playLoop(ctx, dynamo.client(swe, server.URL, fleet{speed: 1}), 1, []replay.Session{chatOf(0, 0), chatOf(0), chatOf(0)})
	if want := []string{"replay-0-0 ", "replay-0-0 ", "replay-0-0 true", "replay-0-1 "}; err != nil || !slices.Equal(seen, want) {
		t.Errorf("the server saw %q (%v), want %q", seen, err, want)
	}
	if len(l.ended) != 2 || len(l.open) != 1 || !l.open[0].Opens || l.open[0].FirstToken != l.open[0].Latency || l.open[0].Err != nil {
		t.Errorf("got %+v, want two answers and a first turn that still waits", l)
	}
}

func TestALoopCountsAnswersInItsWindowAndEveryWait(t *testing.T) {
	const s = time.Second
	l := loop{
		ended: []replay.Result{
			{Due: 0, FirstToken: 9 * s, Latency: 9 * s, Opens: true}, // in the warm-up
			{Due: 0, FirstToken: 11 * s, Latency: 12 * s, Opens: true},
			{Due: 15 * s, FirstToken: s, Latency: 2 * s},
			{Due: 19 * s, FirstToken: s, Latency: 5 * s}, // too late to count as an answer
		},
		open: []replay.Result{{Due: 2 * s, FirstToken: 18 * s, Latency: 18 * s, Opens: true}},
	}
	all, first := l.measure(10*s, 20*s, everyTurn, report.Setup{}), l.measure(10*s, 20*s, firstTurn, report.Setup{})
	if all.RequestsPerSecond != 0.2 || all.Requests != 4 || all.LongestFirstToken != 18 || first.Requests != 2 || first.FirstToken.P50 != 11 {
		t.Errorf("got %+v\nand for first turns %+v", all, first)
	}
}

func TestAgentsUnderWayEndWithTheSameContexts(t *testing.T) {
	traffic, err := replay.Lookup(swe)
	if err != nil {
		t.Fatal(err)
	}
	w := workload{Workload: harness.Generated(traffic), schedule: schedules[swe], clients: 32}
	size := func(sessions []replay.Session) (tokens, turns int) {
		for _, session := range sessions[:w.clients] {
			for _, turn := range session.Turns {
				tokens, turns = tokens+turn.Input.Tokens+turn.OutputTokens, turns+1
			}
		}
		return tokens, turns
	}
	tokens, turns := size(w.excerpt(1))
	wholeTokens, wholeTurns := size(w.Sessions(1, w.workers, 1))
	if tokens != wholeTokens || 3*turns < wholeTurns || 3*turns > 2*wholeTurns {
		t.Errorf("%d tokens in %d turns; want %d in about half of %d", tokens, turns, wholeTokens, wholeTurns)
	}
}

// plotted only draws the runs that it has.
type plotted struct{ suite }

func (p *plotted) Measure(_ context.Context, file *harness.File) error { return p.writePlot(file) }

func TestThePlotHasEachPeersBestSettingsAtEachSize(t *testing.T) {
	p := new(plotted)
	for _, r := range []struct {
		name    string
		clients int
		answers report.Figure
	}{{ours.name, 16, 2}, {simulatedName, 16, 9}, {"smg", 16, 1.5}, {"smg tuned", 16, 1.25}, {"smg", 64, 0.5}, {"smg tuned", 64, 0.75}} {
		run := report.Measure(nil, report.Setup{Name: r.name, Workload: swe, Kind: report.SimulatedWorkers, Clients: r.clients})
		run.Requests, run.RequestsPerSecond = 1000, r.answers
		p.Runs = append(p.Runs, run)
	}
	dir := t.TempDir()
	if err := harness.Run(t.Context(), "contest", "", p, []string{"--output", filepath.Join(dir, "c.json")}, io.Discard); err != nil {
		t.Fatal(err)
	}
	image, err := os.ReadFile(filepath.Join(dir, "c.svg"))
	for _, want := range []string{"(simulated workers)", "warmpath: 2 at 16", "smg: 1.5 at 16", "smg: 0.75 at 64"} {
		if !strings.Contains(string(image), want) {
			t.Errorf("no %q in %s (%v)", want, image, err)
		}
	}
}

func TestAPeerGetsTheCandidateThatDidBestOnTheTuningSeed(t *testing.T) {
	s, smg, dynamo := new(suite), tunedPeers[1], tunedPeers[3]
	chosen := func(peer *contender, name string) int {
		j := s.settled(job{workload: &workload{name: name}, contender: peer})
		return slices.Index(candidates[peer.router][name], j.contender.settings(name))
	}
	store := func(peer *contender, name string, candidate int, within, answers report.Figure) {
		trial := trials(peer, &workload{name: name})[candidate]
		for _, part := range []string{"", jobPart} {
			s.Runs = append(s.Runs, report.Run{Case: trial.setup(part).Case, WithinLimits: within, RequestsPerSecond: answers})
		}
	}
	if got := chosen(dynamo, swe); got != 0 {
		t.Errorf("with no trials, got candidate %d", got)
	}
	store(dynamo, swe, 1, 1, 1)
	store(dynamo, swe, 2, 0, 2)
	store(smg, priority, 0, 0.5, 9)
	store(smg, priority, 1, 0.95, 1)
	if got := []int{chosen(dynamo, swe), chosen(smg, priority)}; !slices.Equal(got, []int{2, 1}) {
		t.Errorf("got candidates %v, want the most answers for agents, and the chats' limits before the job", got)
	}
}
