//go:build linux

package router_test

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// It must not be parallel: the limit is the whole process's.
func TestTheRoutersOwnLackOfFilesIsNotAWorkersFault(t *testing.T) {
	r := rt.New(t, 2, router.Options{
		Retry:   router.RetryOptions{InitialBackoff: 50 * time.Millisecond},
		Probe:   health.ProbeOptions{Interval: 5 * time.Millisecond, FailureThreshold: 1},
		Breaker: health.BreakerOptions{FailureThreshold: 1},
	})
	client := r.Dial()
	client.Send(rt.RawHead("GET /health HTTP/1.1")).Reply().Is(t, http.StatusOK)

	got := func() rt.Reply {
		var limit syscall.Rlimit
		rt.Equal(t, "reading the limit", syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit), nil)
		rt.Equal(t, "lowering the limit", syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}), nil)
		defer func() { rt.Equal(t, "restoring the limit", syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit), nil) }()
		return client.Send(rt.RawPost(rt.ChatPath, rt.Hello.Body())).Reply()
	}()
	rt.Contains(t, "the message", got.IsError(t, http.StatusServiceUnavailable, "router_overloaded"), "open files")
	rt.Lacks(t, "the log", r.Log.String(), "unhealthy")
	r.RequireNoFaults()
	r.Ask(rt.ChatPath, rt.Hello.Body())
}
