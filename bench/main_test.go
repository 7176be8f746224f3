package main

import (
	"io"
	"os"
	"strings"
	"testing"
)

func printed(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	if err := run(t.Context(), args, &out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestThePublishedResultsOpen(t *testing.T) {
	for suite, want := range map[string]string{
		"contest":       "| 64 | dynamo tuned | 1 | ",
		"real-workers":  "| RAG | ",
		"sglang-agents": "| warmpath | 2 | ",
		"vllm-agents":   "| warmpath | 2 | ",
		"overhead":      "| CPU per 1 KB chat | ",
		"simulated":     "| coder | 8 | ",
		"holding":       "| Four replicas: share of one router's gain | ≥ 0.9 | 0.",
		"holding-http":  "| swe | the simulator | ",
		"priority":      "| chat at 10/s, beside 2048 of batch | ",
		"accuracy":      "| tenants at 80% | ",
		"sizing":        "| agents | 101 | ",
		"sglang-rule":   "| agents default | ",
	} {
		if tables := printed(t, suite, "--show", "results/"+suite+".json"); !strings.Contains(tables, want) {
			t.Errorf("no %q in\n%s", want, tables)
		}
	}
}

func TestThePageHasTheStoredTableOfExperiments(t *testing.T) {
	page, err := os.ReadFile("../docs/benchmarks.md")
	if err != nil {
		t.Fatal(err)
	}
	if table, _, _ := strings.Cut(printed(t, "experiments", "--show", "results/experiments.json"), "\n\n"); !strings.Contains(string(page), table) {
		t.Errorf("docs/benchmarks.md lacks this table:\n%s", table)
	}
}

func TestATrialIsStoredApartAndPrintsTheSameAgain(t *testing.T) {
	t.Chdir(t.TempDir())
	measured := printed(t, "replicas", "--workers", "1", "--warm-up-secs", "0", "--length-secs", "5")
	if _, err := os.Stat("bench/results"); err == nil {
		t.Error("the trial was published")
	}
	if shown := printed(t, "replicas", "--show", ".cache/bench/replicas-workers-warm-up-secs-length-secs.json"); shown != measured {
		t.Errorf("measured\n%s\nbut stored\n%s", measured, shown)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"nothing":                                `no suite "nothing"`,
		"accuracy --show results/simulated.json": "does not hold this suite's results",
		"accuracy --workloads conv":              "--trace",
		"simulated --trace no-such-file":         "--trace: ",
		"contest --again smg":                    "needs --resume",
		"contest --try haproxy":                  "unknown router",
		"real-workers":                           "--worker-urls is missing",
		"overhead --routers haproxy":             "NAME=PATH",
		"overhead --only (":                      "--only",
		"experiments --peak 1":                   "below --trough",
		"replicas --output results":              "is a folder",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
