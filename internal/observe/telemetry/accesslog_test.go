package telemetry_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
)

// sharedBuffer may be read while it is written.
type sharedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newLogger() (*slog.Logger, *sharedBuffer) {
	log := &sharedBuffer{}
	return slog.New(slog.NewTextHandler(log, nil)), log
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

var arrival = time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC)

// detailed has every field: a failed attempt, then one on a pair of workers that is cut.
func detailed() *record.Request {
	const ms = time.Millisecond
	request := paired()
	request.ID, request.Arrived, request.Tenant, request.Batch, request.Failure = "req-1", arrival, "team", true, record.FailureStreamCut
	request.Class, request.Group = record.ClassInteractive, "new"
	request.Trace = record.Trace{ID: [16]byte{15: 1}, Span: [8]byte{7: 2}, Sampled: true}
	request.Receiving, request.Reading, request.Queued = ms, 2*ms, 3*ms
	request.Hold = record.Hold{Duration: ms / 2, Reason: record.HeldForMemory, Forced: true}
	request.Prompt.Blocks = []uint64{123456789}
	pair := request.Attempts[0]
	pair.Began, pair.Ended, pair.Prefill.Began, pair.Prefill.Ended = 9*ms, 1500*ms, 9*ms, 490*ms
	request.Attempts = []record.Attempt{{Worker: "c", Decision: record.DecisionCacheMiss, Verdict: record.VerdictFault, Began: 7 * ms, Ended: 8 * ms}, pair}
	return request
}

func expectInManual(t *testing.T, name string) {
	t.Helper()
	page, err := os.ReadFile("../../../docs/reference/tracing.md")
	if err != nil || !bytes.Contains(page, []byte("`"+name+"`")) {
		t.Errorf("docs/reference/tracing.md does not explain %s (%v)", name, err)
	}
}

func TestAccessLogLines(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "access.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	log := telemetry.NewAccessLog(file, nil)
	log.Start()
	request := detailed()
	log.Observe(request)
	request.Attempts[0].Worker, request.Attempts[1].Prefill.Worker = "reused", "reused"
	log.Observe(&record.Request{ID: "a\"\n\xff" + strings.Repeat("x", 9000), Arrived: arrival, Method: "POST", Route: chat, Status: 401, Failure: record.FailureUnauthorized})
	log.Close(t.Context())
	log.Close(t.Context())

	want := `{"version":1,"time":"2026-03-04T05:06:07.000000Z","id":"req-1","trace_id":"00000000000000000000000000000001","span_id":"0000000000000002",` +
		`"method":"POST","route":"/v1/chat/completions","status":200,"error":"stream_cut","stream":true,"model":"m","tenant":"team",` +
		`"class":"interactive","group":"new","policy":"cache_aware","worker":"b",` +
		`"predicted_prompt_tokens":1001,"predicted_cached_tokens":768,"prompt_tokens":1000,"cached_tokens":800,"output_tokens":9,"batch":true,` +
		`"receive_ms":1,"tokenize_ms":2,"queue_ms":3,"hold_ms":0.5,"hold_reason":"memory","hold_forced":true,"routing_delay_ms":0.25,"first_token_ms":500,"duration_ms":1500,` +
		`"attempts":[{"worker":"c","decision":"cache_miss","fault":true,"began_ms":7,"ended_ms":8},{"worker":"b","status":200,"began_ms":9,"ended_ms":1500,` +
		`"prefill":{"worker":"a","decision":"cache_hit","status":200,"began_ms":9,"ended_ms":490}}]}`
	text, err := os.ReadFile(file.Name())
	lines := strings.Split(string(text), "\n")
	if err != nil || len(lines) != 3 || lines[0] != want {
		t.Fatalf("got (%v):\n%s\nwant two lines, the first:\n%s", err, text, want)
	}
	var refused map[string]any
	if err := json.Unmarshal([]byte(lines[1]), &refused); err != nil || refused["id"] != "a\"\n\ufffd"+strings.Repeat("x", 252) || refused["cached_tokens"] != nil {
		t.Errorf("the second line (%v) is %s", err, lines[1])
	}
	for _, field := range regexp.MustCompile(`"(\w+)":`).FindAllStringSubmatch(want, -1) {
		expectInManual(t, field[1])
	}
}

func TestAccessLogWritesWholeLinesWithoutBeingClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out sharedBuffer
		log := telemetry.NewAccessLog(writerFunc(func(p []byte) (int, error) {
			if len(p) > 4096 || !bytes.HasSuffix(p, []byte("}\n")) {
				t.Errorf("a write of %d bytes could be split by another writer: %q", len(p), p)
			}
			return out.Write(p)
		}), nil)
		log.Start()
		defer log.Close(t.Context())
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for range 150 {
					log.Observe(detailed())
				}
			})
		}
		wg.Wait()
		time.Sleep(time.Second)
		if lines := strings.Count(out.String(), "\n"); lines != 600 {
			t.Errorf("%d lines, want 600", lines)
		}
	})
}

// In the bubble, a request that waited for the writer would be a deadlock.
func TestStuckAccessLogDropsLinesAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const held = 16384
		unread, pipe := io.Pipe()
		defer unread.Close()
		logger, said := newLogger()
		log, request := telemetry.NewAccessLog(pipe, logger), served("a")
		log.Start()
		for range held + 1 {
			log.Observe(request)
		}
		for range 90 {
			time.Sleep(time.Second + time.Millisecond)
			log.Observe(request)
		}
		log.Close(context.Background())
		counts := regexp.MustCompile(`dropped=\d+`).FindAllString(said.String(), -1)
		if got, want := strings.Join(counts, " "), "dropped=1 dropped=59 dropped=16415"; got != want {
			t.Errorf("got %s, want %s, in:\n%s", got, want, said)
		}
	})
}

func TestAccessLogResumesAfterAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out sharedBuffer
		writes := 0
		logger, said := newLogger()
		log := telemetry.NewAccessLog(writerFunc(func(p []byte) (int, error) {
			writes++
			if writes > 2 {
				return out.Write(p)
			}
			written, _ := out.Write(p[:10*(2-writes)])
			return written, syscall.ENOSPC
		}), logger)
		log.Start()
		for range 3 {
			log.Observe(served("a"))
			time.Sleep(time.Second + time.Millisecond)
		}
		log.Close(t.Context())
		if lines := strings.Split(out.String(), "\n"); len(lines) != 3 || !json.Valid([]byte(lines[1])) {
			t.Errorf("want a cut line and then a whole one, got:\n%s", &out)
		}
		if !strings.Contains(said.String(), "no space left") {
			t.Errorf("the log does not give the cause: %s", said)
		}
	})
}
