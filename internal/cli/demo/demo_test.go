package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/cli/clitest"
	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

func TestDemoComparesPoliciesAndKeepsServing(t *testing.T) {
	clitest.ExpectNoTraces(t)
	small := demo{workers: 3, speed: 25, duration: 2 * time.Second, seed: 1, keep: true, cliffPoolTokens: 4000}
	output := clitest.RunUntilPrinted(t, "Ctrl-C", func(ctx context.Context, stdout io.Writer) error { return small.run(ctx, stdout, stdout) })

	clitest.FindInOutput(t, `(100%) .*\n\nSimulated results`, output)
	clitest.FindInOutput(t, `(?m)^cache_aware( +[\d.]+%){3}$`, output)
	// Over 10 simulated seconds late, the requests come as one burst, which every policy has to spread.
	starved := regexp.MustCompile(`left over \d{5,} simulated ms late`).MatchString(output)
	if starved {
		t.Log("the machine is too busy for the hit rates to be compared")
	}
	for _, traffic := range trafficMix {
		row := func(policy string) (requests int, hitRate float64) {
			fields := strings.Fields(clitest.FindInOutput(t, traffic.label+` +`+policy+` +(\d+ +[\d.]+)% +\d+ ms +\d+ ms`, output))
			requests, _ = strconv.Atoi(fields[0])
			hitRate, _ = strconv.ParseFloat(fields[1], 64)
			return requests, hitRate
		}
		baseRequests, baseHitRate := row("round_robin")
		if requests, hitRate := row("cache_aware"); requests != baseRequests || hitRate <= baseHitRate && !starved {
			t.Errorf("on %s, cache_aware should hit more often on the same requests:\n%s", traffic.label, output)
		}
	}

	clitest.FindInOutput(t, `(?m)^ +24 +(default flags) +[\d.]+% +\d+ s +[\d.]+ s +[\d.]+ s$`, output)

	t.Run("the curl line works", func(t *testing.T) {
		if _, err := exec.LookPath("curl"); err != nil {
			t.Skip("curl is not installed")
		}
		line := clitest.FindInOutput(t, `(curl .*)`, output)
		// Other traffic is flowing, so now and then load outweighs the cache, or the tokenizer is too busy.
		await(t, "a repeated prompt is counted and cached", func() bool {
			replies, err := exec.CommandContext(t.Context(), "sh", "-c", line).Output()
			if err != nil {
				t.Fatal(err)
			}
			prompt, _ := strconv.Atoi(clitest.FindInOutput(t, `"prompt_tokens":(\d+)`, string(replies)))
			return strings.Contains(strings.ToLower(string(replies)), fmt.Sprintf("x-warmpath-prompt-tokens: %d\r", prompt)) &&
				strings.Contains(string(replies), fmt.Sprintf(`"cached_tokens":%d}`, prompt-1))
		})
	})

	dashboard := clitest.FindInOutput(t, `Dashboard: (\S+)`, output)
	t.Run("diagnosis finds the timestamped client", func(t *testing.T) {
		type finding struct{ Cause, Client string }
		await(t, "a finding names it", func() bool {
			var diagnosis struct{ Findings []finding }
			return getJSON(dashboard+"diagnosis", &diagnosis) && slices.Contains(diagnosis.Findings, finding{"volatile_prefix", timestampedClient})
		})
	})
	t.Run("the other traffic goes on", func(t *testing.T) {
		type request struct {
			Client string
			Status int
		}
		for _, traffic := range trafficMix {
			await(t, traffic.client+" is served", func() bool {
				var recent struct{ Requests []request }
				return getJSON(dashboard+"requests", &recent) && slices.Contains(recent.Requests, request{traffic.client, http.StatusOK})
			})
		}
	})
}

