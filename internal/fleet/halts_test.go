package fleet_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/fleet/discovery"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A trainedFleet is one router's. As a bus.Bus it reaches the others on its wire, in order, unless either is cut off.
type trainedFleet struct {
	*testFleet
	trainer *fleet.Trainer
	wire    *sync.Map
	inbox   chan [2]string
	cut     atomic.Bool
	handle  func(string, []byte)
}

func (s *site) train(wire *sync.Map, options fleet.Options, workers ...*workertest.Worker) *trainedFleet {
	f := &trainedFleet{testFleet: s.run(options, workers...), wire: wire, inbox: make(chan [2]string, 1000)}
	f.trainer = fleet.NewTrainer(f.Fleet, time.Hour)
	f.trainer.Share(f)
	wire.Store(f, nil)
	go f.trainer.Run(s.Context())
	go func() {
		for {
			select {
			case message := <-f.inbox:
				f.handle(message[0], []byte(message[1]))
			case <-s.Context().Done():
				return
			}
		}
	}()
	return f
}

func (f *trainedFleet) Listen(_ string, handle func(string, []byte)) { f.handle = handle }

func (f *trainedFleet) Broadcast(_ string, payload []byte) {
	for key := range f.wire.Range {
		if other := key.(*trainedFleet); other != f && !f.cut.Load() && !other.cut.Load() {
			other.inbox <- [2]string{fmt.Sprintf("%p", f), string(payload)}
		}
	}
}

func (f *trainedFleet) command(route string, members ...fleet.Member) {
	if members == nil {
		members = f.trainer.Members()
	}
	_, err := f.trainer.Command(f.Context(), members, engine.Command{Route: route})
	f.equal("Command's error", err, nil)
	synctest.Wait()
}

// hang reads the body first, or the server would not notice that the caller has left.
func hang(writer http.ResponseWriter, request *http.Request) {
	_, _ = io.Copy(io.Discard, request.Body)
	workertest.Silence(writer, request)
}

// newTrainee never shows that a pause has ended.
func (s *site) newTrainee() *workertest.Worker {
	worker := s.newWorker(workertest.Options{})
	worker.Override(workertest.Text("{}"), "/pause_generation", "/continue_generation")
	worker.Override(workertest.Status(http.StatusServiceUnavailable), "/ready")
	worker.Override(hang, "/update_weights_from_disk")
	return worker
}

func TestRoutersAgreeOnAPause(t *testing.T) {
	onFakeTime(t, func(s *site) {
		worker, wire := s.newTrainee(), new(sync.Map)
		a, b := s.train(wire, fleet.Options{}, worker), s.train(wire, fleet.Options{}, worker)
		a.command("pause_generation")
		s.equal("paused on the other router", b.view(worker).Paused, true)

		synctest.Sleep(2 * time.Minute)
		late := s.train(wire, fleet.Options{}, worker)
		s.within(2*time.Second, "a new router hears of it", func() bool { return late.view(worker).Paused })

		late.cut.Store(true)
		b.command("continue_generation")
		s.equal("paused on the first router", a.view(worker).Paused, false)
		synctest.Sleep(2 * time.Minute)
		late.cut.Store(false)
		s.within(3*time.Second, "one that was cut off hears of its end", func() bool {
			s.equal("the old pause came back", a.view(worker).Paused || b.view(worker).Paused, false)
			return !late.view(worker).Paused
		})
	})
}

func TestARouterThatDiesInACommandHaltsNoWorkerForLong(t *testing.T) {
	onFakeTime(t, func(s *site) {
		worker, wire := s.newTrainee(), new(sync.Map)
		a, b := s.train(wire, fleet.Options{}, worker), s.train(wire, fleet.Options{}, worker)
		gone, leave := context.WithCancel(s.Context())
		leave()
		refused, update := 0, engine.Command{Route: "update_weights_from_disk", Body: make([]byte, 8<<20)}
		for range 33 {
			if _, err := a.trainer.Command(gone, a.trainer.Members(), update); strings.Contains(err.Error(), "too many") {
				refused++
			}
		}
		s.equal("commands beyond the budget", refused, 2)
		synctest.Sleep(time.Minute)
		s.equal("paused during another router's update", b.view(worker).Paused, true)
		a.cut.Store(true)
		s.within(7*time.Second, "it serves again", func() bool { return !b.view(worker).Paused })
	})
}

type podSource chan []discovery.Worker

func (pods podSource) Run(ctx context.Context, update func([]discovery.Worker)) {
	for {
		select {
		case found := <-pods:
			update(found)
		case <-ctx.Done():
			return
		}
	}
}

func TestAPodThatAPauseMakesUnreadyStays(t *testing.T) {
	for name, test := range map[string]struct {
		then func(*trainedFleet, *workertest.Worker)
		stay time.Duration
	}{
		"until it has had time to become ready": {func(f *trainedFleet, _ *workertest.Worker) { f.command("continue_generation") }, 25 * time.Second},
		"unless it dies":                        {func(_ *trainedFleet, w *workertest.Worker) { w.Kill() }, 0},
		"unless it is removed":                  {func(f *trainedFleet, w *workertest.Worker) { f.remove(w) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, func(s *site) {
				worker, pods := s.newTrainee(), make(podSource)
				f := s.train(new(sync.Map), fleet.Options{Sources: map[record.Source]discovery.Source{record.SourceKubernetes: pods}})
				pods <- []discovery.Worker{{URL: worker.URL}}
				synctest.Sleep(time.Second)
				f.command("pause_generation")
				pods <- nil
				synctest.Sleep(2 * time.Minute)
				s.equal("statuses", f.statuses(), "[healthy]")
				test.then(f, worker)
				if test.stay > 0 {
					synctest.Sleep(test.stay)
					s.equal("it can serve", f.statuses() == "[healthy]" && !f.view(worker).Paused, true)
				}
				s.within(time.Minute, "it has gone", func() bool { return f.statuses() == "[]" })
			})
		})
	}
}
