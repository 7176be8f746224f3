package router_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/insight"
	"github.com/warmpath/warmpath/internal/workertest"
	"github.com/warmpath/warmpath/router"
)

var soakRequests = flag.Int("soak", 3000, "the least number of requests that TestSoak sends")

const (
	soakClients = 32
	// Memory and goroutines are measured after each lap, with the router at rest.
	soakLapRequests = 10_000
	// Ten bytes a request would pass this in a full run.
	soakHeapSlack = 768 << 10
	// Diagnosis keeps this much of each recent request. A short run's first lap leaves it room for more.
	keptRequestBytes = 700
	// An answer repeats the request's marker this often.
	soakTokens = 3
)

// A soak is a fleet of two models, one on regular workers and one on pairs.
// Nothing that it sends makes the router remember an id, since those tables
// take more requests to fill than a run has.
type soak struct {
	*rig
	byRole map[string][]*workertest.Worker
	// inFlight holds the numbers of the requests that have not ended.
	inFlight sync.Map

	sent, whole, streamed, cancelled, cut atomic.Int64
	// These must stay zero.
	failed, misdelivered     atomic.Int64
	killed, frozen, replaced atomic.Int64
}

func TestSoak(t *testing.T) {
	s := newSoak(t)
	// Once there has been traffic, load polls keep a connection to each worker.
	const goroutinesPerConnection = 3
	goroutines := s.rest() + goroutinesPerConnection*len(s.workers)
	laps, began := max(2, *soakRequests/soakLapRequests), time.Now()
	var heaps []int
	for lap := 1; lap <= laps && !t.Failed(); lap++ {
		s.lap(int64(*soakRequests * lap / laps))
		left := s.rest()
		awaitGoroutines(t, goroutines)
		lacks(t, "the log", s.log.String(), "level=ERROR")
		if !t.Failed() {
			s.log.reset()
		}
		// A probe may be under way during any one reading.
		heaps = append(heaps, min(liveHeapBytes(), liveHeapBytes(), liveHeapBytes()))
		t.Logf("lap %d: %d requests, load %d, %d goroutines (%d at the start), heap %d KiB", lap, s.sent.Load(), s.load(), left, goroutines, heaps[lap-1]>>10)
	}
	t.Logf("%d requests in %v: %d whole, %d streamed, %d cancelled by their clients, %d cut after their first event; %.0f retries",
		s.sent.Load(), time.Since(began).Round(time.Second), s.whole.Load(), s.streamed.Load(), s.cancelled.Load(), s.cut.Load(), s.metric("retries_total"))
	t.Logf("workers: %d killed, %d frozen, %d removed and added", s.killed.Load(), s.frozen.Load(), s.replaced.Load())
	t.Logf("failures before the first event: %d; replies given to the wrong client: %d", s.failed.Load(), s.misdelivered.Load())
	slack := soakHeapSlack + keptRequestBytes*max(0, insight.KeptRequests-*soakRequests/laps)
	if growth := heaps[len(heaps)-1] - heaps[0]; growth > slack {
		t.Errorf("the heap grew by %d KiB after the first lap", growth>>10)
	}
	if s.metric("retries_total") == 0 || s.cancelled.Load() == 0 {
		t.Error("no request met a fault, or none was cancelled")
	}
}

func newSoak(t *testing.T) *soak {
	start := func(count int, model string, ranks int, script func(*workertest.Call)) []*workertest.Worker {
		workers := newWorkers(t, count, workertest.Options{Model: model, Ranks: ranks, CapacityTokens: 8 << 10})
		for _, worker := range workers {
			worker.Script(script)
		}
		return workers
	}
	answer := func(call *workertest.Call) {
		for range soakTokens {
			time.Sleep(rand.N(2 * time.Millisecond))
			call.Say(marker.FindString(call.Body))
		}
		call.End()
	}
	link := new(workertest.Link)
	s := &soak{byRole: map[string][]*workertest.Worker{
		"regular": start(4, "plain", 2, answer), "prefill": start(2, "split", 1, link.Prefill), "decode": start(2, "split", 1, link.Decode(answer)),
	}}
	s.rig = launch(t, router.Options{
		RouteToRanks: true, StickySessions: true, TokenizerCacheBytes: 64 << 10,
		Admission: router.AdmissionOptions{MaxOpen: soakClients - 4},
		Probe:     health.ProbeOptions{Interval: 100 * time.Millisecond, Timeout: 500 * time.Millisecond, FailureThreshold: 2},
	})
	for role, workers := range s.byRole {
		for _, worker := range workers {
			s.workers = append(s.workers, worker)
			s.addWorker(worker, `"worker_type":"`+role+`"`)
		}
	}
	s.await(s.workers, "healthy")
	s.awaitTokenizers()
	return s
}

// lap runs clients until that many requests have been sent, and each role has had each fault.
func (s *soak) lap(until int64) {
	ctx, stop := context.WithCancel(s.t.Context())
	var clients, faults sync.WaitGroup
	for range soakClients {
		clients.Go(func() {
			for ctx.Err() == nil && !s.t.Failed() {
				s.request()
			}
		})
	}
	for role, workers := range s.byRole {
		faults.Go(func() {
			kinds := []func(role string, victims []*workertest.Worker){s.kill, s.freeze, s.replace}
			for round, first := 0, rand.IntN(len(kinds)); (round < len(kinds) || s.sent.Load() < until) && !s.t.Failed(); round++ {
				// At least one worker in each role is left alone.
				rand.Shuffle(len(workers), func(i, j int) { workers[i], workers[j] = workers[j], workers[i] })
				victims := workers[:1+rand.IntN(len(workers)-1)]
				kinds[(first+round)%len(kinds)](role, victims)
				s.await(victims, "healthy")
				s.awaitEarlierRequests()
				s.forgetCalls()
			}
		})
	}
	faults.Wait()
	stop()
	clients.Wait()
}

