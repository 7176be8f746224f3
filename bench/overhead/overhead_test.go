package overhead

import (
	"context"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/bench/harness"
)

// The test binary stands in for the harness when ownRouter starts it.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == ServeCommand {
		_ = Serve(os.Args[2:]) // a failure shows as a router that exited
		return
	}
	m.Run()
}

func untokenized(profile string) *harness.Router {
	r := ownRouter("warmpath", profile)
	r.NoTokenizer = true
	return r
}

func TestRoutersTakeTurnsOnTheSameBodies(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("another process's CPU clock needs Linux")
	}
	t.Chdir(t.TempDir())
	var texts []string
	var processes []*harness.Process
	m := measure{workers: 2, sample: func(ctx context.Context, turn *trial) (float64, error) {
		texts, processes = append(texts, turn.message("user", 100)), append(processes, turn.router)
		if _, err := streamedChats(3, 1)(ctx, turn); err != nil {
			return 0, err
		}
		return chats(100, 4)(ctx, turn)
	}}
	r, err := m.run(t.Context(), []*harness.Router{untokenized(""), untokenized("")}, 1, model{tokenizer: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	if len(r.Samples[0]) != 1 || len(r.Samples[1]) != 1 || min(r.Samples[0][0], r.Samples[1][0]) <= 0 {
		t.Errorf("got the samples %v, want one for each router, and none from the warm-up", r.Samples)
	}
	if len(texts) != 4 || texts[0] != texts[1] || texts[2] != texts[3] || texts[0] == texts[2] {
		t.Errorf("got the texts %q, want one new one for each round", texts)
	}
	if processes[0].Running() || processes[1].Running() {
		t.Error("a router is still running")
	}
}

func TestRatiosArePairedByRound(t *testing.T) {
	var out strings.Builder
	s := suite{Routers: []string{"new", "old"}, Rows: []row{{"CPU", "µs", [][]float64{{10, 30, 20}, {20, 20, 25}}, 0}}}
	s.Print(&harness.Page{Writer: &out})
	if want := "| Measure | new | old | ÷ old (range) |\n|---|---|---|---|\n| CPU | 20.0 µs | 20.0 µs | 0.80 (0.50–1.50) |\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

// A renamed function would drop out of diagnosis's share unnoticed.
func TestTheProfiledFunctionsExist(t *testing.T) {
	program, err := os.ReadFile(untokenized("").Command[0])
	if err != nil {
		t.Fatal(err)
	}
	for frame := range strings.SplitSeq(diagnosisFrames, "|") {
		if !regexp.MustCompile(frame).Match(program) {
			t.Errorf("no function matches %s", frame)
		}
	}
}
