package fleet_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
)

func TestARemovedWorkerStaysUntilItsLastRequestEnds(t *testing.T) {
	onFakeTime(t, func(s *site) {
		f, removed := warmWorker(s)
		first, second := f.place(request{}), f.place(request{})
		f.add(specOf(s.newWorker(workertest.Options{})))
		f.remove(removed)
		s.equal("calls on each worker", f.spread(request{}), "[0 6]")
		first.finish()
		s.equal("the statuses", f.statuses(), "[draining healthy]")
		second.finish()
		s.equal("the statuses at the end", f.statuses(), "[healthy]")
		s.equal("times that its series were dropped", f.heard.count("forget "+removed.URL), 1)

		f.reread()
		s.equal("the statuses after a reload of the same list", f.statuses(), "[healthy]")
	})
}

func TestAWorkerThatIsAddedWhileItDrainsKeepsItsLoadAndCache(t *testing.T) {
	for _, others := range []int{0, 1} {
		onFakeTime(t, func(s *site) {
			f, worker := warmWorker(s)
			id, streaming := f.view(worker).ID, f.place(request{prompt: 1})
			for range others {
				f.add(specOf(s.newWorker(workertest.Options{})))
			}
			f.settings.Placement = placement("cache_aware")
			f.reread()

			f.remove(worker)
			s.equal("its id", f.add(specOf(worker)), id)
			s.equal("its status", f.view(worker).Status, record.WorkerHealthy)
			s.equal("its load", f.view(worker).Open, 1)
			s.equal("the prompt still matches", f.serve() > 900, true)
			s.equal("the stream's interruption", streaming.interrupted.Err(), nil)
			streaming.finish()
			s.equal("its worker once the stream is over", f.place(request{}).Worker.ID, id)
		})
	}
}

func TestAWorkerThatFreezesWhileItDrainsHasItsRequestsInterrupted(t *testing.T) {
	onFakeTime(t, func(s *site) {
		f, frozen := warmWorker(s)
		waiting := f.submit(request{prompt: 1})
		f.add(specOf(s.newWorker(workertest.Options{})))
		f.remove(frozen)
		frozen.Freeze()
		s.within(time.Minute, "the request is interrupted", func() bool { return waiting.interrupted.Err() != nil })
		waiting.fail(false)
		s.equal("the statuses", f.statuses(), "[healthy]")
	})
}

func TestAWorkerThatChangesItsNumberOfRanksIsFollowed(t *testing.T) {
	onFakeTime(t, func(s *site) {
		worker := s.newWorker(workertest.Options{Ranks: 4})
		f := s.run(fleet.Options{RouteToRanks: true}, worker)
		var streams []*attempt
		for range 4 {
			streams = append(streams, f.place(request{}))
		}
		for _, step := range []struct {
			ranks           int
			statuses, calls string
		}{
			{2, "[healthy healthy draining draining]", "[3 3 0 0]"},
			{3, "[healthy healthy healthy draining]", "[2 2 2 0]"},
		} {
			worker.Change(func(options *workertest.Options) { options.Ranks = step.ranks })
			f.reread()
			s.equal("the statuses", f.statuses(), step.statuses)
			calls, load := make([]int, 4), 0
			for range 6 {
				calls[f.place(request{}).finish().Worker.Rank]++
			}
			s.equal("calls on each rank", fmt.Sprint(calls), step.calls)
			for _, rank := range f.Workers() {
				load += rank.Open
			}
			s.equal("the load", load, 4)
		}
		for _, stream := range streams {
			s.equal("a stream's interruption", stream.interrupted.Err(), nil)
			stream.finish()
		}
		s.equal("the statuses at the end", f.statuses(), "[healthy healthy healthy]")
		for i, rank := range f.Workers() {
			s.equal("a rank's URL", rank.URL, fmt.Sprint(worker.URL, "@", i))
		}
	})
}
