package telemetry_test

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/observe/telemetry"
)

func textLog(output io.Writer) *telemetry.Log {
	return telemetry.NewLog(map[string]slog.Handler{"test": slog.NewTextHandler(output, nil)})
}

func droppedCounts(log string) string {
	return strings.Join(regexp.MustCompile(`dropped=\d+`).FindAllString(log, -1), " ")
}

// In the bubble, a caller that waited for the writer would be a deadlock.
func TestStuckLogKeepsItsOldestLinesAndCountsTheRest(t *testing.T) {
	tests := []struct {
		name        string
		text        string
		lines, kept int
	}{
		{"short lines are bounded by their number", "x", 16384 + 25, 16384},
		{"long lines are bounded by their size", strings.Repeat("x", 1<<20), 4 + 25, 4},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var out sharedBuffer
				moving := make(chan struct{})
				log := textLog(writerFunc(func(p []byte) (int, error) {
					<-moving
					return out.Write(p)
				}))
				log.Start()
				logger := log.Logger(nil)
				for i := range test.lines {
					logger.Info("line", "text", test.text, "old", i < test.kept)
				}
				close(moving)
				synctest.Wait()
				logger.Info("afterwards", "text", test.text)
				log.Close()
				if got := strings.Count(out.String(), "old=true"); got != test.kept || strings.Contains(out.String(), "old=false") {
					t.Errorf("%d of the oldest lines were written, want %d and no others", got, test.kept)
				}
				if got := droppedCounts(out.String()); got != "dropped=25" || !strings.Contains(out.String(), "afterwards") {
					t.Errorf("got %q, want dropped=25 and a log that goes on", got)
				}
			})
		})
	}
}

func TestLogReportsFailedWritesOnceItWorksAgain(t *testing.T) {
	var out sharedBuffer
	writes := 0
	log := textLog(writerFunc(func(p []byte) (int, error) {
		// The fifth write is the first report.
		writes++
		if writes <= 3 || writes == 5 {
			return 0, syscall.ENOSPC
		}
		return out.Write(p)
	}))
	for range 6 {
		log.Logger(nil).Info("line")
	}
	log.Close()
	if got := out.String(); droppedCounts(got) != "dropped=3" || !strings.Contains(got, "no space left") {
		t.Errorf("want one report of 3 lines, with the cause, in:\n%s", got)
	}
}

func TestStuckHandlersHoldUpNoOtherAndCloseTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unread, pipe := io.Pipe()
		defer unread.Close()
		never := make(chan struct{})
		defer close(never)
		var out sharedBuffer
		log := telemetry.NewLog(map[string]slog.Handler{
			"pipe": slog.NewTextHandler(pipe, nil),
			"disk": slog.NewTextHandler(writerFunc(func([]byte) (int, error) { <-never; return 0, io.EOF }), nil),
			"good": slog.NewTextHandler(&out, nil),
		})
		log.Start()
		log.Logger(nil).Info("first")
		log.Logger(nil).Info("second")
		synctest.Wait()
		if strings.Count(out.String(), "\n") != 2 {
			t.Errorf("the good handler got:\n%s", &out)
		}
		began := time.Now()
		log.Close()
		if took := time.Since(began); took != 3*time.Second {
			t.Errorf("Close took %v, want 3s", took)
		}
	})
}

func TestQueuedLinesReadAsIfWrittenAtOnce(t *testing.T) {
	say := func(logger *slog.Logger) {
		names, sizes := []string{"a", "b"}, map[string]int{"a": 1}
		logger.With("worker", "w").WithGroup("g").Warn("all kinds", "names", names, slog.Group("in", "sizes", sizes),
			"error", errors.New("no"), "took", time.Second, "nothing", nil)
		logger.Debug("below the level")
		names[0], sizes["a"] = "changed", 2
	}
	options := &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return attr
	}}
	for name, newHandler := range map[string]func(io.Writer) slog.Handler{
		"text": func(w io.Writer) slog.Handler { return slog.NewTextHandler(w, options) },
		"JSON": func(w io.Writer) slog.Handler { return slog.NewJSONHandler(w, options) },
	} {
		var direct, queued bytes.Buffer
		say(slog.New(newHandler(&direct)))
		log := telemetry.NewLog(map[string]slog.Handler{name: newHandler(&queued)})
		say(log.Logger(nil))
		log.Close()
		if queued.String() != direct.String() {
			t.Errorf("%s:\n got %swant %s", name, &queued, &direct)
		}
	}
}
