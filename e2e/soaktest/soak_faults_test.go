package soaktest_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// A fault gets all the workers of one role, in a random order, and returns when it has been undone.
type fault struct {
	name string
	run  func(s *soak, workers []*soakWorker)
	// cuts says that a reply which has begun may break off.
	cuts bool
}

const (
	bareMessage   = "Something is wrong."
	lengthMessage = "Input length (300 tokens) exceeds the maximum allowed length (100 tokens)."
)

var (
	bare400Fault = &fault{name: "a bare 400", run: (*soak).refuseWithBare400}
	outageFaults = []*fault{
		{name: "a kill", run: (*soak).kill, cuts: true},
		{name: "a freeze", run: (*soak).freeze, cuts: true},
		{name: "a fatal request", run: (*soak).sendFatalRequest, cuts: true},
		{name: "a pause", run: (*soak).pause},
		{name: "a removal", run: (*soak).replace},
	}
	refusalFaults = []*fault{
		refusing(http.StatusInternalServerError, engineError(http.StatusInternalServerError, "CUDA error")),
		refusing(http.StatusServiceUnavailable, engineError(http.StatusServiceUnavailable, workertest.QueueFull)),
		refusing(http.StatusBadRequest, engineError(http.StatusBadRequest, lengthMessage)),
		refusing(http.StatusTooManyRequests, proxyError(http.StatusTooManyRequests)),
		refusing(http.StatusNotFound, proxyError(http.StatusNotFound)),
		bare400Fault,
	}
)

func engineError(status int, message string) func(*workertest.Call) {
	return func(call *workertest.Call) { call.Fail(status, message) }
}

func proxyError(status int) func(*workertest.Call) {
	return func(call *workertest.Call) { call.Reply(status, `{"detail":"`+http.StatusText(status)+`"}`) }
}

// lapFaults is the least that a model has in a lap.
const lapFaults = 4

// dealFaults orders the faults so that in two laps each model has every outage, and one or the other has each refusal.
func dealFaults(first, second *soakModel) {
	refusals := shuffled(refusalFaults)
	half, rest := refusals[:len(refusals)/2], refusals[len(refusals)/2:]
	first.faults = append(shuffled(slices.Concat(outageFaults, half)), rest...)
	second.faults = append(shuffled(slices.Concat(outageFaults, rest)), half...)
}

