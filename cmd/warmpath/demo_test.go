package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/valyala/fastjson"
	"go.uber.org/goleak"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// expectNoTraces checks, when the test ends, that no goroutine and no temporary file is left.
func expectNoTraces(t *testing.T) {
	dir, before := t.TempDir(), goleak.IgnoreCurrent()
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() {
		goleak.VerifyNone(t, before)
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("temporary files: %v, %v", left, err)
		}
	})
}

// runUntilPrinted runs a command in the background until the test ends, and
// returns its output up to the first line that holds marker. The command must
// end without an error when it is interrupted.
func runUntilPrinted(t *testing.T, marker string, command func(ctx context.Context, stdout io.Writer) error) string {
	t.Helper()
	reader, writer := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- command(t.Context(), writer)
		writer.Close()
	}()
	t.Cleanup(func() {
		reader.Close()
		if err := <-ended; err != nil {
			t.Errorf("the command ended with: %v", err)
		}
	})
	var output strings.Builder
	for lines := bufio.NewScanner(reader); lines.Scan(); {
		if fmt.Fprintln(&output, lines.Text()); strings.Contains(lines.Text(), marker) {
			return output.String()
		}
	}
	t.Fatalf("no %q in:\n%s", marker, &output)
	return ""
}

func findInOutput(t *testing.T, pattern, output string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(output)
	if match == nil {
		t.Fatalf("no match for %s in:\n%s", pattern, output)
	}
	return match[1]
}

func TestDemoComparesPoliciesAndKeepsServing(t *testing.T) {
	expectNoTraces(t)
	small := demo{workers: 3, speed: 25, duration: 2 * time.Second, seed: 1, keep: true}
	output := runUntilPrinted(t, "Ctrl-C", func(ctx context.Context, stdout io.Writer) error { return small.run(ctx, stdout, stdout) })

	findInOutput(t, `(100%) .*\n\nSimulated results`, output)
	findInOutput(t, `(?m)^cache_aware( +[\d.]+%){3}$`, output)
	// Over 10 simulated seconds late, the requests come as one burst, which every policy has to spread.
	starved := regexp.MustCompile(`left over \d{5,} simulated ms late`).MatchString(output)
	if starved {
		t.Log("the machine is too busy for the hit rates to be compared")
	}
	for _, traffic := range demoTraffic {
		row := func(policy string) (requests int, hitRate float64) {
			fields := strings.Fields(findInOutput(t, traffic.label+` +`+policy+` +(\d+ +[\d.]+)% +\d+ ms +\d+ ms`, output))
			requests, _ = strconv.Atoi(fields[0])
			hitRate, _ = strconv.ParseFloat(fields[1], 64)
			return requests, hitRate
		}
		baseRequests, baseHitRate := row("round_robin")
		if requests, hitRate := row("cache_aware"); requests != baseRequests || hitRate <= baseHitRate && !starved {
			t.Errorf("on %s, cache_aware should hit more often on the same requests:\n%s", traffic.label, output)
		}
	}

	t.Run("the curl line works", func(t *testing.T) {
		if _, err := exec.LookPath("curl"); err != nil {
			t.Skip("curl is not installed")
		}
		line := findInOutput(t, `(curl .*)`, output)
		// Other traffic is flowing, so now and then load outweighs the cache, or the tokenizer is too busy.
		awaitInDemo(t, "a repeated prompt is counted and cached", func() bool {
			replies, err := exec.CommandContext(t.Context(), "sh", "-c", line).Output()
			if err != nil {
				t.Fatal(err)
			}
			prompt, _ := strconv.Atoi(findInOutput(t, `"prompt_tokens":(\d+)`, string(replies)))
			return strings.Contains(strings.ToLower(string(replies)), fmt.Sprintf("x-warmpath-prompt-tokens: %d\r", prompt)) &&
				strings.Contains(string(replies), fmt.Sprintf(`"cached_tokens":%d}`, prompt-1))
		})
	})

	dashboard := replay.Driver{URL: findInOutput(t, `Dashboard: (\S+)`, output)}
	t.Run("diagnosis finds the careless client", func(t *testing.T) {
		awaitInDemo(t, "a finding names it", func() bool {
			diagnosis, err := dashboard.Get(t.Context(), "diagnosis")
			return err == nil && slices.ContainsFunc(diagnosis.GetArray("findings"), func(finding *fastjson.Value) bool {
				return string(finding.GetStringBytes("cause")) == "volatile_prefix" && string(finding.GetStringBytes("client")) == carelessClient
			})
		})
	})
	t.Run("the other traffic goes on", func(t *testing.T) {
		for _, traffic := range demoTraffic {
			awaitInDemo(t, traffic.client+" is served", func() bool {
				recent, err := dashboard.Get(t.Context(), "requests")
				return err == nil && slices.ContainsFunc(recent.GetArray("requests"), func(request *fastjson.Value) bool {
					return string(request.GetStringBytes("client")) == traffic.client && request.GetInt("status") == http.StatusOK
				})
			})
		}
	})
}

