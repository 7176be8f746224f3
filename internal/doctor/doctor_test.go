package doctor_test

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/doctor"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

const (
	key = "the-fleet's-key"
	// render writes the same text in Go.
	template = "{% for tool in tools or [] %}{{ tool['function']['name'] }};{% endfor %}" +
		"{% for message in messages %}{{ message['role'] }}: {{ message['content'] }};{% endfor %}"
)

type object = map[string]any

func render(body string) string {
	var request struct {
		Prompt   string
		Tools    []struct{ Function struct{ Name string } }
		Messages []struct{ Role, Content string }
	}
	if err := json.Unmarshal([]byte(body), &request); err != nil {
		panic(err)
	}
	text := request.Prompt
	for _, tool := range request.Tools {
		text += tool.Function.Name + ";"
	}
	for _, message := range request.Messages {
		text += message.Role + ": " + message.Content + ";"
	}
	return text
}

// encoding scripts a worker that renders with render, and then replaces each old text with its new one.
func encoding(oldNew ...string) func(*workertest.Call) {
	return func(c *workertest.Call) {
		text := strings.NewReplacer(oldNew...).Replace(render(c.Body))
		switch c.Request.URL.Path {
		case "/tokenize":
			c.Reply(http.StatusOK, `{"tokens":`+strings.ReplaceAll(fmt.Sprintf("%d", []byte(text)), " ", ",")+`}`)
		case "/v1/chat/completions":
			c.Reply(http.StatusOK, fmt.Sprintf(`{"usage":{"prompt_tokens":%d}}`, len(text)))
		default:
			c.Answer()
		}
	}
}

// refusing answers the paths with a status and a body that quotes the request, key and all.
func refusing(status int, others func(*workertest.Call), paths ...string) func(*workertest.Call) {
	return func(c *workertest.Call) {
		if slices.Contains(paths, c.Request.URL.Path) {
			c.Reply(status, fmt.Sprintf(`{"message":%q}`, key+c.Body))
			return
		}
		others(c)
	}
}

type rig struct {
	t                   *testing.T
	tokenizer, template string
	options             doctor.Options
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, tokenizer: workertest.WriteTokenizer(t), template: filepath.Join(t.TempDir(), "chat.jinja"), options: doctor.Options{Engine: sglang.Engine{}, Key: key}}
	if err := os.WriteFile(r.template, []byte(template), 0o600); err != nil {
		t.Fatal(err)
	}
	return r
}

// add starts a worker that is sound, but for what options say.
func (r *rig) add(options workertest.Options) *workertest.Worker {
	info := object{"chat_template": r.template}
	maps.Copy(info, options.Info)
	options.Info, options.Tokenizer = info, r.tokenizer
	if options.Key == "" {
		options.Key = key
	}
	w := workertest.Start(r.t, options)
	w.Script(encoding())
	r.options.WorkerURLs = append(r.options.WorkerURLs, w.URL)
	return w
}

func (r *rig) run() *doctor.Report {
	r.t.Helper()
	report, err := doctor.Run(r.t.Context(), r.options)
	if err != nil {
		r.t.Fatal(err)
	}
	var shown strings.Builder
	if err := errors.Join(report.WriteText(&shown), report.WriteJSON(&shown)); err != nil {
		r.t.Fatal(err)
	}
	for _, private := range []string{key, "ferry", "Ferry", "sampling_params", "\x1b"} {
		if strings.Contains(shown.String(), private) {
			r.t.Errorf("the report shows %q:\n%s", private, &shown)
		}
	}
	return report
}

// want maps the checks that fail to a part of their fix.
type want map[string]string

func requireFailures(t *testing.T, report doctor.WorkerReport, failures want) {
	t.Helper()
	for _, result := range report.Checks {
		fix, fails := failures[result.Check]
		if fails != (result.Status == doctor.Failed) || !strings.Contains(result.Fix, fix) {
			t.Errorf("got %+v; want the failures %v", result, failures)
		}
	}
}

func requireResult(t *testing.T, report doctor.WorkerReport, check string, status doctor.Status, detail string) {
	t.Helper()
	if !slices.ContainsFunc(report.Checks, func(r doctor.Result) bool {
		return r.Check == check && r.Status == status && strings.Contains(r.Detail, detail)
	}) {
		t.Errorf("got %+v; want %s to %s with %q", report.Checks, check, status, detail)
	}
}

