package router_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// TestMain lets all the parallel tests run at once. Here only a test that
// spends its time waiting is parallel, so the number of CPUs is no limit.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "256"); err != nil {
		panic(err)
	}
	if err := os.Setenv("HF_HUB_OFFLINE", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

var busy sync.Mutex

// meanwhile runs a test that needs the CPU while the parallel ones wait. Such
// tests take turns, so that they do not starve those.
func meanwhile(t *testing.T) {
	t.Parallel()
	busy.Lock()
	t.Cleanup(busy.Unlock)
}

// patience bounds every wait. Only a test that is failing reaches it.
const patience = 30 * time.Second

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	within(t, patience, what, holds)
}

func within(t *testing.T, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("after %v, still waiting until %s", limit, what)
		}
		time.Sleep(pause)
	}
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		t.Fatalf("nothing came in %v", patience)
		panic("unreachable")
	}
}

// median judges a time limit in a way that one stall of the machine cannot fail.
func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %.2000s\nwant %.2000s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
