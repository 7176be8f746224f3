package diagnose

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/warmpath/warmpath/internal/cli/clitest"
	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/lab/lexicon"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/internal/observe/record"
)

func runDiagnosis(t *testing.T, wantCode int, stdin string, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	if code := clitest.Run(t.Context(), Run, args, strings.NewReader(stdin), &out, &errOut); code != wantCode {
		t.Fatalf("%q: exit code %d, want %d\n%s%s", args, code, wantCode, &out, &errOut)
	}
	return out.String(), errOut.String()
}

// timestampedBodies have a clock 400 bytes into their system prompt.
func timestampedBodies() (bodies []string) {
	random, words := rand.New(rand.NewPCG(1, 2)), ""
	for len(words) < 4000 {
		words += lexicon.Words[random.IntN(len(lexicon.Words))] + " "
	}
	for i := range 8 {
		bodies = append(bodies, fmt.Sprintf(`{"model":"m","messages":[{"role":"system","content":"%s10:0%d%s"},{"role":"user","content":"Why?"}]}`, words[:400], i, words[400:]))
	}
	return bodies
}

func TestDiagnoseReadsFilesHoweverTheyWereSaved(t *testing.T) {
	bodies := timestampedBodies()
	lines := strings.Join(bodies, "\n")
	want, _ := runDiagnosis(t, 0, lines, "-")
	for _, part := range []string{"The file has 8 requests", `1. Prompts from "standard input" change near token`, "in message 0 (system)", "Move the value"} {
		if !strings.Contains(want, part) {
			t.Errorf("%q is missing from:\n%s", part, want)
		}
	}
	each := func(format string) (text string) {
		for _, body := range bodies {
			text += fmt.Sprintf(format, body)
		}
		return text
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(lines)
	var packed strings.Builder
	packer := gzip.NewWriter(&packed)
	if _, err := packer.Write([]byte(lines)); err != nil || packer.Close() != nil {
		t.Fatal(err)
	}
	for name, file := range map[string]string{
		"BOM, CRLF and blank lines": "\uFEFF" + each("%s\r\n \r\n"),
		"UTF-16":                    utf16,
		"an array":                  "\uFEFF[\r\n" + strings.Join(bodies, ",\r\n") + "]\r\n",
		"an array on one line":      "[" + strings.Join(bodies, ",") + "]",
		"laid out for reading":      strings.ReplaceAll(lines, "{", "{\n  "),
		"a batch":                   each(`{"custom_id":"1","method":"POST","url":"/v1/chat/completions","body":%s}` + "\n"),
		"gzip":                      packed.String(),
		"a proxy's log":             each(`{"url":"/llm/v1/chat/completions?v=2","request":%s,"response":{}}` + "\n"),
		"bodies as strings":         each(`{"body":%q}` + "\n"),
	} {
		if got, _ := runDiagnosis(t, 0, file, "--file", "-"); got != want {
			t.Errorf("%s:\n%s\nwant:\n%s", name, got, want)
		}
	}

	got, notes := runDiagnosis(t, 0, "a title\n\n"+`{"model":"m"}`+"\n"+lines+"\n"+bodies[0][:50], "-")
	for _, part := range []string{"line 1: not one whole JSON object", "line 3: no prompt", "line 12:", "skipped 3 of 11"} {
		if got != want || !strings.Contains(notes, part) {
			t.Errorf("with bad lines, want %q:\n%s%s", part, got, notes)
		}
	}
}

func TestDiagnoseCountsAFilesTokens(t *testing.T) {
	path := filepath.Join(t.TempDir(), "bodies.jsonl")
	if err := os.WriteFile(path, []byte(strings.ReplaceAll(strings.Join(timestampedBodies(), "\n"), `"model"`, `"client":"app","model"`)), 0o600); err != nil {
		t.Fatal(err)
	}
	out, notes := runDiagnosis(t, 0, "", path, "--json", "--tokenizer-path", workertest.WriteTokenizer(t))
	var d diagnosis.Diagnosis
	if err := json.Unmarshal([]byte(out), &d); err != nil || len(d.Findings) != 1 || notes != "" {
		t.Fatalf("%v:\n%s%s", err, out, notes)
	}
	if f := d.Findings[0]; f.Client != "app" || *f.PositionTokens < 408-64 || *f.PositionTokens > 408+64 {
		t.Errorf("got %s", out)
	}
}

func TestDiagnoseRefusesWhatItCannotUse(t *testing.T) {
	for _, tt := range []struct {
		stdin, args, want string
		code              int
	}{
		{"", "-", "has no request body", command.ExitFailure},
		{"[" + timestampedBodies()[0] + ",", "-", "body 2: the JSON is broken or cut short", command.ExitFailure},
		{"", "missing.jsonl", "--file: open missing.jsonl", command.ExitFailure},
		{"", "- --request id", "give one of the two", command.ExitUsage},
		{"", "--tokenizer-path x", "name one with --file", command.ExitUsage},
		{"", "- --chat-template x", "add --tokenizer-path", command.ExitUsage},
	} {
		if _, got := runDiagnosis(t, tt.code, tt.stdin, strings.Fields(tt.args)...); !strings.Contains(got, tt.want) {
			t.Errorf("%s: got %q, want %q", tt.args, got, tt.want)
		}
	}
}

func TestDiagnoseAsksARouterAndKeepsClientsTextPlain(t *testing.T) {
	var analyzer diagnosis.Analyzer
	sketch := &record.Sketch{Bytes: 32_000, Tokens: 8000, Digest: record.NewDigest(make([]byte, 32_000), false)}
	for block := range uint64(100) {
		sketch.Keys = append(sketch.Keys, block<<33+block)
	}
	// The first of them is new, and each of the others has 6,400 tokens of it.
	for i := range 13 {
		analyzer.Observe(&record.Request{
			ID: "a/b", Client: "\x1b[2Jevil\n", Arrived: time.Now().Add(time.Duration(i-13) * time.Second), Duration: time.Second, Status: http.StatusOK, Policy: "cache_aware", PromptTokens: 8000,
			Attempts: []record.Attempt{{Worker: "http://w1"}}, Candidates: []record.Candidate{{Worker: "http://w1", Chosen: true, CostSeconds: 0.25}}, Eligible: 1,
			Sketch: sketch,
		})
	}
	routes := http.NewServeMux()
	for pattern, handler := range analyzer.Routes(time.Now, func() []record.Worker { return nil }) {
		routes.Handle(pattern, handler)
	}
	server := httptest.NewServer(routes)
	defer server.Close()

	summary, _ := runDiagnosis(t, 0, "", server.Listener.Addr().String())
	request, _ := runDiagnosis(t, 0, "", "--url", server.URL, "--request", "a/b")
	_, unknown := runDiagnosis(t, command.ExitFailure, "", server.URL, "--request", "..")
	all := summary + request + unknown
	for _, part := range []string{
		"the router's predictions", "76,800 were sent before", `"\x1b[2Jevil\n"`, "Cache misses limit latency", "Next: Give the pool more cache",
		"Policy cache_aware chose http://w1", "0.250 s, chosen", "None of the last 4,096 requests",
	} {
		if !strings.Contains(all, part) || strings.Contains(all, "\x1b") {
			t.Errorf("want %q, and no escape, in:\n%s", part, all)
		}
	}
}

func TestDiagnoseSaysTroublesFirstEvenWhileDiagnosisIsOff(t *testing.T) {
	for _, off := range []bool{false, true} {
		routes := http.NewServeMux()
		for pattern, handler := range (&diagnosis.Analyzer{TroublesOnly: off}).Routes(time.Now, func() []record.Worker {
			return []record.Worker{
				{URL: "http://w1", Status: record.WorkerHealthy},
				{URL: "http://w2", Status: record.WorkerUnhealthy, LastError: "refused\x1b[2J", LastErrorAt: time.Now().Add(-time.Hour), RetryAt: time.Now().Add(time.Minute)},
			}
		}) {
			routes.Handle(pattern, handler)
		}
		server := httptest.NewServer(routes)
		out, _ := runDiagnosis(t, 0, "", server.URL)
		server.Close()
		if !strings.HasPrefix(out, "TROUBLE: 1 of 2 workers is down.") || !strings.Contains(out, "s ago: refused") || !strings.Contains(out, "tried again in") ||
			strings.Contains(out, "\x1b") || strings.Contains(out, "--disable-diagnosis") != off {
			t.Errorf("with diagnosis off %t:\n%s", off, out)
		}
	}
}
