package routertest

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// Main is a TestMain that looks for leaked goroutines. It lets all the parallel tests run at once. Here only a test that
// spends its time waiting is parallel, so the number of CPUs is no limit.
func Main(m *testing.M) {
	if err := flag.Set("test.parallel", "256"); err != nil {
		panic(err)
	}
	if err := os.Setenv("HF_HUB_OFFLINE", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

var cpuTurn sync.Mutex

// Meanwhile runs a test that needs the CPU while the parallel ones wait. Such
// tests take turns, so that they do not starve those.
func Meanwhile(t *testing.T) {
	t.Parallel()
	cpuTurn.Lock()
	t.Cleanup(cpuTurn.Unlock)
}

// Patience bounds every wait. Only a test that is failing reaches it.
const Patience = 30 * time.Second

// Eventually waits until holds is true, and ends the test if that takes longer than Patience.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	Within(t, Patience, what, holds)
}

// Within is Eventually with another limit.
func Within(t *testing.T, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("after %v, still waiting until %s", limit, what)
		}
		time.Sleep(pause)
	}
}

// Receive waits for a value, and ends the test if that takes longer than Patience.
func Receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Patience):
		t.Fatalf("nothing came in %v", Patience)
		panic("unreachable")
	}
}

// Median judges a time limit in a way that one stall of the machine cannot fail.
func Median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// Equal checks that got is want.
func Equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %.2000s\nwant %.2000s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// Must panics on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// AwaitGoroutines waits until there are no more than limit.
func AwaitGoroutines(t *testing.T, limit int) {
	t.Helper()
	Eventually(t, fmt.Sprint("there are ", limit, " goroutines"), func() bool { return runtime.NumGoroutine() <= limit })
}

// LiveHeapBytes collects garbage and measures what is left.
func LiveHeapBytes() int {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// Contains checks that text holds part.
func Contains(t *testing.T, what, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%s lacks %q: %.1000q", what, part, text)
	}
}

// Lacks checks that text does not hold part.
func Lacks(t *testing.T, what, text, part string) {
	t.Helper()
	if at := strings.Index(text, part); at >= 0 {
		t.Errorf("%s holds %q: %.1000q", what, part, text[max(0, at-300):])
	}
}

// JSONAt returns the JSON under these keys and positions, with each object's keys sorted.
// Of two members with one name the last counts, as on a worker.
func JSONAt(text string, path ...any) string {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return "not JSON: " + text
	}
	for _, step := range path {
		members, _ := value.(map[string]any)
		elements, _ := value.([]any)
		if position, ok := step.(int); ok && position < len(elements) {
			value = elements[position]
		} else if member, ok := members[fmt.Sprint(step)]; ok {
			value = member
		} else {
			return "absent"
		}
	}
	return string(Must(json.Marshal(value)))
}