func (s *soak) kill(_ string, victims []*workertest.Worker) {
	for _, worker := range victims {
		worker.Kill()
		s.killed.Add(1)
	}
	s.await(victims, "unhealthy")
	for _, worker := range victims {
		worker.Restart()
	}
}

func (s *soak) freeze(_ string, victims []*workertest.Worker) {
	for _, worker := range victims {
		defer worker.Freeze().Open()
		s.frozen.Add(1)
	}
	s.await(victims, "unhealthy")
}

// replace adds the workers again while they drain, or once they have gone.
func (s *soak) replace(role string, victims []*workertest.Worker) {
	for _, worker := range victims {
		s.removeWorker(worker)
		s.replaced.Add(1)
	}
	if rand.IntN(2) == 0 {
		s.await(victims, "gone")
	}
	for _, worker := range victims {
		s.addWorker(worker, `"worker_type":"`+role+`"`)
	}
}

// await waits until all ranks of the workers have this status, or are "gone".
func (s *soak) await(workers []*workertest.Worker, status string) {
	var lagging []workerView
	defer func() {
		if len(lagging) > 0 {
			s.t.Logf("still %+v", lagging)
		}
	}()
	eventually(s.t, "the workers are "+status, func() bool {
		lagging = slices.DeleteFunc(s.fleet().Workers, func(view workerView) bool {
			url, _, _ := strings.Cut(view.URL, "@")
			return view.Status == status || !slices.ContainsFunc(workers, func(worker *workertest.Worker) bool { return worker.URL == url })
		})
		return len(lagging) == 0
	})
}

// awaitEarlierRequests lets a request meet one fault of each role at most. One
// that met a new fault on each of its five attempts would rightly get an error.
func (s *soak) awaitEarlierRequests() {
	sent := s.sent.Load()
	eventually(s.t, "the requests that met the fault have ended", func() bool {
		for number := range s.inFlight.Range {
			if number.(int64) <= sent {
				return false
			}
		}
		return true
	})
}

func (s *soak) request() {
	number := s.sent.Add(1)
	s.inFlight.Store(number, nil)
	defer s.inFlight.Delete(number)
	mark, stream := fmt.Sprintf("(mark %d)", number), rand.IntN(2) == 0
	model, route := "plain", streamingRoutes[rand.IntN(4)]
	if rand.IntN(3) == 0 {
		model, route = "split", pairRoutes[rand.IntN(len(pairRoutes))]
	}
	body := with(route.body(prose(200, rand.IntN(100))+mark+prose(rand.IntN(200), mark), stream), `"model":"`+model+`"`)
	headers := []string{"X-Request-Id", mark, "X-Client-Id", fmt.Sprint(rand.IntN(8))}
	if rand.IntN(4) == 0 {
		headers = append(headers, routingKeyHeader, fmt.Sprint(rand.IntN(32)))
	}
	ctx := s.t.Context()
	if rand.IntN(8) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rand.N(20*time.Millisecond))
		defer cancel()
	}
	got := s.fetch(ctx, http.MethodPost, s.url+route.path, body, headers...)

	marks := marker.FindAllString(got.body, -1)
	// Each event of /generate repeats those before it, and so does the last.
	want := soakTokens
	if stream && route.path == "/generate" {
		want += soakTokens * (soakTokens + 1) / 2
	}
	complain := func(count *atomic.Int64) {
		count.Add(1)
		s.t.Errorf("%s on %s of %s got status %d, error %v and body %q", mark, route.path, model, got.status, got.err, got.body)
		for line := range strings.Lines(s.log.String()) {
			if strings.Contains(line, mark) {
				s.t.Log(strings.TrimSpace(line))
			}
		}
	}
	switch complete := got.status == http.StatusOK && got.err == nil && len(marks) == want && !strings.Contains(got.body, `"error"`); {
	case slices.ContainsFunc(marks, func(found string) bool { return found != mark }), got.header != nil && got.header.Get("X-Request-Id") != mark:
		complain(&s.misdelivered)
	case complete && stream:
		s.streamed.Add(1)
	case complete:
		s.whole.Add(1)
	case got.err != nil && ctx.Err() != nil:
		s.cancelled.Add(1)
	case stream && len(marks) <= want && strings.Contains(got.body, "stream_cut") && strings.Count(got.body, "data: ") > 1:
		s.cut.Add(1)
	default:
		complain(&s.failed)
	}
}

// rest waits until nothing is held or open, and returns the number of goroutines.
func (s *soak) rest() (goroutines int) {
	s.await(s.workers, "healthy")
	eventually(s.t, "all loads are 0, and only the load polls' connections are left", func() bool {
		return s.load() == 0 && s.metric("queued_requests")+s.metric("in_flight_bytes") == 0 &&
			!slices.ContainsFunc(s.workers, func(worker *workertest.Worker) bool { return worker.Connections() > 1 })
	})
	s.forgetCalls()
	s.client.CloseIdleConnections()
	// Probes come and go, so it is the least of many counts.
	goroutines = runtime.NumGoroutine()
	for range 50 {
		time.Sleep(5 * time.Millisecond)
		goroutines = min(goroutines, runtime.NumGoroutine())
	}
	return goroutines
}
