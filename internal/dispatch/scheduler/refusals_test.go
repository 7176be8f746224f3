package scheduler

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/policies"
)

// favourite takes worker 0 whenever it may.
type favourite struct{}

func (favourite) Pick(*policies.Request, []policies.Candidate) policies.Choice {
	return policies.Choice{}
}

func TestAWorkerThatRefusesPartOfItsRequestsGetsNoMoreThanItsShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const requests = 400
		workers, servesEvery := rapid.IntRange(2, 12).Draw(t, "workers"), rapid.IntRange(2, 50).Draw(t, "it serves one in")
		s, now := New(Options{Policy: favourite{}}), time.Unix(0, 0)
		for id := range WorkerID(workers) {
			s.Join(now, id, 0)
		}
		attempts := 0
		for range requests {
			for excluded, refused := WorkerID(workers), true; refused; excluded = 0 {
				lease := s.Place(now, Request{Eligible: func(id WorkerID) bool { return id != excluded }})
				if lease.Worker == 0 {
					attempts++
				}
				refused = lease.Worker == 0 && attempts%servesEvery != 0
				s.Finish(now, lease, Outcome{Result: Refused})
				s.NoteReply(lease.Worker, refused)
			}
		}
		if attempts > requests/workers+4 {
			t.Fatalf("it got %d of %d requests", attempts, requests)
		}
	})
}
