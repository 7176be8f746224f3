package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/cli/command"
)

const (
	logName = "warmpath.log"

	heldFirstEvent = `data: {"choices":[{"index":0,"delta":{"content":"first"}}]}` + "\n\n"
	heldLastEvents = `data: {"choices":[{"index":0,"delta":{"content":"last"},"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n"
	wholeChatReply = `{"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":4}}}`
)

// servingProcess is a real warmpath process in front of mock workers, whose
// streams stay open until finishStreams is closed.
type servingProcess struct {
	t         *testing.T
	command   *exec.Cmd
	variables []string
	stdout    io.Writer
	// stderr, if set, takes the place of the file at logPath.
	stderr          *os.File
	logPath         string
	url, metricsURL string
	client          *http.Client
	finishStreams   chan struct{}
}

func startServing(t *testing.T, flags ...string) *servingProcess {
	p := newServingProcess(t)
	return p.start(append([]string{"--worker-urls", p.startWorker()}, flags...)...)
}

func newServingProcess(t *testing.T) *servingProcess {
	return &servingProcess{
		t:             t,
		logPath:       filepath.Join(t.TempDir(), "log"),
		client:        &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
		finishStreams: make(chan struct{}),
	}
}

func (p *servingProcess) startWorker() (url string) {
	worker := httptest.NewServer(http.HandlerFunc(p.serveAsWorker))
	p.t.Cleanup(worker.Close)
	return worker.URL
}

func (p *servingProcess) start(flags ...string) *servingProcess {
	t := p.t
	log, err := os.Create(p.logPath)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()

	// The timeout kills a process that hangs, which unblocks the test.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	loopback := strings.Fields("--host 127.0.0.1 --port 0 --prometheus-host 127.0.0.1 --prometheus-port 0")
	p.command = exec.CommandContext(ctx, "warmpath", append(loopback, flags...)...)
	p.command.Env = slices.Concat(os.Environ(), p.variables, []string{"HF_HUB_OFFLINE=1"})
	p.command.Stdout, p.command.Stderr = p.stdout, cmp.Or(p.stderr, log)
	t.Cleanup(func() {
		cancel()
		_ = p.command.Wait() // Most tests have waited already.
		if t.Failed() {
			t.Logf("warmpath's log:\n%s", p.log())
		}
	})
	if err := p.command.Start(); err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *servingProcess) serveAsWorker(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.Method == http.MethodGet:
		fmt.Fprint(w, `{"served_model_name":"m","enable_cache_report":true}`)
	case !strings.Contains(string(body), `"stream":true`):
		fmt.Fprint(w, wholeChatReply)
	default:
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, heldFirstEvent)
		w.(http.Flusher).Flush()
		select {
		case <-p.finishStreams:
			fmt.Fprint(w, heldLastEvents)
		case <-r.Context().Done():
		}
	}
}

func (p *servingProcess) log() string {
	text, _ := os.ReadFile(p.logPath)
	return string(text)
}

func (p *servingProcess) await(what string, done func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func (p *servingProcess) awaitReady() *servingProcess {
	p.t.Helper()
	p.awaitListening()
	p.await("readiness", func() bool { return p.readiness() == http.StatusOK })
	return p
}

func (p *servingProcess) awaitListening() {
	p.t.Helper()
	listening := regexp.MustCompile(`listening\W+url\W+([^\s"]+)\W+metrics\W+([^\s"]+)[ "]`)
	p.await("the log to name the ports", func() bool { return listening.MatchString(p.log()) })
	urls := listening.FindStringSubmatch(p.log())
	p.url, p.metricsURL = urls[1], urls[2]
}

// get gives the status 0 when nothing answers.
func (p *servingProcess) get(url string) (status int, body string) {
	reply, err := p.client.Get(url)
	if err != nil {
		return 0, ""
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text)
}

func (p *servingProcess) readiness() int {
	status, _ := p.get(p.url + "/readiness")
	return status
}

// chat returns once the reply has begun, with a function that reads all of it.
func (p *servingProcess) chat(stream bool) (read func() (string, error)) {
	p.t.Helper()
	body := fmt.Sprintf(`{"model":"m","stream":%v,"messages":[{"role":"user","content":"hello"}]}`, stream)
	reply, err := p.client.Post(p.url+"/v1/chat/completions", "application/json", strings.NewReader(body))
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { reply.Body.Close() })
	if reply.StatusCode != http.StatusOK {
		p.t.Fatalf("a chat got %s", reply.Status)
	}
	return func() (string, error) {
		text, err := io.ReadAll(reply.Body)
		return string(text), err
	}
}

func (p *servingProcess) signal(signal syscall.Signal) {
	p.t.Helper()
	if err := p.command.Process.Signal(signal); err != nil {
		p.t.Fatal(err)
	}
}

func (p *servingProcess) expectExit(code int) {
	p.t.Helper()
	if err := p.command.Wait(); p.command.ProcessState.ExitCode() != code {
		p.t.Fatalf("the process ended with %v, want exit status %d", err, code)
	}
}