func TestAFaultIsFoundOnItsWorkerAlone(t *testing.T) {
	type options = workertest.Options
	tests := []struct {
		name     string
		options  options
		script   func(*workertest.Call)
		override map[string]http.HandlerFunc
		want     want
	}{
		{name: "none"},
		{name: "a release that renders alike is none", options: options{Info: object{"version": "1.0.0", "default_chat_template_kwargs": object{}}}},
		{name: "the template in another folder is none", options: options{Info: object{"chat_template": "/elsewhere/chat.jinja"}}},
		{name: "a closed /server_info is none", override: map[string]http.HandlerFunc{"/server_info": workertest.Status(http.StatusForbidden)}},
		{name: "dead port", options: options{Down: true}, want: want{"reachable": "--port"}},
		{name: "starting", override: map[string]http.HandlerFunc{"/health": workertest.Status(http.StatusServiceUnavailable)}, want: want{"reachable": "wait"}},
		{name: "another server", override: map[string]http.HandlerFunc{"/health": http.NotFound}, want: want{"reachable": "--worker-urls"}},
		{name: "unknown authority", options: options{TLS: true}, want: want{"reachable": "--ca-cert-paths"}},
		{name: "wrong key", options: options{Key: "another"}, want: want{"key": "--api-key"}},
		{name: "broken info", override: map[string]http.HandlerFunc{"/server_info": workertest.Text("<html>" + key)}, want: want{"info": "--worker-urls"}},
		{name: "another model", options: options{Model: "other\x1b[2J" + key}, want: want{"model": `--served-model-name "test/model"`}},
		{name: "another release", options: options{Info: object{"version": "0.5.18\x1b"}}, want: want{"rendering": "SGLang release"}},
		{name: "other kwargs", options: options{Info: object{"default_chat_template_kwargs": object{"topic": "ferry"}}},
			want: want{"rendering": "--default-chat-template-kwargs"}},
		{name: "another parser and revision", options: options{Info: object{"reasoning_parser": "qwen3", "revision": "v2"}},
			want: want{"rendering": "--reasoning-parser and --revision"}},
		{name: "a tool call parser that leaves prompts alone is none", options: options{Info: object{"tool_call_parser": "qwen25"}}},
		{name: "a tool call parser that renders", options: options{Info: object{"tool_call_parser": "deepseekv32"}}, want: want{"rendering": "--tool-call-parser"}},
		{name: "another template", options: options{Info: object{"chat_template": "chatml"}}, script: encoding("user:", "human:"),
			want: want{"rendering": "--chat-template", "token_ids": "--chat-template"}},
		{name: "other ids, equal in number", script: encoding("user:", "USER:"), want: want{"token_ids": "--chat-template"}},
		{name: "other ids for tools only", script: encoding("tides;", "tides,"), want: want{"token_ids": "--chat-template"}},
		{name: "another tokenizer", script: encoding("e", "E"), want: want{"token_ids": "--tokenizer-path"}},
		{name: "another count, without /tokenize", script: refusing(http.StatusNotFound, encoding("user:", "human:"), "/tokenize"),
			want: want{"token_ids": "--chat-template"}},
		{name: "cache disabled", options: options{CapacityTokens: 1, Info: object{"disable_radix_cache": true}},
			want: want{"cache_hit": "without --disable-radix-cache"}},
		{name: "cache too small", options: options{CapacityTokens: 64}, want: want{"cache_hit": "--max-total-tokens"}},
		{name: "inference fails", script: refusing(http.StatusInternalServerError, encoding(), "/generate"), want: want{"cache_hit": "log"}},
		{name: "a report on request is none", options: options{NoCacheReport: true}},
		{name: "no report, even on request", options: options{NoCacheReport: true}, script: func(c *workertest.Call) {
			if strings.Contains(c.Body, "return_cached_tokens_details") {
				c.Reply(http.StatusOK, `{"usage":{"prompt_tokens":511}}`)
				return
			}
			encoding()(c)
		}, want: want{"cache_report": "--enable-cache-report"}},
		{name: "no report, unannounced", options: options{NoCacheReport: true, Info: object{"enable_cache_report": nil}},
			want: want{"cache_report": "--enable-cache-report"}},
		{name: "report lost on the way", options: options{NoCacheReport: true, Info: object{"enable_cache_report": true}},
			want: want{"cache_report": "proxy"}},
		{name: "neither cache nor report", options: options{CapacityTokens: 1, NoCacheReport: true, Info: object{"version": "0.5.8"}},
			want: want{"rendering": "SGLang release", "cache_hit": "--disable-radix-cache", "cache_report": "--enable-cache-report"}},
		{name: "prefill without a cache", options: options{Info: object{"disaggregation_mode": "prefill", "disable_radix_cache": true}},
			want: want{"cache_hit": "--disable-radix-cache"}},
		{name: "decode without a report", options: options{NoCacheReport: true, Info: object{"disaggregation_mode": "decode", "disable_radix_cache": true}},
			want: want{"cache_report": "--enable-cache-report"}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r := newRig(t)
			// It comes first, so that only the majority can tell who is right.
			faulty := r.add(test.options)
			r.add(options{})
			r.add(options{})
			if test.script != nil {
				faulty.Script(test.script)
			}
			for path, handler := range test.override {
				faulty.Override(handler, path)
			}
			report := r.run()
			requireFailures(t, report.Workers[0], test.want)
			if report.Failed != len(test.want) || report.Passed < 2*(len(report.Workers[1].Checks)-1) {
				t.Errorf("the sound workers did not pass every check but that of events: %+v", report)
			}
		})
	}
}