func TestDemoShowsTheCliffAndItsRemoval(t *testing.T) {
	clitest.ExpectNoTraces(t)
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		t.Fatal(err)
	}
	defer vocabulary.Close()
	small := demo{speed: 3, seed: 1, cliffPoolTokens: 12_000}
	var output strings.Builder
	if err := small.showCliff(t.Context(), small.workerOptions(vocabulary), &output, io.Discard); err != nil {
		t.Fatal(err)
	}
	// The times depend on how busy the machine is, and the hit rates hardly do.
	hitRate := func(row string) float64 {
		percent, _ := strconv.ParseFloat(clitest.FindInOutput(t, row+` +([\d.]+)%`, output.String()), 64)
		return percent
	}
	if few, all, held := hitRate(` 6 +--max-hold-secs 0`), hitRate(`24 +--max-hold-secs 0`), hitRate(`24 +default flags`); few < 75 || all > 35 || held < 65 {
		t.Errorf("want high hit rates, except for all the agents without holding:\n%s", &output)
	}
}

func getJSON(url string, into any) bool {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return json.NewDecoder(response.Body).Decode(into) == nil
}

func TestDemoSkipsSessionsWhileTheRouterIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int64
		caughtUp := make(chan struct{})
		d := demo{workers: 1, speed: 1}
		go d.continueSchedule(t.Context(), replay.RAG(), d.schedule(0.05), func(replay.Session) error {
			started.Add(1)
			<-caughtUp
			return nil
		})
		synctest.Sleep(30 * time.Minute) // some 90 sessions are due
		if got := started.Load(); got != maxKeptSessions {
			t.Errorf("%d sessions are open", got)
		}
		close(caughtUp)
		synctest.Wait()
		if got := started.Load(); got != maxKeptSessions {
			t.Errorf("%d of the skipped sessions were played late", got-maxKeptSessions)
		}
		synctest.Sleep(10 * time.Minute)
		if started.Load() == maxKeptSessions {
			t.Error("the traffic does not go on")
		}
	})
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestDemoEndsCleanlyWheneverItIsInterrupted(t *testing.T) {
	for _, after := range []time.Duration{0, 5 * time.Millisecond, 30 * time.Millisecond, 500 * time.Millisecond} {
		t.Run(after.String(), func(t *testing.T) {
			clitest.ExpectNoTraces(t)
			ctx, interrupt := context.WithCancel(t.Context())
			defer time.AfterFunc(after, interrupt).Stop()
			var stdout, stderr strings.Builder
			code := clitest.Run(ctx, Run, []string{"--duration-secs", "600"}, nil, &stdout, &stderr)
			if code != command.ExitFailure || strings.TrimSpace(stderr.String()) != "warmpath: interrupted" || strings.Contains(stdout.String(), "results") {
				t.Errorf("exit code %d\nstdout: %s\nstderr: %s", code, &stdout, &stderr)
			}
		})
	}
}

func TestDemoReportsFailures(t *testing.T) {
	refused := replay.Result{Workload: "rag", Err: errors.New("status 503")}
	runs := []*trial{
		{name: "round_robin", results: []replay.Result{{Workload: "rag"}}},
		{name: "cache_aware", results: []replay.Result{refused, refused}},
	}
	if err := failures(runs[:1]); err != nil {
		t.Errorf("without a failure: %v", err)
	}
	clitest.FindInOutput(t, `(2 of 3) requests failed.*\n  2 under cache_aware: status 503$`, fmt.Sprint(failures(runs)))

	var report strings.Builder
	writeReport(&report, runs)
	clitest.FindInOutput(t, `RAG +cache_aware +2( +-){3}\n`, report.String())
}

func TestDemoSaysWhenTheMachineFellBehind(t *testing.T) {
	for lag, want := range map[time.Duration]bool{time.Millisecond: false, time.Second: true} {
		var report strings.Builder
		writeReport(&report, []*trial{{results: []replay.Result{{Lag: lag}}}})
		if got := strings.Contains(report.String(), "was busy"); got != want {
			t.Errorf("with a lag of %v:\n%s", lag, &report)
		}
	}
}
