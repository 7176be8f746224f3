package cli

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/warmpath/warmpath/internal/cli/command"
	abtest "github.com/warmpath/warmpath/internal/experiment"
)

// experimentAt runs "warmpath experiment", and checks its exit code and a part of its output.
func experimentAt(t *testing.T, url, line string, code int, part string) string {
	t.Helper()
	var out strings.Builder
	args := append([]string{"experiment"}, strings.Fields(line+" --url "+url)...)
	if got := run(t.Context(), args, nil, &out, &out); got != code || !strings.Contains(out.String(), part) {
		t.Fatalf("%s: got exit code %d and\n%s\nwant %d and %q", line, got, &out, code, part)
	}
	return out.String()
}

func TestExperimentsSurviveAKill(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := startServing(t, "--state-dir", dir).awaitReady()
	restart := func() {
		p.signal(syscall.SIGKILL)
		p.expectExit(-1)
		p = startServing(t, "--state-dir", dir).awaitReady()
	}
	experimentAt(t, p.url, "status", 0, "There is no experiment")
	experimentAt(t, p.url, "stop", command.ExitFailure, "has no experiment")
	experimentAt(t, p.url, "start --control random --candidate roundrobin", command.ExitUsage, "did you mean round_robin?")
	const start = "start --control random --candidate round_robin"
	experimentAt(t, p.url, start+" --period-secs 0.02 --pairs 2 --wait", 0, "Winner: none")
	experimentAt(t, p.url, "promote", command.ExitFailure, "has no winner")

	var report abtest.Report
	if err := json.Unmarshal([]byte(experimentAt(t, p.url, start+" --washout-secs 0 --json", 0, "")), &report); err != nil {
		t.Fatal(err)
	}
	experimentAt(t, p.url, start, command.ExitFailure, report.ID+" is running")
	restart()
	experimentAt(t, p.url, "status "+report.ID, 0, fmt.Sprintf("Pair 1: the %s, %s, is in force", report.Current.Arm, report.Current.Policy))
	if _, err := p.chat(false)(); err != nil {
		t.Fatal(err)
	}
	experimentAt(t, p.url, "stop", 0, "An operator stopped it")
	promoted := experimentAt(t, p.url, "promote --policy candidate --json "+report.ID, 0, `"requests": 1`)
	restart()
	experimentAt(t, p.url, "status --json", 0, promoted)
	experimentAt(t, p.url, "status --wait", command.ExitFailure, "stopped before its end")
	experimentAt(t, p.url, "status --all", 0, "The policy in force is round_robin; the configured one is cache_aware.")
}

func TestExperimentPrintsAResultFromAnHTTPSRouterWithAKey(t *testing.T) {
	difference := func(control, candidate float64) *abtest.Difference {
		d := candidate - control
		return &abtest.Difference{Control: control, Candidate: candidate, Difference: d, Low: new(d - 0.01), High: new(d + 0.02)}
	}
	report := abtest.Report{
		ID: "a1", Settings: abtest.DefaultSettings(), Status: abtest.Finished, Winner: new("mine\x1b[2J"), PairsMeasured: 12, Requests: 900,
		LatencyOf: "first_token", Differences: abtest.Differences{
			WithinLimit:    difference(0.8, 0.95),
			P95LatencySecs: difference(4, 2), P95LatencyChange: &abtest.Difference{Control: 3, Candidate: 0.75, Difference: -0.75, Low: new(-0.8), High: new(-0.7)},
		},
	}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer sesame" || r.URL.Path != "/warmpath/experiments/a1" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if err := json.NewEncoder(w).Encode(report); err != nil {
			t.Error(err)
		}
	}))
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	experimentAt(t, server.URL, "status a1", command.ExitFailure, "with --ca-cert-paths")
	trusting := "status a1 --ca-cert-paths " + authority
	experimentAt(t, server.URL, trusting, command.ExitFailure, "give it with --admin-api-key")
	t.Setenv("WARMPATH_ADMIN_API_KEY", "sesame\nsecond")
	out := experimentAt(t, server.URL+"/v1/", trusting, 0, `
900 requests in 12 pairs  Control  Candidate  Difference  95% interval
Within the limit of 2 s   80.0%    95.0%      +15.0 pt    +14.0 pt to +17.0 pt
p95 to the first token    3 s      750 ms     -75.0%      -80.0% to -70.0%
`)
	if strings.Contains(out, "\x1b") {
		t.Errorf("an escape reached the terminal: %q", out)
	}
	server.Close()
	experimentAt(t, server.URL, "status", command.ExitFailure, "cannot reach the router")
	for line, part := range map[string]string{
		"begin": "not an action", "start --control random": "are required", "status a1 --all": "leave it out", "stop --id=": "id is empty",
		"start --control a --candidate b --pairs 0": "out of range", "stop a1 a2": "takes one id", "stop a1 --id a2": "takes one id",
		"promote --policy=": "--policy is empty",
	} {
		experimentAt(t, server.URL, line, command.ExitUsage, part)
	}
}
