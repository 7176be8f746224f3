package soaktest_test

import (
	"context"
	"flag"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

var soakRequests = flag.Int("soak", 3000, "the least number of requests that TestSoak sends")

const (
	// Memory and goroutines are measured after each lap, with the router at rest.
	soakLapRequests = 10_000
	// Ten bytes a request would pass this in a full run.
	soakHeapSlack = 768 << 10
	// Diagnosis keeps this much of each recent request. A short run's first lap leaves it room for more.
	keptRequestBytes = 700
	soakBudgetBytes  = 24 << 20
	// With this timeout, a worker is found frozen after about 2 s.
	soakProbeTimeout = 500 * time.Millisecond
)

// A soak is a fleet of two models, one on regular workers and one on pairs.
// Nothing that it sends makes the router remember an id, since those tables
// take more requests to fill than a run has.
type soak struct {
	*rt.Rig
	models                []*soakModel
	logValve, accessValve valve
	// fatalMarks holds the marks of this lap's fatal requests.
	fatalMarks sync.Map

	sent, whole, streamed, cancelled, cut, bare400s atomic.Int64
	// These must stay zero.
	failed, misdelivered atomic.Int64

	killed, frozen, replaced, paused, fatal, fatalDeaths                atomic.Int64
	slowReads, backedUp, stalledUploads, refusedUploads, servedUnlogged atomic.Int64
}

// A soakModel has clients of its own, so that its faults meet traffic while the other model is paused.
type soakModel struct {
	name    string
	routes  []rt.Route
	clients int
	byRole  map[string][]*soakWorker
	// faults come in this order, and rounds counts those so far.
	faults []*fault
	rounds int
	// fault is the one that the requests in flight may have met. It is nil between laps.
	fault atomic.Pointer[fault]
	// inFlight maps the mark of each request that has not ended to its soakRequest.
	inFlight sync.Map
	// bare400s counts those that clients have seen during this fault.
	bare400s atomic.Int64
	held     holds
}

func TestSoak(t *testing.T) {
	s := newSoak(t)
	// Once there has been traffic, load polls keep a connection to each worker.
	const goroutinesPerConnection = 3
	goroutines := s.rest() + goroutinesPerConnection*len(s.Workers)
	laps, began := max(2, *soakRequests/soakLapRequests), time.Now()
	var heaps []int
	for lap := 1; lap <= laps && !t.Failed(); lap++ {
		s.lap(int64(*soakRequests * lap / laps))
		// A short run has slack for all that diagnosis keeps.
		if (lap == 1 || lap == laps) && *soakRequests/laps >= diagnosis.KeptRequests {
			s.runCalmly()
		}
		s.awaitLog()
		left := s.rest()
		rt.AwaitGoroutines(t, goroutines)
		s.checkLog()
		// A probe may be under way during any one reading.
		heaps = append(heaps, min(rt.LiveHeapBytes(), rt.LiveHeapBytes(), rt.LiveHeapBytes()))
		t.Logf("lap %d: %d requests, load %d, %d goroutines (%d at the start), heap %d KiB", lap, s.sent.Load(), s.Load(), left, goroutines, heaps[lap-1]>>10)
	}
	s.report(time.Since(began))
	s.awaitNoReservations()
	slack := soakHeapSlack + keptRequestBytes*max(0, diagnosis.KeptRequests-*soakRequests/laps)
	if growth := heaps[len(heaps)-1] - heaps[0]; growth > slack {
		t.Errorf("the heap grew by %d KiB after the first lap", growth>>10)
	}
	// The workers' faults and the blocked logs have each checked that they had their effect.
	for what, count := range map[string]int64{
		"was retried": int64(s.Metric("retries_total")), "was cancelled": s.cancelled.Load(),
		"had a reply that filled its socket": s.backedUp.Load(), "was refused for its client's stalled uploads": s.refusedUploads.Load(),
		"was held for memory, on one of the models": min(s.models[0].held.forMemory.Load(), s.models[1].held.forMemory.Load()),
	} {
		if count == 0 {
			t.Errorf("no request %s", what)
		}
	}
}

func (s *soak) report(took time.Duration) {
	var refusals int64
	for _, m := range s.models {
		s.T.Logf("%s: %d requests held for memory and %d for limits", m.name, m.held.forMemory.Load(), m.held.forLimits.Load())
		for _, workers := range m.byRole {
			for _, w := range workers {
				refusals += w.refused.Load()
			}
		}
	}
	s.T.Logf("%d requests in %v: %d whole, %d streamed, %d cancelled by their clients, %d cut after their first event, %d given a bare 400, %d fatal; %.0f retries",
		s.sent.Load(), took.Round(time.Second), s.whole.Load(), s.streamed.Load(), s.cancelled.Load(), s.cut.Load(), s.bare400s.Load(), s.fatal.Load(), s.Metric("retries_total"))
	s.T.Logf("workers: %d killed, %d killed by fatal requests, %d frozen, %d removed and added, %d paused; %d refusals",
		s.killed.Load(), s.fatalDeaths.Load(), s.frozen.Load(), s.replaced.Load(), s.paused.Load(), refusals)
	s.T.Logf("clients: %d slow readers, %d stalled uploads of which %d were refused; %d requests served while the logs were blocked",
		s.slowReads.Load(), s.stalledUploads.Load(), s.refusedUploads.Load(), s.servedUnlogged.Load())
	s.T.Logf("failures before the first event: %d; replies given to the wrong client: %d", s.failed.Load(), s.misdelivered.Load())
}

func newSoak(t *testing.T) *soak {
	s := new(soak)
	plain := &soakModel{name: "plain", routes: rt.StreamingRoutes[:4], clients: 20}
	split := &soakModel{name: "split", routes: rt.PairRoutes, clients: 12}
	s.models = []*soakModel{plain, split}
	dealFaults(plain, split)

	// The log's buffer is the rig's, so the first lines wait until there is one.
	s.logValve.shut.Lock()
	s.Rig = rt.Launch(t, router.Options{
		RouteToRanks: true, StickySessions: true, TokenizerCacheBytes: 64 << 10,
		Keys:         router.Keys{API: rt.APIKey, Tenants: map[string]string{rt.RedKey: "red", rt.BlueKey: "blue", hogKey: "hog"}},
		MaxBodyBytes: 2 * uploadBytes, MaxBytesInFlight: soakBudgetBytes,
		Admission: router.AdmissionOptions{MaxOpen: plain.clients + split.clients - 4},
		Probe:     health.ProbeOptions{Interval: 100 * time.Millisecond, Timeout: soakProbeTimeout, FailureThreshold: 2},
		Breaker:   health.BreakerOptions{Pause: 100 * time.Millisecond},
		Logger:    rt.DebugLogger(&s.logValve), AccessLog: &s.accessValve,
	})
	s.logValve.to, s.accessValve.to = &s.Log, io.Discard
	s.logValve.shut.Unlock()

	// Each role has a worker left when a fatal request has killed two.
	link := new(workertest.Link)
	plain.byRole = map[string][]*soakWorker{"regular": s.startWorkers(plain, "regular", 4, 2, nil)}
	split.byRole = map[string][]*soakWorker{"prefill": s.startWorkers(split, "prefill", 3, 1, link), "decode": s.startWorkers(split, "decode", 3, 1, link)}
	s.AwaitTokenizers()
	return s
}

// lap runs clients until that many requests have been sent, and each model has had some faults.
func (s *soak) lap(until int64) {
	ctx, stop := context.WithCancel(s.T.Context())
	var clients, faults sync.WaitGroup
	repeat := func(act func()) {
		clients.Go(func() {
			for ctx.Err() == nil && !s.T.Failed() {
				act()
			}
		})
	}
	for _, m := range s.models {
		for range m.clients {
			repeat(func() { s.request(m) })
		}
		faults.Go(func() { s.runFaults(m, until) })
	}
	// These take turns: a few clients that each fill their share of the budget rightly leave too little for the rest.
	repeat(func() {
		s.stallUploads()
		s.readSlowly()
		// They cost as much as some hundreds of other requests.
		next := s.sent.Load() + 300
		s.until("other requests have had their turn", func() bool { return s.sent.Load() >= next || ctx.Err() != nil })
	})
	faults.Go(s.blockLogs)
	faults.Wait()
	stop()
	clients.Wait()
}

// runCalmly makes two readings of the heap comparable. Without it they differ by up to
// 1 MiB, with the caches that were last emptied and the model whose requests diagnosis has kept.
func (s *soak) runCalmly() {
	var clients sync.WaitGroup
	for range 16 {
		clients.Go(func() {
			for i := 0; i < diagnosis.KeptRequests/16 && !s.T.Failed(); i++ {
				s.request(s.models[i%len(s.models)])
			}
		})
	}
	clients.Wait()
}

// until is eventually, but gives up once the test has failed and the clients have stopped.
func (s *soak) until(what string, holds func() bool) {
	s.T.Helper()
	rt.Eventually(s.T, what, func() bool { return s.T.Failed() || holds() })
}

func (s *soak) served() int64 { return s.whole.Load() + s.streamed.Load() }

// A valve blocks each write while it is shut, as a pipe does that nobody reads.
type valve struct {
	to      io.Writer
	shut    sync.RWMutex
	writing atomic.Int64
}

func (v *valve) Write(lines []byte) (int, error) {
	v.writing.Add(1)
	defer v.writing.Add(-1)
	v.shut.RLock()
	defer v.shut.RUnlock()
	return v.to.Write(lines)
}

// blockLogs ends before a log's queue is full, since a dropped line could be an error.
func (s *soak) blockLogs() {
	const leastRequests, mostRequests, duration = 200, 4000, 4 * time.Second
	for _, v := range []*valve{&s.logValve, &s.accessValve} {
		v.shut.Lock()
		defer v.shut.Unlock()
	}
	s.until("both logs are blocked", func() bool { return s.logValve.writing.Load() > 0 && s.accessValve.writing.Load() > 0 })
	before, began := s.served(), time.Now()
	s.until("requests are served while the logs are blocked", func() bool {
		served := s.served() - before
		return served >= mostRequests || served >= leastRequests && time.Since(began) > duration
	})
	s.servedUnlogged.Add(s.served() - before)
}

// awaitLog waits for the lines so far. The log keeps their order, so it is enough to see a later one.
func (s *soak) awaitLog() {
	last := s.newRequest(s.models[0])
	s.send(last)
	s.until("the log has caught up", func() bool { return strings.Contains(s.Log.String(), last.mark) })
}

// checkLog wants one error for each fatal request, and no other.
func (s *soak) checkLog() {
	rt.Equal(s.T, "lines dropped", s.Metric("log_lines_dropped_total"), 0)
	for line := range strings.Lines(s.Log.String()) {
		if !strings.Contains(line, "level=ERROR") {
			continue
		}
		if _, fatal := s.fatalMarks.LoadAndDelete(rt.Marker.FindString(line)); !fatal || !strings.Contains(line, "a request has killed its workers") {
			s.T.Errorf("the log holds %s", line)
		}
	}
	for mark := range s.fatalMarks.Range {
		s.T.Errorf("the log does not report the fatal request %s", mark)
	}
	if !s.T.Failed() {
		s.Log.Reset()
	}
}

// rest waits until nothing is held or open, and returns the number of goroutines.
func (s *soak) rest() (goroutines int) {
	for _, m := range s.models {
		for _, workers := range m.byRole {
			s.await(workers, "healthy")
		}
	}
	rt.Eventually(s.T, "all loads are 0, and only the load polls' connections are left", func() bool {
		return s.Load() == 0 && s.Metric("queued_requests")+s.Metric("held_requests")+s.Metric("in_flight_bytes") == 0 &&
			!slices.ContainsFunc(s.Workers, func(worker *workertest.Worker) bool { return worker.Connections() > 1 })
	})
	s.ForgetCalls()
	s.Client.CloseIdleConnections()
	// Probes come and go, so it is the least of many counts.
	goroutines = runtime.NumGoroutine()
	for range 50 {
		time.Sleep(5 * time.Millisecond)
		goroutines = min(goroutines, runtime.NumGoroutine())
	}
	return goroutines
}
