package router_test

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// unreadPipe blocks every write until its other end is read.
func unreadPipe(t *testing.T) (reader, writer net.Conn) {
	reader, writer = net.Pipe()
	t.Cleanup(func() { reader.Close() })
	return reader, writer
}

func TestALoggerThatNeverReturnsStopsNothing(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		_, stuck := unreadPipe(t)
		r := rt.New(t, 3, rt.InOrder(router.Options{Logger: rt.DebugLogger(stuck), ShutdownDelay: -1}))
		r.Workers[0].Script(rt.QueueFull)
		for range 20 {
			r.Ask(rt.ChatPath, rt.Hello.Streamed())
		}
		r.Reload(func(options *router.Options) { options.WorkerURLs = options.WorkerURLs[1:] })
		r.AwaitListed(r.Workers[1].URL, r.Workers[2].URL)
		r.Ask(rt.ChatPath, rt.Hello.Body())
		r.Get("/readiness").Is(t, http.StatusOK)
		rt.Equal(t, "healthy workers", r.Metric("active_workers"), 2)
		flush(r)
	})
}

func TestDroppedLinesAreCountedAndReported(t *testing.T) {
	rt.Meanwhile(t)
	const requests, batch = 16384 + 100, 100
	logReader, logPipe := unreadPipe(t)
	accessReader, accessPipe := unreadPipe(t)
	r := rt.Launch(t, router.Options{Logger: rt.DebugLogger(logPipe), AccessLog: accessPipe, DisableDiagnosis: true, ShutdownDelay: -1})
	// The cheapest request that is logged finds no worker, and shares a connection.
	client := r.Dial()
	for sent := 0; sent < requests; sent += batch {
		count := min(batch, requests-sent)
		_ = client.SetDeadline(time.Now().Add(rt.Patience))
		client.Send(strings.Repeat(rt.RawPost(rt.ChatPath, ""), count))
		for range count {
			client.Reply().Is(t, http.StatusServiceUnavailable)
		}
	}
	rt.Eventually(t, "the access log's losses are counted", func() bool { return r.Metric("log_lines_dropped_total", "access") == 100 })
	if dropped := r.Metric("log_lines_dropped_total", "logger"); dropped < 100 {
		t.Errorf("%v of the logger's lines were dropped, want 100 or more", dropped)
	}

	var log rt.LogBuffer
	go func() { _, _ = io.Copy(&log, logReader) }()
	go func() { _, _ = io.Copy(io.Discard, accessReader) }()
	rt.Eventually(t, "the log has reported all that the counter has", func() bool {
		reported := 0.0
		for _, rest := range strings.Split(log.String(), `"lines of this log were dropped" dropped=`)[1:] {
			count, _, _ := strings.Cut(rest, " ")
			reported += rt.Must(strconv.ParseFloat(count, 64))
		}
		return reported == r.Metric("log_lines_dropped_total", "logger")
	})
}

func TestNewWritesItsLinesBeforeItFails(t *testing.T) {
	var log rt.LogBuffer
	state := t.TempDir()
	rt.Equal(t, "making a folder", os.Mkdir(filepath.Join(state, "experiments"), 0o700), nil)
	rt.Equal(t, "spoiling an experiment", os.WriteFile(filepath.Join(state, "experiments", "a.json"), []byte("{"), 0o600), nil)
	_, err := router.New(router.Options{Logger: rt.DebugLogger(&log), StateDir: state, RecordTrace: state})
	rt.Equal(t, "New fails", err != nil, true)
	rt.Contains(t, "the log", log.String(), "cannot read a stored experiment")
}