func TestServeDrainsOnSignal(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			p := startServing(t, "--shutdown-delay-secs", "3", "--sse-keepalive-secs", "0").awaitReady()
			streams := make([]func() (string, error), 20)
			for i := range streams {
				streams[i] = p.chat(true)
			}

			p.signal(signal)
			p.await("readiness to fail while the port is open", func() bool { return p.readiness() == http.StatusServiceUnavailable })
			if text, err := p.chat(false)(); text != wholeChatReply || err != nil {
				t.Errorf("a late call got %q, %v", text, err)
			}
			p.await("the port to close", func() bool { return p.readiness() == 0 })

			close(p.finishStreams)
			for i, read := range streams {
				if text, err := read(); text != heldFirstEvent+heldLastEvents || err != nil {
					t.Errorf("stream %d got %q, %v", i, text, err)
				}
			}
			p.expectExit(0)
		})
	}
}

func TestServeCutsStreamsAfterTheGracePeriod(t *testing.T) {
	t.Parallel()
	p := startServing(t, "--shutdown-delay-secs", "0", "--shutdown-grace-period-secs", "0").awaitReady()
	read := p.chat(true)
	p.signal(syscall.SIGTERM)
	if text, err := read(); !strings.Contains(text, `"error"`) && !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a cut stream ended cleanly: %q, %v", text, err)
	}
	p.expectExit(0)
	if !strings.Contains(p.log(), "--shutdown-grace-period-secs") {
		t.Error("the log does not name the flag that gives more time")
	}
}

func TestServeExitsAtOnceOnASecondSignal(t *testing.T) {
	t.Parallel()
	p := startServing(t, "--shutdown-delay-secs", "600").awaitReady()
	p.chat(true)
	p.signal(syscall.SIGTERM)
	p.await("the drain to start", func() bool { return p.readiness() == http.StatusServiceUnavailable })
	p.signal(syscall.SIGINT)
	p.expectExit(command.ExitFailure)
}

func TestServeTakesAQuickRepeatOfASignalForTheSameOne(t *testing.T) {
	t.Parallel()
	p := startServing(t, "--shutdown-delay-secs", "1").awaitReady()
	p.signal(syscall.SIGTERM)
	// The system would merge a second signal with one that is still pending.
	p.await("the drain to start", func() bool { return strings.Contains(p.log(), "draining") })
	p.signal(syscall.SIGTERM)
	p.expectExit(0)
}

func TestServeCountsRequestsOnTheMetricsPort(t *testing.T) {
	t.Parallel()
	p := startServing(t, "--policy", "round_robin", "--prometheus-duration-buckets", "4321").awaitReady()
	if _, err := p.chat(false)(); err != nil {
		t.Fatal(err)
	}
	for _, series := range []string{
		`sgl_router_policy_decisions_total\{policy="round_robin",worker="http://\S+"\} 1\n`,
		`sgl_router_cached_tokens_total\S+ 4\n`,
		`sgl_router_generate_duration_seconds_bucket\{le="4321"\} 1\n`,
		`sgl_router_active_workers 1\n`,
	} {
		p.await(series, func() bool {
			_, text := p.get(p.metricsURL)
			return regexp.MustCompile(series).MatchString(text)
		})
	}
}

func TestServeWarnsOfAnUnusedFlagAtAnyLogLevel(t *testing.T) {
	t.Parallel()
	p := startServing(t, "--cache-threshold", "0.5", "--log-level", "error", "--shutdown-delay-secs", "0")
	p.await("the warning", func() bool { return strings.Contains(p.log(), "--cache-threshold has no effect") })
	p.signal(syscall.SIGTERM)
	p.expectExit(0)
	if log := p.log(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "--policy cache_threshold") {
		t.Error("want only the warning, with its fix")
	}
}

func TestServeStartsWithoutWorkersInAPodBehindItsService(t *testing.T) {
	t.Parallel()
	p := newServingProcess(t)
	p.variables = []string{
		"WARMPATH_PORT=tcp://127.0.0.1:80", "WARMPATH_SERVICE_HOST=127.0.0.1", "WARMPATH_PORT_80_TCP_PORT=80", "WARMPATH_POLICY=random",
	}
	p.start().awaitListening()
	if log := p.log(); !strings.Contains(log, "no workers are listed") || !strings.Contains(log, "policy=random") || strings.Contains(log, "WARN") {
		t.Error("want a note on the missing workers, the variable's policy and no warning")
	}
	live, _ := p.get(p.url + "/liveness")
	if ready := p.readiness(); live != http.StatusOK || ready != http.StatusServiceUnavailable {
		t.Errorf("liveness is %d and readiness %d", live, ready)
	}
}

func TestServeOutlivesTheReaderOfItsAccessLog(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	p := newServingProcess(t)
	p.stdout = writer
	p.start("--worker-urls", p.startWorker(), "--access-log", "-", "--shutdown-delay-secs", "0").awaitReady()
	writer.Close()
	p.chat(false)
	if line, err := bufio.NewReader(reader).ReadBytes('\n'); !json.Valid(line) {
		t.Errorf("standard output got %q, %v", line, err)
	}
	reader.Close()
	p.chat(false)
	p.signal(syscall.SIGTERM)
	p.expectExit(0)
}
