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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func shutDown(ctx context.Context, r *rt.Rig) <-chan error {
	r.Stopped = true
	done := make(chan error, 1)
	go func() { done <- r.Router.Shutdown(ctx) }()
	return done
}

func TestShutdownDrains(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		const delay = 8 * time.Second
		r, gate := rt.New(t, 2, router.Options{ShutdownDelay: delay}), make(workertest.Gate)
		r.Script(rt.HeldAtFirstToken(gate))
		var streams []*rt.Stream
		for i := range 20 {
			route := rt.StreamingRoutes[i%len(rt.StreamingRoutes)]
			streams = append(streams, r.Open(route.Path, route.Body("a", true)).Stream())
		}
		idle := r.Dial()
		r.Script(nil)

		began := time.Now()
		done := shutDown(context.Background(), r)
		rt.Within(t, delay/2, "readiness fails", func() bool { return !r.Ready() })
		rt.Contains(t, "/readiness", r.Get("/readiness").Is(t, http.StatusServiceUnavailable).Body, "draining")
		r.Get("/health").Is(t, http.StatusOK)
		late := r.Open(rt.ChatPath, rt.Hello.Body())
		late.Reply().Is(t, http.StatusOK)
		late.RequireClosed()

		idle.RequireClosed()
		if time.Since(began) < delay {
			t.Error("an idle connection was closed while requests were still welcome")
		}
		rt.Equal(t, "streams still open", r.Metric("running_requests"), 20)
		rt.Equal(t, "Shutdown and Serve have returned", len(done)+len(r.Served), 0)
		gate.Open()
		for _, stream := range streams {
			rt.Contains(t, "a stream", stream.Finish().Is(t, http.StatusOK).Body, workertest.Closing)
		}
		rt.Equal(t, "Shutdown's error", rt.Receive(t, done), nil)
		rt.Equal(t, "Serve's error", rt.Receive(t, r.Served), nil)
		rt.Eventually(t, "no connection to a worker is left", func() bool { return r.Workers[0].Connections()+r.Workers[1].Connections() == 0 })
	})
}

func TestAShutdownThatRunsOutOfTimeTellsEachClient(t *testing.T) {
	r := rt.New(t, 1, router.Options{ShutdownDelay: -1})
	r.Script(rt.HeldAtFirstToken(nil))
	streaming, waiting := r.Open(rt.ChatPath, rt.Hello.Streamed()).Stream(), r.Open(rt.ChatPath, rt.Hello.Body())
	r.AwaitOpen(2)
	r.Dial().Send(rt.RawHead("POST /generate HTTP/1.1", "Content-Length: 100") + "{")

	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	if err := rt.Receive(t, shutDown(ctx, r)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Shutdown returned %v, want the context's error", err)
	}
	endsInError(t, streaming.Finish(), "shutting_down")
	waiting.Reply().IsError(t, http.StatusServiceUnavailable, "shutting_down")
	r.AwaitOpen(0)
	rt.Equal(t, "Serve's error", rt.Receive(t, r.Served), nil)
}

func TestARouterServesOnce(t *testing.T) {
	r := rt.New(t, 1, router.Options{})
	if err := r.Router.Serve(rt.Listen(t), nil); err == nil {
		t.Error("a second Serve returned no error")
	}
	r.Ask(rt.ChatPath, rt.Hello.Body())

	unused := rt.Must(router.New(router.Options{WorkerURLs: []string{r.Workers[0].URL}, ShutdownDelay: -1}))
	rt.Equal(t, "Shutdown before Serve", unused.Shutdown(t.Context()), nil)
	rt.Equal(t, "a second Shutdown", unused.Shutdown(t.Context()), nil)
	rt.Equal(t, "Serve after Shutdown", unused.Serve(rt.Listen(t), nil), nil)
}

func TestServeStopsWhenAListenerFails(t *testing.T) {
	options := router.Options{WorkerURLs: []string{rt.NewWorkers(t, 1, workertest.Options{})[0].URL}, Logger: slog.New(slog.DiscardHandler)}
	for broken := range 2 {
		listeners := []net.Listener{rt.Listen(t), rt.Listen(t)}
		listeners[broken].Close()
		if err := rt.Must(router.New(options)).Serve(listeners[0], listeners[1]); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Serve returned %v, want the listener's error", err)
		}
	}
}