func TestAnotherArchitectureUnderOneNameIsFound(t *testing.T) {
	r := newRig(t)
	for _, architecture := range []string{"LlamaForCausalLM", "Qwen3ForCausalLM"} {
		r.add(workertest.Options{}).Override(workertest.Text(`{"architectures":["`+architecture+`"]}`), "/model_info")
	}
	report := r.run()
	requireFailures(t, report.Workers[0], nil)
	requireFailures(t, report.Workers[1], want{"rendering": "--model-path"})
}

func TestAMissingKeyStopsTheLaterChecks(t *testing.T) {
	r := newRig(t)
	r.add(workertest.Options{})
	r.options.Key = ""
	report := r.run().Workers[0]
	requireFailures(t, report, want{"key": "WARMPATH_API_KEY"})
	requireResult(t, report, "cache_hit", doctor.Skipped, "the key check failed")
}

func TestTLS(t *testing.T) {
	r := newRig(t)
	secure := r.add(workertest.Options{TLS: true})
	r.add(workertest.Options{TLS: true, ClientCAs: x509.NewCertPool()})
	r.add(workertest.Options{})
	r.options.TLS = secure.ClientTLS()
	r.options.WorkerURLs[2] = strings.Replace(r.options.WorkerURLs[2], "http:", "https:", 1)
	r.options.WorkerURLs = append(r.options.WorkerURLs, strings.Replace(secure.URL, "https:", "http:", 1))
	report := r.run()
	for i, failures := range []want{nil, {"reachable": "--client-cert-path"}, {"reachable": "http://"}, {"reachable": "--worker-urls"}} {
		requireFailures(t, report.Workers[i], failures)
	}
}

func TestFilesThatOnlyTheWorkerHasNeedOverrides(t *testing.T) {
	r := newRig(t)
	w := r.add(workertest.Options{Info: object{"chat_template": "/on/the/worker.jinja"}})
	w.Change(func(o *workertest.Options) { o.Tokenizer = "/on/the/worker" })
	requireFailures(t, r.run().Workers[0], want{"token_ids": "--tokenizer-path"})
	r.options.TokenizerPath = r.tokenizer
	requireFailures(t, r.run().Workers[0], want{"token_ids": "--chat-template"})
	r.options.ChatTemplate = r.template
	requireResult(t, r.run().Workers[0], "token_ids", doctor.Passed, "equal for text, a chat, a chat with tools")
}

func TestTheReportSaysHowMuchWasCompared(t *testing.T) {
	r := newRig(t)
	r.add(workertest.Options{}).Script(refusing(http.StatusNotFound, encoding(), "/tokenize"))
	r.add(workertest.Options{}).Script(refusing(http.StatusBadRequest, encoding(), "/tokenize", "/v1/chat/completions"))
	report := r.run()
	requireResult(t, report.Workers[0], "token_ids", doctor.Passed, "a chat with tools (by count only)")
	requireResult(t, report.Workers[1], "token_ids", doctor.Passed, "does not encode a chat, a chat with tools")
}

