package router_test

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/router"
)

// unreadPipe blocks every write until its other end is read.
func unreadPipe(t *testing.T) (reader, writer net.Conn) {
	reader, writer = net.Pipe()
	t.Cleanup(func() { reader.Close() })
	return reader, writer
}

func debugLogger(output io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(output, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func TestALoggerThatNeverReturnsStopsNothing(t *testing.T) {
	t.Parallel()
	_, stuck := unreadPipe(t)
	r := newRig(t, 3, inOrder(router.Options{Logger: debugLogger(stuck), ShutdownDelay: -1}))
	r.workers[0].Script(queueFull)
	for range 20 {
		r.ask(chatPath, hello.streamed())
	}
	r.reload(func(options *router.Options) { options.WorkerURLs = options.WorkerURLs[1:] })
	r.awaitListed(r.workers[1].URL, r.workers[2].URL)
	r.ask(chatPath, hello.body())
	r.get("/readiness").is(t, http.StatusOK)
	equal(t, "healthy workers", r.metric("active_workers"), 2)
	r.flush()
}

func TestDroppedLinesAreCountedAndReported(t *testing.T) {
	meanwhile(t)
	const requests = 16384 + 100
	logReader, logPipe := unreadPipe(t)
	accessReader, accessPipe := unreadPipe(t)
	r := newRig(t, 1, router.Options{Logger: debugLogger(logPipe), AccessLog: accessPipe, Keys: router.Keys{API: apiKey}, ShutdownDelay: -1})
	for range requests {
		r.post(chatPath, "").is(t, http.StatusUnauthorized)
	}
	eventually(t, "the access log's losses are counted", func() bool { return r.metric("log_lines_dropped_total", "access") == 100 })
	if dropped := r.metric("log_lines_dropped_total", "logger"); dropped < 100 {
		t.Errorf("%v of the logger's lines were dropped, want 100 or more", dropped)
	}

	var log logBuffer
	go func() { _, _ = io.Copy(&log, logReader) }()
	go func() { _, _ = io.Copy(io.Discard, accessReader) }()
	eventually(t, "the log has reported all that the counter has", func() bool {
		reported := 0.0
		for _, rest := range strings.Split(log.String(), `"lines of this log were dropped" dropped=`)[1:] {
			count, _, _ := strings.Cut(rest, " ")
			reported += must(strconv.ParseFloat(count, 64))
		}
		return reported == r.metric("log_lines_dropped_total", "logger")
	})
}

func TestNewWritesItsLinesBeforeItFails(t *testing.T) {
	var log logBuffer
	state := t.TempDir()
	equal(t, "making a folder", os.Mkdir(filepath.Join(state, "experiments"), 0o700), nil)
	equal(t, "spoiling an experiment", os.WriteFile(filepath.Join(state, "experiments", "a.json"), []byte("{"), 0o600), nil)
	_, err := router.New(router.Options{Logger: debugLogger(&log), StateDir: state, RecordTrace: state})
	equal(t, "New fails", err != nil, true)
	contains(t, "the log", log.String(), "cannot read a stored experiment")
}
