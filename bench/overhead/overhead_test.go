package overhead

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/lab/workertest"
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

// onLinux gives the test a folder for the routers' logs.
func onLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("another process's CPU clock needs Linux")
	}
	t.Chdir(t.TempDir())
}

func TestRoutersTakeTurnsOnTheSameBodies(t *testing.T) {
	onLinux(t)
	var texts []string
	var processes []*harness.Process
	m := measure{name: "chats", fleet: fleet{workers: 2}, sample: func(ctx context.Context, turn *trial) error {
		texts, processes = append(texts, turn.message("user", 100)), append(processes, turn.router)
		return streamedChats(3, 1)(ctx, turn)
	}}
	rows, err := m.run(t.Context(), []*harness.Router{untokenized(""), untokenized("cpu.pprof")}, 1, model{tokenizer: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	if s := rows[0].Samples; len(rows) != 1 || len(s[0]) != 1 || len(s[1]) != 1 || min(s[0][0], s[1][0]) <= 0 {
		t.Errorf("got %v, want one sample for each router, and none from the warm-up", rows)
	}
	if len(texts) != 4 || texts[0] != texts[1] || texts[2] != texts[3] || texts[0] == texts[2] {
		t.Errorf("got the texts %q, want one new one for each round", texts)
	}
	if processes[0].Running() || processes[1].Running() {
		t.Error("a router is still running")
	}
	if profile, err := os.ReadFile("cpu.pprof"); len(profile) == 0 {
		t.Errorf("no profile was written: %v", err)
	}
}

// A body that warmpath gave up on, or a reply that it could not read, would be timed as cheap.
func TestTheRouterReadsEachBodyAndReply(t *testing.T) {
	onLinux(t)
	served := settings{tokenizer: workertest.WriteTokenizer(t)}
	if err := served.loadModel(t.Context()); err != nil {
		t.Fatal(err)
	}
	all := []traffic{
		{chatAPI, 1, growingChat(200, 2), false}, {chatAPI, 1, agentSession(openAIChat, 1, 2), true},
		{messagesAPI, 1, agentSession(anthropicMessages, 1, 2), true}, {messagesAPI, 1, chat(100), false},
		{responsesAPI, 1, agentSession(openAIResponses, 1, 2), true}, {responsesAPI, 1, response(100), false},
		{generateAPI(5), 1, rollout(100), false},
	}
	m := measure{fresh: true, fleet: fleet{workers: 1}, sample: func(ctx context.Context, turn *trial) error {
		var sent, cached int
		for _, tr := range all {
			turn.requests = nil
			if err := tr.cpu(ctx, turn); err != nil {
				return err
			}
			for _, r := range turn.requests[0] {
				sent, cached = sent+r.prompt, cached+r.cached
			}
		}
		want := map[string]int{"prompt_tokens_total": sent, "predicted_prompt_tokens_total": sent, "cached_tokens_total": cached}
		return awaitCounters(ctx, turn, want)
	}}
	if _, err := m.run(t.Context(), []*harness.Router{ownRouter("warmpath", "")}, 1, served.model); err != nil {
		t.Error(err)
	}
}

// awaitCounters waits because a request is counted after its reply.
func awaitCounters(ctx context.Context, t *trial, want map[string]int) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for name, count := range want {
		line := fmt.Sprintf("sgl_router_%s{worker=%q} %d\n", name, t.workerURL, count)
		for {
			if _, page, _ := t.client.Get(nil, t.router.URL+"/metrics"); strings.Contains(string(page), line) {
				break
			}
			if wait.Sleep(ctx, 10*time.Millisecond) != nil {
				return fmt.Errorf("the metrics lack %q", line)
			}
		}
	}
	return nil
}

func TestOtherFleetsAreServed(t *testing.T) {
	onLinux(t)
	for _, m := range []measure{
		{name: "pairs", fleet: fleet{workers: 2, paired: true}, sample: chats(100, 2)},
		{name: "images", fleet: fleet{workers: 1, readsImages: true}, sample: traffic{chatAPI, 2, imageChat(1000), false}.cpu},
		{name: "embeddings", fleet: fleet{workers: 1, embeds: true}, sample: traffic{embeddingsAPI(2), 2, embedding(2, 100), false}.cpu},
	} {
		m.fresh = true
		if rows, err := m.run(t.Context(), []*harness.Router{untokenized("")}, 1, model{tokenizer: t.TempDir()}); err != nil || len(rows) != 1 {
			t.Errorf("%s: got %v, %v", m.name, rows, err)
		}
	}
}

func TestHeldOutTextIsSeededAndHasTheSizeAskedFor(t *testing.T) {
	var source goSource
	source.add("// Code generated. DO NOT EDIT.\npackage a\n// table\n")
	source.add("// A licence\npackage a\n" + strings.Repeat("// Größe is a size.\nvar Größe int\n", 500))
	for name, write := range map[string]textSource{"english": source.english, "code": source.code, "scripts": otherScripts} {
		for seed := range 20 {
			text := write(newWriter(seed).random, 5000)
			if len(text) < 5000 || len(text) > 5050 || !utf8.ValidString(text) || text != write(newWriter(seed).random, 5000) ||
				strings.Contains(text, "licence") || strings.Contains(text, "table") || name == "english" && strings.Contains(text, "var") {
				t.Fatalf("%s, seed %d: got %d bytes: %s", name, seed, len(text), text)
			}
		}
	}
}

func TestTablesPairRatiosByRoundAndJudgeTargets(t *testing.T) {
	var out strings.Builder
	s := suite{Routers: []string{"new", "sglang_router"}, Rows: []row{
		{"One", "chat", "µs", [][]float64{{10, 30, 20}, {20, 20, 25}}, 0.8, false},
		{"One", "turn", "µs", [][]float64{{900}, {1000}}, 0.7, false},
		{"Two", "messages", "µs", [][]float64{{1.234}, nil}, 0, false},
		{"Two", "delay", "µs", [][]float64{{50}, {-2}}, 0, false},
	}}
	s.Print(&harness.Page{Writer: &out})
	if want := `
### One

| Measure | new | sglang_router | ÷ sglang_router (range) | Target |
|---|---|---|---|---|
| chat | 20.0 µs | 20.0 µs | 0.80 (0.50–1.50) | 0.8, met |
| turn | 900 µs | 1000 µs | 0.90 (0.90–0.90) | 0.7, **missed** |

### Two

| Measure | new | sglang_router | ÷ sglang_router (range) |
|---|---|---|---|
| messages | 1.23 µs | no such route |  |
| delay | 50.0 µs | -2.00 µs |  |
`; out.String() != want {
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