func TestWorkersThatCannotGenerateAloneAreNotAskedTo(t *testing.T) {
	for reason, info := range map[string]object{
		"prefill": {"disaggregation_mode": "prefill"}, "decode": {"disaggregation_mode": "decode"}, "embedding": {"is_embedding": true},
	} {
		r := newRig(t)
		w := r.add(workertest.Options{Info: info})
		requireResult(t, r.run().Workers[0], "token_ids", doctor.Passed, "text")
		w.Script(refusing(http.StatusNotFound, encoding(), "/tokenize"))
		report := r.run().Workers[0]
		requireFailures(t, report, nil)
		requireResult(t, report, "token_ids", doctor.Skipped, "/tokenize")
		requireResult(t, report, "cache_hit", doctor.Skipped, reason)
		for _, call := range w.Calls() {
			if call.Request.URL.Path != "/tokenize" {
				t.Errorf("the %s worker was sent %s", reason, call.Request.URL.Path)
			}
		}
	}
}

func TestEachRanksCacheIsTriedWithAFreshPrompt(t *testing.T) {
	r := newRig(t)
	w := r.add(workertest.Options{Ranks: 3})
	for range 2 {
		report := r.run().Workers[0]
		requireFailures(t, report, nil)
		requireResult(t, report, "cache_hit", doctor.Passed, "each of 3 ranks")
	}
	var hits []string
	for _, call := range w.Calls() {
		if call.Request.URL.Path == "/generate" {
			hits = append(hits, fmt.Sprint(call.Rank, call.Usage().CachedTokens > 0))
		}
	}
	if want := slices.Repeat([]string{"0 false", "0 true", "1 false", "1 true", "2 false", "2 true"}, 2); !slices.Equal(hits, want) {
		t.Errorf("ranks and hits: got %q, want %q", hits, want)
	}
	if w.Asked("/flush_cache") != 0 {
		t.Error("the cache was flushed")
	}

	w.Script(func(c *workertest.Call) {
		if c.Request.URL.Path == "/generate" && c.Rank == 1 {
			c.Reply(http.StatusOK, `{"meta_info":{"prompt_tokens":511,"cached_tokens":0}}`)
			return
		}
		encoding()(c)
	})
	requireResult(t, r.run().Workers[0], "cache_hit", doctor.Failed, "ranks [1] of 3")
}

func TestTheTrialPromptFitsThePagesAndTheLimit(t *testing.T) {
	for _, test := range []struct {
		info        object
		least, most int
	}{
		{object{"page_size": 512}, 2048, 4096},
		{object{"page_size": 1 << 30}, 4096, 8192},
		{object{"max_req_input_len": 200}, 64, 199},
	} {
		r := newRig(t)
		w := r.add(workertest.Options{Info: test.info})
		requireFailures(t, r.run().Workers[0], nil)
		calls := w.Calls()
		if tokens := calls[len(calls)-1].Usage().PromptTokens; tokens < test.least || tokens > test.most {
			t.Errorf("with %v the prompt has %d tokens, want %d to %d", test.info, tokens, test.least, test.most)
		}
	}
}

func TestASilentWorkerTimesOut(t *testing.T) {
	r := newRig(t)
	r.add(workertest.Options{}).Freeze()
	r.options.Timeout = 50 * time.Millisecond
	requireFailures(t, r.run().Workers[0], want{"reachable": "--timeout-secs"})
}

func TestAnInterruptedRunGivesNoReport(t *testing.T) {
	r := newRig(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r.add(workertest.Options{}).Script(func(c *workertest.Call) { interrupt(); c.Hang() })
	if report, err := doctor.Run(ctx, r.options); report != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, %v", report, err)
	}
}

func TestWorkersAreExaminedTogetherUpToTheBound(t *testing.T) {
	const bound = 3
	r := newRig(t)
	r.options.Concurrency = bound
	var arrived, open atomic.Int32
	full := make(workertest.Gate)
	for range 2 * bound {
		r.add(workertest.Options{}).Override(func(_ http.ResponseWriter, request *http.Request) {
			defer open.Add(-1)
			if n := open.Add(1); n > bound {
				t.Errorf("%d workers are being examined at once", n)
			}
			if arrived.Add(1) == bound {
				// Leave time for one too many to come.
				time.AfterFunc(50*time.Millisecond, func() { close(full) })
			}
			full.Wait(request.Context())
		}, "/health")
	}
	if report := r.run(); report.Failed > 0 {
		t.Errorf("%+v", report)
	}
}