func shuffled[T any](items []T) []T {
	items = slices.Clone(items)
	rand.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

// runFaults gives a model one fault at a time, and so lets a request meet one at
// most. One that saw two workers die could rightly be taken for the cause.
func (s *soak) runFaults(m *soakModel, until int64) {
	roles := slices.Sorted(maps.Keys(m.byRole))
	for least := m.rounds + lapFaults; (m.rounds < least || s.sent.Load() < until) && !s.T.Failed(); m.rounds++ {
		// The number of faults is odd, so each goes to the other role of a pair when it comes again.
		fault, workers := m.faults[m.rounds%len(m.faults)], shuffled(m.byRole[roles[m.rounds%len(roles)]])
		for _, w := range slices.Concat(slices.Collect(maps.Values(m.byRole))...) {
			w.ForgetCalls()
		}
		m.fault.Store(fault)
		awaitHolds := s.expectHolds(m, fault)
		fault.run(s, workers)
		s.awaitRanks(workers, "have recovered from "+fault.name, func(view rt.WorkerView) bool {
			return view.Status == "healthy" && view.Reason == "" && view.Breaker != "open"
		})
		awaitHolds()
		s.awaitEarlierRequests(m)
	}
	m.fault.Store(nil)
}

func (s *soak) awaitEarlierRequests(m *soakModel) {
	sent := s.sent.Load()
	s.until("the requests that met "+m.fault.Load().name+" have ended", func() bool {
		for _, request := range m.inFlight.Range {
			if request.(*soakRequest).number <= sent {
				return false
			}
		}
		return true
	})
}

// some leaves at least one worker alone.
func some(workers []*soakWorker) []*soakWorker { return workers[:1+rand.IntN(len(workers)-1)] }

func (s *soak) kill(workers []*soakWorker) {
	victims := some(workers)
	// Together, so that a request does not move from one to the next.
	var deaths sync.WaitGroup
	for _, w := range victims {
		deaths.Go(w.Kill)
		s.killed.Add(1)
	}
	deaths.Wait()
	s.restart(victims)
}

func (s *soak) restart(dead []*soakWorker) {
	s.await(dead, "unhealthy")
	for _, w := range dead {
		w.Restart()
	}
}

// replace adds the workers again while they drain, or once they have gone.
func (s *soak) replace(workers []*soakWorker) {
	victims := some(workers)
	for _, w := range victims {
		s.RemoveWorker(w.Worker)
		s.replaced.Add(1)
	}
	if rand.IntN(2) == 0 {
		s.await(victims, "gone")
	}
	for _, w := range victims {
		s.add(w)
	}
}

// haltInMidStream halts the workers when one is at work on a stream whose client will wait. It returns that request.
func (s *soak) haltInMidStream(workers []*soakWorker) (midStream *soakRequest, resume func()) {
	var caught atomic.Pointer[soakRequest]
	halted := make(workertest.Gate)
	defer halted.Open()
	for _, w := range workers {
		w.onWork.Store(new(func(call *workertest.Call, request *soakRequest) {
			if request.stream && !request.cancels && !request.large && caught.CompareAndSwap(nil, request) {
				call.Wait(halted)
			}
		}))
		defer w.onWork.Store(nil)
	}
	rt.Eventually(s.T, "a stream is on the "+workers[0].role+" workers", func() bool { return caught.Load() != nil })
	return caught.Load(), halt(workers)
}

// freeze lasts until the router has taken every request from the workers.
func (s *soak) freeze(workers []*soakWorker) {
	victims := some(workers)
	midStream, resume := s.haltInMidStream(victims)
	defer resume()
	s.frozen.Add(int64(len(victims)))
	s.awaitRanks(victims, "are frozen and have no load", func(view rt.WorkerView) bool { return view.Status == "unhealthy" && view.Load == 0 })
	// A stream can still move during its prefill.
	if workers[0].role == "prefill" {
		s.requireEnd(midStream, &s.streamed, "moved from a frozen worker")
	} else {
		s.requireEnd(midStream, &s.cut, "ended on a frozen worker")
	}
}

// pause lasts longer than it takes to find a worker frozen beside live peers.
func (s *soak) pause(workers []*soakWorker) {
	midStream, resume := s.haltInMidStream(workers)
	s.paused.Add(int64(len(workers)))
	time.Sleep(6 * soakProbeTimeout)
	resume()
	s.requireEnd(midStream, &s.streamed, "finished after a pause")
	s.awaitEarlierRequests(workers[0].model)
	seen := make(map[string]bool)
	for _, w := range workers {
		for _, call := range w.Calls() {
			mark := rt.Marker.FindString(call.Body)
			if seen[mark] {
				s.T.Errorf("%s was started again during a pause of the %s workers", mark, w.role)
			}
			seen[mark] = true
		}
	}
}

func (s *soak) requireEnd(request *soakRequest, want *atomic.Int64, what string) {
	s.until(request.mark+" has ended", func() bool { return request.countedIn.Load() != nil })
	if !s.T.Failed() && request.countedIn.Load() != want {
		s.T.Errorf("%s was not %s", request.mark, what)
	}
}

// sendFatalRequest leaves the dead down until its client has given up.
func (s *soak) sendFatalRequest(workers []*soakWorker) {
	request := s.newRequest(workers[0].model)
	request.kills = workers[0].role
	defer request.begin()()
	s.fatal.Add(1)
	s.fatalMarks.Store(request.mark, nil)
	// The official clients send a request three times.
	for range 3 {
		got := s.Post(request.route.Path, request.body(), request.headers...)
		if got.Status != http.StatusUnprocessableEntity || !strings.Contains(got.Body, "request_kills_workers") {
			s.complain(request, got)
		}
	}
	dead := slices.DeleteFunc(slices.Clone(workers), func(w *soakWorker) bool { return !w.crashed.Swap(false) })
	s.fatalDeaths.Add(int64(len(dead)))
	if len(dead) == 0 || len(dead) > 2 {
		s.T.Errorf("the fatal request %s killed %d %s workers, want one or two", request.mark, len(dead), request.kills)
	}
	if len(dead) > 0 {
		s.restart(dead)
	}
}

func refusing(status int, refusal func(*workertest.Call)) *fault {
	return &fault{name: fmt.Sprint("refusals with ", status), run: func(s *soak, workers []*soakWorker) {
		s.refuse(some(workers), refusal)()
	}}
}

// refuse returns when the router has reported every rank.
func (s *soak) refuse(victims []*soakWorker, refusal func(*workertest.Call)) (stop func()) {
	for _, w := range victims {
		w.refusal.Store(&refusal)
	}
	s.awaitRanks(victims, "are reported for "+victims[0].model.fault.Load().name, func(view rt.WorkerView) bool {
		return strings.Contains(view.Reason, "to requests that other workers serve")
	})
	return func() {
		for _, w := range victims {
			w.refusal.Store(nil)
		}
	}
}

// refuseWithBare400 lets clients see the first few, which look like their own
// bad requests. It lasts until a run of them has been kept from the clients.
func (s *soak) refuseWithBare400(workers []*soakWorker) {
	const passedOn, run = 6, 6
	victim, m := workers[0], workers[0].model
	// Six of a rank's 400s in a row are passed on, and each client may have a request on its way by then.
	most := int64(victim.ranks*passedOn + m.clients)
	m.bare400s.Store(0)
	defer s.refuse(workers[:1], engineError(http.StatusBadRequest, bareMessage))()
	for seen := int64(-1); seen != m.bare400s.Load() && !s.T.Failed(); {
		seen = m.bare400s.Load()
		before := victim.refused.Load()
		s.until("the worker has refused some more", func() bool { return victim.refused.Load() >= before+run })
		s.awaitEarlierRequests(m)
		if now := m.bare400s.Load(); now > most {
			s.T.Errorf("clients have seen %d bare 400s from a %s worker, want at most %d", now, victim.role, most)
		}
	}
}
