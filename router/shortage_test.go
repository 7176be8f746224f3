//go:build linux

package router_test

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/router"
)

// It must not be parallel: the limit is the whole process's.
func TestTheRoutersOwnLackOfFilesIsNotAWorkersFault(t *testing.T) {
	r := newRig(t, 2, router.Options{
		Retry:   router.RetryOptions{InitialBackoff: 50 * time.Millisecond},
		Probe:   health.ProbeOptions{Interval: 5 * time.Millisecond, FailureThreshold: 1},
		Breaker: health.BreakerOptions{FailureThreshold: 1},
	})
	client := r.dial()
	client.send(rawHead("GET /health HTTP/1.1")).reply().is(t, http.StatusOK)

	got := func() reply {
		var limit syscall.Rlimit
		equal(t, "reading the limit", syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit), nil)
		equal(t, "lowering the limit", syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}), nil)
		defer func() { equal(t, "restoring the limit", syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit), nil) }()
		return client.send(rawPost(chatPath, hello.body())).reply()
	}()
	contains(t, "the message", got.isError(t, http.StatusServiceUnavailable, "router_overloaded"), "open files")
	lacks(t, "the log", r.log.String(), "unhealthy")
	r.requireNoFaults()
	r.ask(chatPath, hello.body())
}
