package router_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

func (r *rig) shutDown(ctx context.Context) <-chan error {
	r.stopped = true
	done := make(chan error, 1)
	go func() { done <- r.router.Shutdown(ctx) }()
	return done
}

func TestShutdownDrains(t *testing.T) {
	t.Parallel()
	const delay = 8 * time.Second
	r, gate := newRig(t, 2, router.Options{ShutdownDelay: delay}), make(workertest.Gate)
	r.script(heldAtFirstToken(gate))
	var streams []*stream
	for i := range 20 {
		route := streamingRoutes[i%len(streamingRoutes)]
		streams = append(streams, r.open(route.path, route.body("a", true)).stream())
	}
	idle := r.dial()
	r.script(nil)

	began := time.Now()
	done := r.shutDown(context.Background())
	within(t, delay/2, "readiness fails", func() bool { return !r.ready() })
	contains(t, "/readiness", r.get("/readiness").is(t, http.StatusServiceUnavailable).body, "draining")
	r.get("/health").is(t, http.StatusOK)
	late := r.open(chatPath, hello.body())
	late.reply().is(t, http.StatusOK)
	late.requireClosed()

	idle.requireClosed()
	if time.Since(began) < delay {
		t.Error("an idle connection was closed while requests were still welcome")
	}
	equal(t, "streams still open", r.metric("running_requests"), 20)
	equal(t, "Shutdown and Serve have returned", len(done)+len(r.served), 0)
	gate.Open()
	for _, stream := range streams {
		contains(t, "a stream", stream.finish().is(t, http.StatusOK).body, workertest.Closing)
	}
	equal(t, "Shutdown's error", receive(t, done), nil)
	equal(t, "Serve's error", receive(t, r.served), nil)
	eventually(t, "no connection to a worker is left", func() bool { return r.workers[0].Connections()+r.workers[1].Connections() == 0 })
}

func TestAShutdownThatRunsOutOfTimeTellsEachClient(t *testing.T) {
	r := newRig(t, 1, router.Options{ShutdownDelay: -1})
	r.script(heldAtFirstToken(nil))
	streaming, waiting := r.open(chatPath, hello.streamed()).stream(), r.open(chatPath, hello.body())
	r.awaitOpen(2)
	r.dial().send(rawHead("POST /generate HTTP/1.1", "Content-Length: 100") + "{")

	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	if err := receive(t, r.shutDown(ctx)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Shutdown returned %v, want the context's error", err)
	}
	endsInError(t, streaming.finish(), "shutting_down")
	waiting.reply().isError(t, http.StatusServiceUnavailable, "shutting_down")
	r.awaitOpen(0)
	equal(t, "Serve's error", receive(t, r.served), nil)
}

func TestARouterServesOnce(t *testing.T) {
	r := newRig(t, 1, router.Options{})
	if err := r.router.Serve(listen(t), nil); err == nil {
		t.Error("a second Serve returned no error")
	}
	r.ask(chatPath, hello.body())

	unused := must(router.New(router.Options{WorkerURLs: []string{r.workers[0].URL}, ShutdownDelay: -1}))
	equal(t, "Shutdown before Serve", unused.Shutdown(t.Context()), nil)
	equal(t, "a second Shutdown", unused.Shutdown(t.Context()), nil)
	equal(t, "Serve after Shutdown", unused.Serve(listen(t), nil), nil)
}

func TestServeStopsWhenAListenerFails(t *testing.T) {
	options := router.Options{WorkerURLs: []string{newWorkers(t, 1, workertest.Options{})[0].URL}, Logger: slog.New(slog.DiscardHandler)}
	for broken := range 2 {
		listeners := []net.Listener{listen(t), listen(t)}
		listeners[broken].Close()
		if err := must(router.New(options)).Serve(listeners[0], listeners[1]); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Serve returned %v, want the listener's error", err)
		}
	}
}
