package soaktest_test

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// An answer repeats the request's marker this often.
const soakTokens = 3

// A soakWorker is a mock whose faults reach the calls that it has begun.
type soakWorker struct {
	*workertest.Worker
	model *soakModel
	role  string
	ranks int

	// refusal, if set, answers every call.
	refusal atomic.Pointer[func(*workertest.Call)]
	refused atomic.Int64
	// onWork, if set, is called before a prefill, or after each token.
	onWork atomic.Pointer[func(*workertest.Call, *soakRequest)]
	// thaw is the gate of the latest halt.
	thaw atomic.Pointer[workertest.Gate]
	// crashed is set when a fatal request has killed it.
	crashed atomic.Bool
}

func (s *soak) startWorkers(m *soakModel, role string, count, ranks int, link *workertest.Link) (workers []*soakWorker) {
	for _, mock := range rt.NewWorkers(s.T, count, workertest.Options{Model: m.name, Ranks: ranks, CapacityTokens: soakPoolTokens}) {
		w := &soakWorker{Worker: mock, model: m, role: role, ranks: ranks}
		w.Script(func(call *workertest.Call) { w.serve(call, link) })
		s.Workers, workers = append(s.Workers, mock), append(workers, w)
		s.add(w)
	}
	s.await(workers, "healthy")
	return workers
}

func (s *soak) add(w *soakWorker) { s.AddWorker(w.Worker, `"worker_type":"`+w.role+`"`) }

func (w *soakWorker) serve(call *workertest.Call, link *workertest.Link) {
	found, _ := w.model.inFlight.Load(rt.Marker.FindString(call.Body))
	request, ok := found.(*soakRequest)
	answer := func(call *workertest.Call) { w.answer(call, request) }
	switch refusal := w.refusal.Load(); {
	case !ok:
		call.Hang() // its client has cancelled it
	case refusal != nil:
		w.refused.Add(1)
		(*refusal)(call)
	case request.kills == w.role:
		w.crashed.Store(true)
		go w.Kill() // which waits for this call
		call.Hang()
	case w.role == "prefill":
		w.work(call, request)
		link.Prefill(call)
	case w.role == "decode":
		link.Decode(answer)(call)
	default:
		answer(call)
	}
}

func (w *soakWorker) answer(call *workertest.Call, request *soakRequest) {
	mark := rt.Marker.FindString(call.Body)
	for range soakTokens {
		time.Sleep(rand.N(2 * time.Millisecond))
		call.Say(mark)
		w.work(call, request)
	}
	if !request.large {
		call.End()
		return
	}
	// Say would copy all that it has said for each part.
	part := strings.Repeat(filler, 32<<10)
	parts := largeReplyBytes / len(part)
	if !call.Stream {
		call.Reply(http.StatusOK, `{"choices":[{"index":0,"text":"`+strings.Repeat(mark, soakTokens)+strings.Repeat(part, parts)+`"}]}`)
		return
	}
	for range parts {
		call.Send(`data: {"choices":[{"index":0,"text":"` + part + `"}]}` + "\n\n")
	}
	call.End()
}

// work is where a call stops while its worker is halted.
func (w *soakWorker) work(call *workertest.Call, request *soakRequest) {
	if hook := w.onWork.Load(); hook != nil {
		(*hook)(call, request)
	}
	if thaw := w.thaw.Load(); thaw != nil {
		call.Wait(*thaw)
	}
}

// halt stops the workers' output and their answers to probes.
func halt(workers []*soakWorker) (resume func()) {
	var gates []workertest.Gate
	for _, w := range workers {
		gate := w.Freeze()
		w.thaw.Store(&gate)
		gates = append(gates, gate)
	}
	return func() {
		for _, gate := range gates {
			gate.Open()
		}
	}
}

// await waits until all ranks of the workers have this status, or are "gone".
func (s *soak) await(workers []*soakWorker, status string) {
	s.awaitRanks(workers, "are "+status, func(view rt.WorkerView) bool { return view.Status == status })
}

func (s *soak) awaitRanks(workers []*soakWorker, what string, holds func(rt.WorkerView) bool) {
	var lagging []rt.WorkerView
	defer func() {
		if len(lagging) > 0 {
			s.T.Logf("still %+v", lagging)
		}
	}()
	s.until("the "+workers[0].role+" workers "+what, func() bool {
		lagging = slices.DeleteFunc(s.Fleet().Workers, func(view rt.WorkerView) bool {
			url, _, _ := strings.Cut(view.URL, "@")
			return !slices.ContainsFunc(workers, func(w *soakWorker) bool { return w.URL == url }) || holds(view)
		})
		return len(lagging) == 0
	})
}
