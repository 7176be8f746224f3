package fleet_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// holdStreams places cold requests one by one, and opens each on its worker. It returns how many each worker got.
func holdStreams(f *testFleet, count int) []int {
	shares := make([]int, len(f.workers))
	for i := range count {
		at := f.positionOf(f.place(request{prompt: uint32(100 + i)}))
		f.openCall(f.workers[at], 0)
		shares[at]++
	}
	return shares
}

// pollsIn counts the readings of a worker's load over some time, less those that come with its metadata.
func pollsIn(period time.Duration, worker *workertest.Worker) int {
	polls := func() int { return worker.Asked("/v1/loads") - worker.Asked("/v1/models") }
	before := polls()
	synctest.Sleep(period)
	return polls() - before
}

func TestRoutersSeeEachOtherInLoadReports(t *testing.T) {
	onFakeTime(t, func(s *site) {
		const theirs = 12
		reporting := workertest.Options{ReportsLoad: true}
		busy, idle, mute := s.newWorker(reporting), s.newWorker(reporting), s.newWorker(reporting)
		mute.Override(http.NotFound, "/v1/loads")
		other, f := s.run(fleet.Options{}, busy), s.run(fleet.Options{}, busy, idle, mute)
		f.settings.Placement = placement("least_requests")
		f.reread()
		f.serve()

		holdStreams(other, theirs)
		s.within(10*time.Second, "the other router's requests show", func() bool { return f.view(busy).OthersOpen == theirs })
		s.equal("requests taken for others' elsewhere", f.view(idle).OthersOpen+f.view(mute).OthersOpen, 0)
		s.equal("the first router's own requests, taken for others'", other.view(busy).OthersOpen, 0)

		// The worker without a report is taken to have the mean, which is 6.
		synctest.Sleep(time.Second)
		if shares := holdStreams(f, 14); shares[0] > 0 || shares[2] < 3 || shares[2] > 5 {
			s.Errorf("the workers got %v, want about 0, 10 and 4", shares)
		}
	})
}

func TestEachRankHasItsOwnLoadReport(t *testing.T) {
	onFakeTime(t, func(s *site) {
		worker := s.newWorker(workertest.Options{ReportsLoad: true, Ranks: 2})
		byRank, whole := s.run(fleet.Options{RouteToRanks: true}, worker), s.run(fleet.Options{}, worker)
		byRank.serve()
		whole.serve()
		for _, rank := range []int{0, 1, 1, 1, 1} {
			s.openCall(worker, rank)
		}
		s.within(10*time.Second, "each rank shows its own, and the server their sum", func() bool {
			ranks := byRank.Workers()
			return ranks[0].OthersOpen == 1 && ranks[1].OthersOpen == 4 && whole.view(worker).OthersOpen == 5
		})
	})
}

func TestLoadIsPolledAsOftenAsTrafficGivesCause(t *testing.T) {
	onFakeTime(t, func(s *site) {
		worker := s.newWorker(workertest.Options{ReportsLoad: true})
		f := s.run(fleet.Options{}, worker)
		s.equal("readings on joining", worker.Asked("/v1/loads"), 1)
		s.equal("polls without traffic", pollsIn(time.Minute, worker), 0)
		f.serve()
		s.equal("polls in 20 s of a router that is alone", pollsIn(20*time.Second, worker), 10)

		for range 5 {
			s.openCall(worker, 0)
		}
		synctest.Sleep(10 * time.Second)
		s.equal("polls in 5 s beside another router", pollsIn(5*time.Second, worker), 20)
		synctest.Sleep(30 * time.Second)
		s.equal("polls from a minute after the last request", pollsIn(time.Minute, worker), 0)
	})
}

func TestALoadReportThatGoesBadShowsAtTheNextPoll(t *testing.T) {
	onFakeTime(t, func(s *site) {
		f, worker := warmWorker(s)
		worker.Override(workertest.Text("<html>"), "/v1/loads")
		s.within(2*time.Second, "it shows", func() bool { return f.view(worker).LoadUnreadable })
		s.equal("polls in the next 20 s", pollsIn(20*time.Second, worker), 2)
		view := f.view(worker)
		s.equal("its state", fmt.Sprint(view.Status, view.Reason, view.Breaker, view.Faults), fmt.Sprint(record.WorkerHealthy, "", record.BreakerClosed, 0))

		worker.Override(nil, "/v1/loads")
		s.within(10*time.Second, "it has cleared", func() bool { return !f.view(worker).LoadUnreadable })
	})
}