func TestDemoSkipsSessionsWhileTheRouterIsBehind(t *testing.T) {
	var arrived atomic.Int64
	caughtUp := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		arrived.Add(1)
		<-caughtUp
	}))
	t.Cleanup(server.Close)
	catchUp := sync.OnceFunc(func() { close(caughtUp) })
	defer catchUp()
	var playing sync.WaitGroup
	t.Cleanup(playing.Wait)
	d := demo{workers: 1, speed: 200}
	playing.Go(func() { playOn(t.Context(), d.driver(server.URL), replay.RAG(), d.schedule(1)) })

	awaitInDemo(t, "the limit is reached", func() bool { return arrived.Load() >= maxKeptSessions })
	time.Sleep(300 * time.Millisecond) // some 60 more sessions are due
	if got := arrived.Load(); got != maxKeptSessions {
		t.Errorf("%d requests are open", got)
	}
	catchUp()
	awaitInDemo(t, "the traffic goes on", func() bool { return arrived.Load() > maxKeptSessions })
}

func awaitInDemo(t *testing.T, what string, holds func() bool) {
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
			expectNoTraces(t)
			ctx, interrupt := context.WithCancel(t.Context())
			defer time.AfterFunc(after, interrupt).Stop()
			var stdout, stderr strings.Builder
			code := run(ctx, []string{"demo", "--duration-secs", "600"}, nil, &stdout, &stderr)
			if code != exitFailure || strings.TrimSpace(stderr.String()) != "warmpath: interrupted" || strings.Contains(stdout.String(), "results") {
				t.Errorf("exit code %d\nstdout: %s\nstderr: %s", code, &stdout, &stderr)
			}
		})
	}
}

func TestDemoReportsFailures(t *testing.T) {
	refused := replay.Result{Workload: "rag", Err: errors.New("status 503")}
	runs := []demoRun{
		{policy: "round_robin", results: []replay.Result{{Workload: "rag"}}},
		{policy: "cache_aware", results: []replay.Result{refused, refused}},
	}
	if err := demoFailures(runs[:1]); err != nil {
		t.Errorf("without a failure: %v", err)
	}
	findInOutput(t, `(2 of 3) requests failed.*\n  2 under cache_aware: status 503$`, fmt.Sprint(demoFailures(runs)))

	var report strings.Builder
	writeDemoReport(&report, runs)
	findInOutput(t, `RAG +cache_aware +2( +-){3}\n`, report.String())
}

func TestDemoSaysWhenTheMachineFellBehind(t *testing.T) {
	for lag, want := range map[time.Duration]bool{time.Millisecond: false, time.Second: true} {
		var report strings.Builder
		writeDemoReport(&report, []demoRun{{results: []replay.Result{{Lag: lag}}}})
		if got := strings.Contains(report.String(), "was busy"); got != want {
			t.Errorf("with a lag of %v:\n%s", lag, &report)
		}
	}
}

func TestProgressBarStaysBelowTheLog(t *testing.T) {
	var screen strings.Builder
	bar := &progress{out: &screen, terminal: true, total: 2}
	bar.begin()
	bar.step()
	fmt.Fprintln(bar, "a warning")
	bar.end()
	empty, half := "["+strings.Repeat(".", 30)+"]   0%", "["+strings.Repeat("#", 15)+strings.Repeat(".", 15)+"]  50%"
	if want := strings.Join([]string{"", empty, half, "a warning\n", half, ""}, eraseLine); screen.String() != want {
		t.Errorf("got  %q\nwant %q", screen.String(), want)
	}
}
