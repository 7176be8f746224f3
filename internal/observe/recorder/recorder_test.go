package recorder_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/warmpath/warmpath/internal/lab/trace"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/recorder"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func served(blocks ...uint64) *record.Request {
	return &record.Request{
		ID: "request-id", Route: "/v1/chat/completions", Status: http.StatusOK, PromptTokens: 64 * len(blocks),
		Prompt: record.Prompt{Blocks: blocks}, Usage: record.Usage{OutputTokens: 3},
	}
}

func readFile(t *testing.T, path string) *trace.Trace {
	t.Helper()
	read, err := trace.Read(t.Context(), path, trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return read
}

func recordAll(t *testing.T, path string, requests ...*record.Request) {
	t.Helper()
	r, err := recorder.New(path, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	r.Start()
	for _, request := range requests {
		r.Observe(request)
	}
	r.Close(t.Context())
}

func TestEachFileHasItsOwnNameAndKey(t *testing.T) {
	dir := t.TempDir()
	ids := map[uint64]bool{1: true} // the hash that was observed must not appear either
	for _, name := range []string{"day.jsonl", "day.1.jsonl", "day.2.jsonl"} {
		recordAll(t, filepath.Join(dir, "day.jsonl"), served(1, 2), served(1, 3))
		s := readFile(t, filepath.Join(dir, name)).Sessions
		if len(s) != 2 || s[0].Prefix[0] != s[1].Prefix[0] || s[0].Prefix[0].Tokens != 64 || s[0].Prefix[1].ID == s[1].Prefix[1].ID || ids[s[0].Prefix[0].ID] {
			t.Errorf("%s holds %+v", name, s)
		}
		ids[s[0].Prefix[0].ID] = true
	}
	if first := readFile(t, filepath.Join(dir, "day.jsonl")).Sessions; len(first) != 2 {
		t.Errorf("the first file now holds %+v", first)
	}
	if info, err := os.Stat(filepath.Join(dir, "day.jsonl")); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v; want it private", info.Mode(), err)
	}
}

func TestOnlyServedPromptsAreRecorded(t *testing.T) {
	refused, counted, failedEvent, abandoned := served(1), served(1), served(1), served(1, 2)
	refused.Status, refused.Failure = http.StatusServiceUnavailable, record.FailureNoWorkers
	counted.Route = "/v1/messages/count_tokens"
	failedEvent.Failure = record.FailureWorkerError
	abandoned.Failure, abandoned.TimeToFirstToken = record.FailureClientGone, time.Second
	path := filepath.Join(t.TempDir(), "t")
	recordAll(t, path, refused, counted, failedEvent, served(), abandoned)
	if s := readFile(t, path).Sessions; len(s) != 1 || len(s[0].Prefix) != 2 {
		t.Errorf("recorded %+v, want only the stream that its client left", s)
	}
}

func TestUnusablePathsAreRefused(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]string{
		dir:                            "is a folder",
		filepath.Join(dir, "no", "t"):  "a folder that exists",
		filepath.Join(dir, "t.log.gz"): "leave out the .gz",
	} {
		if _, err := recorder.New(path, slog.Default()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

// badDisk writes half of what it is given while it is full, and waits while it hangs.
type badDisk struct {
	*os.File
	full    atomic.Bool
	hanging atomic.Pointer[chan struct{}]
}

func (d *badDisk) WriteAt(data []byte, offset int64) (int, error) {
	if resume := d.hanging.Load(); resume != nil {
		<-*resume
	}
	if d.full.Load() && len(data) > 0 {
		n, _ := d.File.WriteAt(data[:len(data)/2], offset)
		return n, syscall.ENOSPC
	}
	return d.File.WriteAt(data, offset)
}

func onBadDisk(t *testing.T) (*recorder.Recorder, *badDisk, *strings.Builder) {
	file, err := os.Create(filepath.Join(t.TempDir(), "t"))
	if err != nil {
		t.Fatal(err)
	}
	disk, log := &badDisk{File: file}, new(strings.Builder)
	r, err := recorder.NewOnFile(disk, slog.New(slog.NewTextHandler(log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	return r, disk, log
}

func TestRecordingOutlastsAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, disk, log := onBadDisk(t)
		r.Start()
		for _, full := range []bool{false, true, true, true, false} {
			disk.full.Store(full)
			r.Observe(served(1))
			synctest.Wait()
		}
		r.Close(t.Context())
		if trace := readFile(t, disk.Name()); len(trace.Sessions) != 2 || !strings.Contains(trace.Notes[0], "missing: 3") {
			t.Errorf("the file has %d requests, and the notes %q", len(trace.Sessions), trace.Notes)
		}
		if strings.Count(log.String(), syscall.ENOSPC.Error()) != 1 || !strings.Contains(log.String(), "requests=2 dropped=3") {
			t.Errorf("want one warning and the totals, in:\n%s", log)
		}
	})
}

func TestAHangingDiskHoldsUpNothing(t *testing.T) {
	const maxBlocks = 2 * recorder.MaxQueuedRequests
	for name, test := range map[string]struct{ blocks, queued int }{
		"many requests": {1, recorder.MaxQueuedRequests},
		"long prompts":  {maxBlocks/2 + 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, disk, log := onBadDisk(t)
				r.SetMaxBlocks(maxBlocks)
				resume := make(chan struct{})
				disk.hanging.Store(&resume)
				r.Start()
				r.Observe(served(1))
				synctest.Wait()
				request := served(make([]uint64, test.blocks)...)
				for range test.queued + 5 {
					r.Observe(request)
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				r.Close(ctx)

				close(resume)
				r.Close(t.Context())
				if want := fmt.Sprintf("requests=%d dropped=5", 1+test.queued); !strings.Contains(log.String(), want) {
					t.Errorf("want %q in:\n%s", want, log)
				}
			})
		})
	}
}

func TestRecordingStopsAtTheLargestSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, disk, log := onBadDisk(t)
		r.SetMaxSize(1000)
		r.Start()
		for range 50 {
			r.Observe(served(1))
			synctest.Wait()
		}
		r.Close(t.Context())
		info, err := os.Stat(disk.Name())
		if err != nil || info.Size() > 1000 || len(readFile(t, disk.Name()).Sessions) < 5 || strings.Count(log.String(), "largest size") != 1 {
			t.Errorf("the file is %+v, %v, and the log:\n%s", info, err, log)
		}
	})
}
