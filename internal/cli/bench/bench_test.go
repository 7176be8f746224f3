package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/warmpath/warmpath/internal/cli/clitest"
	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/demo"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/worker"
	"github.com/warmpath/warmpath/router"
)

func TestBenchScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"fails":       clitest.ScriptFails,
			"fleet":       scriptFleet,
			"occupy":      clitest.ScriptOccupy,
			"locked":      scriptLocked,
			"hitrate":     scriptHitRate,
			"record":      scriptRecord,
			"pastgoodput": scriptPastGoodput,
		},
	})
}

// scriptFleet is "fleet NAME POLICY": it starts a router and two workers at
// speed 200, and puts their URLs in $NAME and $NAME_WORKER.
func scriptFleet(ts *testscript.TestScript, _ bool, args []string) {
	vocabulary, err := worker.BuiltinVocabulary()
	ts.Check(err)
	fleet := &demo.Fleet{Options: router.Options{Policy: args[1]}}
	ts.Defer(func() { _ = errors.Join(fleet.Stop(), vocabulary.Close()) })
	options := worker.Options{Vocabulary: vocabulary, Speed: 200, StreamInterval: 64}
	ts.Check(fleet.Start(context.Background(), 2, options, slog.New(slog.DiscardHandler)))
	ts.Setenv(args[0], fleet.URL)
	ts.Setenv(args[0]+"_WORKER", fleet.Options.WorkerURLs[0])
}

const shortStream = `data: {"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n"

// scriptLocked is "locked NAME KEY": it starts a server that lists no models
// and answers only that key, and puts its URL in $NAME.
func scriptLocked(ts *testscript.TestScript, _ bool, args []string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method != http.MethodPost:
			http.NotFound(w, r)
		case r.Header.Get("Authorization") != "Bearer "+args[1]:
			http.Error(w, "who is this?", http.StatusUnauthorized)
		default:
			fmt.Fprint(w, shortStream)
		}
	}))
	ts.Defer(server.Close)
	ts.Setenv(args[0], server.URL)
}

// scriptHitRate is "hitrate FILE NAME LOW HIGH": the contender has runs, none
// with a failure, and each has a hit rate in that range of percentages.
func scriptHitRate(ts *testscript.TestScript, _ bool, args []string) {
	results, err := report.Read(ts.MkAbs(args[0]))
	ts.Check(err)
	low, errLow := strconv.ParseFloat(args[2], 64)
	high, errHigh := strconv.ParseFloat(args[3], 64)
	ts.Check(errors.Join(errLow, errHigh))
	found := false
	for _, run := range results.Runs {
		if run.Name != args[1] {
			continue
		}
		found = true
		if percent := 100 * float64(run.HitRate); !(percent >= low && percent <= high) || run.Failed > 0 {
			ts.Fatalf("seed %d has a hit rate of %.1f%% and %d failures", run.Seed, percent, run.Failed)
		}
	}
	if !found {
		ts.Fatalf("no run is named %q", args[1])
	}
}

// scriptRecord is "record FILE WORKLOAD RATE SECONDS": it writes what --record-trace would.
func scriptRecord(ts *testscript.TestScript, _ bool, args []string) {
	workload, err := replay.Lookup(args[1])
	rate, errRate := strconv.Atoi(args[2])
	seconds, errSeconds := strconv.Atoi(args[3])
	ts.Check(errors.Join(err, errRate, errSeconds))
	var file bytes.Buffer
	sessions := workload.Traffic(2*rate*seconds)(float64(rate), replay.ReferenceWorkers, 1)
	ts.Check(simulate.Record(context.Background(), sessions, simulate.Fleet{}, 0, time.Duration(seconds)*time.Second, &file))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), file.Bytes(), 0o600))
}

// scriptPastGoodput is "pastgoodput FILE": the runs for the plots go well past every goodput.
func scriptPastGoodput(ts *testscript.TestScript, _ bool, args []string) {
	results, err := report.Read(ts.MkAbs(args[0]))
	ts.Check(err)
	var fastest, best float64
	for _, run := range results.Runs {
		fastest = max(fastest, run.Rate)
	}
	for _, goodput := range results.Goodputs {
		best = max(best, goodput.RequestsPerSecond)
	}
	if best == 0 || fastest < 1.1*best {
		ts.Fatalf("the runs stop at %v a second, and the best goodput is %v", fastest, best)
	}
}

func TestAnInterruptedReplaySavesWhatHadFinished(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		// A second turn is sent only after its first has been counted.
		if bytes.Contains(body, []byte(`"assistant"`)) {
			interrupt()
		}
		fmt.Fprint(w, shortStream)
	}))
	defer server.Close()

	path := filepath.Join(t.TempDir(), "partial.json")
	var stdout, stderr strings.Builder
	code := clitest.Run(ctx, Run, []string{
		"replay", "--url", server.URL, "--model", "m", "--workload", "chat", "--requests", "5000", "--speed", "100", "--json", path,
	}, nil, &stdout, &stderr)
	results, err := report.Read(path)
	if err != nil {
		t.Fatal(err, stderr.String())
	}
	last := results.Runs[len(results.Runs)-1]
	if code != command.ExitFailure || !strings.Contains(stdout.String(), "Interrupted") || last.Requests == 0 || last.Failed != 0 {
		t.Errorf("exit status %d, with %d requests and %d failures:\n%s%s", code, last.Requests, last.Failed, &stdout, &stderr)
	}
}
