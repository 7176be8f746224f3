package scheduler

import (
	"slices"

	"github.com/warmpath/warmpath/internal/observe/record"
)

// A worker that refuses at once has no load, so every policy that goes by load
// would prefer it. Its share of refusals is compared with its peers', because a
// client's bad requests raise every worker's share equally.
const (
	// A worker's share of refusals spans about this many replies.
	refusalReplies = 16

	// A worker this far above its peers gets at most an even share of requests. Two
	// refusals in a row reach it. Scenario: TestAWorkerThatRefusesPartOfItsRequestsGetsNoMoreThanItsShare.
	limitedExcess = 0.1

	// A worker this far above a peer is an outlier. Six refusals in a row reach it.
	// Scenario: outlier.txtar.
	outlierExcess = 0.3
)

// NoteReply counts a request that the worker served or refused.
func (s *Scheduler) NoteReply(id WorkerID, refused bool) {
	w := s.worker(id)
	if w == nil {
		return
	}
	w.refusals -= w.refusals / refusalReplies
	if refused {
		w.refusals += 1.0 / refusalReplies
	} else if w.refusals < 1e-6 {
		w.refusals = 0
	}
}

// Excuse discounts a worker's refusals, since a peer has refused the same request.
// Scenario: outlier.txtar.
func (s *Scheduler) Excuse(id WorkerID) {
	if w := s.worker(id); w != nil {
		w.refusals /= 2
	}
}

// OftenRefuses reports whether the worker has lately refused enough to be limited beside peers that serve.
func (s *Scheduler) OftenRefuses(id WorkerID) bool {
	w := s.worker(id)
	return w != nil && w.refusals > limitedExcess
}

// IsOutlier reports whether the worker refuses far more than the best of the peers that are eligible.
func (s *Scheduler) IsOutlier(id WorkerID, eligible func(WorkerID) bool) bool {
	w := s.worker(id)
	return w != nil && slices.ContainsFunc(s.workers, func(peer *worker) bool {
		return w.refusals-peer.refusals > outlierExcess && eligible(peer.id)
	})
}

// limitRefusingWorkers holds each worker that refuses more than its peers to an even
// share. It stays eligible if it alone has the longest match, so that a bad client
// cannot drive other clients' chats from their caches. Scenario: outlier.txtar.
func (s *Scheduler) limitRefusingWorkers() {
	var total, most float64
	for _, w := range s.eligible {
		total, most = total+w.refusals, max(most, w.refusals)
	}
	count := len(s.eligible)
	if most <= limitedExcess || count == 1 {
		return
	}
	holder := s.soleHolder()
	s.eligible = slices.DeleteFunc(s.eligible, func(w *worker) bool {
		peers := (total - w.refusals) / float64(count-1)
		// It waits one placement more than a round, since its refused request was placed twice.
		limited := w.refusals-peers > limitedExcess && s.placements-w.lastPlacement < uint64(count) && w != holder
		if limited {
			s.leftOut = append(s.leftOut, leftOut{w, record.ExcludedRefusing})
		}
		return limited
	})
}

// soleHolder returns the eligible worker with the longest match, or nil if it is not alone in that.
func (s *Scheduler) soleHolder() (holder *worker) {
	longest := 0
	for _, w := range s.eligible {
		switch tokens := s.predictions[w.slot].tokens; {
		case tokens > longest:
			holder, longest = w, tokens
		case tokens == longest:
			holder = nil
		}
	}
	return holder
}
