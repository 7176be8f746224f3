package discovery

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	// No test may fall through to the cluster of whoever runs it.
	os.Setenv("KUBECONFIG", os.DevNull)
	os.Unsetenv("KUBERNETES_SERVICE_HOST")
	goleak.VerifyTestMain(m)
}

// A recorder keeps what a source has reported and logged.
type recorder struct {
	mu    sync.Mutex
	lists [][]Worker
	log   strings.Builder
}

func (w *recorder) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *recorder) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (w *recorder) logged() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

// follow runs the source until stop is called or the test ends.
func (w *recorder) follow(t *testing.T, source Source) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		source.Run(ctx, func(workers []Worker) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.lists = append(w.lists, workers)
		})
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// history gives each list as "role address[/bootstrap port], ...".
func (w *recorder) history() (lists []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, workers := range w.lists {
		var entries []string
		for _, worker := range workers {
			entry := fmt.Sprint(worker.Role, " ", strings.TrimPrefix(worker.URL, "http://"))
			if worker.BootstrapPort != 0 {
				entry += fmt.Sprint("/", worker.BootstrapPort)
			}
			entries = append(entries, entry)
		}
		lists = append(lists, strings.Join(entries, ", "))
	}
	return lists
}

func (w *recorder) await(t *testing.T, what string, done func() bool) {
	t.Helper()
	// Under the default round of a minute, so that no test passes by a relist it did not ask for.
	for deadline := time.Now().Add(45 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s\nlists: %q\nlog:\n%s", what, w.history(), w.logged())
		}
	}
}

func (w *recorder) awaitList(t *testing.T, want string) {
	t.Helper()
	w.await(t, fmt.Sprintf("the list %q", want), func() bool {
		lists := w.history()
		return len(lists) > 0 && lists[len(lists)-1] == want
	})
}

func (w *recorder) awaitLog(t *testing.T, text string, times int) {
	t.Helper()
	w.await(t, fmt.Sprintf("%q, %d times", text, times), func() bool { return strings.Count(w.logged(), text) >= times })
}

func (w *recorder) wantHistory(t *testing.T, want ...string) {
	t.Helper()
	if got := w.history(); !slices.Equal(got, want) {
		t.Errorf("the lists were %q, want %q", got, want)
	}
}

func (w *recorder) wantLogged(t *testing.T, text string, times int) {
	t.Helper()
	if got := strings.Count(w.logged(), text); got != times {
		t.Errorf("the log has %q %d times, want %d:\n%s", text, got, times, w.logged())
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
