package scheduler

import (
	"math"
	"time"

	"github.com/warmpath/warmpath/internal/index"
)

// Mirror takes on a lease that another router has placed, as if it were placed
// here. It returns nil if the worker is not in the pool.
func (s *Scheduler) Mirror(now time.Time, id WorkerID, r Request) *Lease {
	at := s.clock.advance(now)
	w := s.worker(id)
	if w == nil {
		return nil
	}
	s.catchUp(w, at)
	s.countRunningOutput(w, at)
	query := s.query(&r)
	matches := s.index.Match(query)
	s.eligible = append(s.eligible[:0], w)
	s.ageContexts(at, r.Class)
	s.predict(at, s.eligible, &query, r.Visibility, matches.ByWorker)
	lease := &Lease{worker: w, match: matches.ByWorker[w.slot], mirrored: true}
	_, lease.Affinity = s.boundWorker(at, r.RoutingKey)
	s.reserve(at, lease, &r, query, nil)
	return lease
}

// MirrorLoad is Mirror for a lease whose placement was missed. It counts as
// load only.
func (s *Scheduler) MirrorLoad(now time.Time, id WorkerID, promptTokens, matchedTokens int, stream bool) *Lease {
	at := s.clock.advance(now)
	w := s.worker(id)
	if w == nil {
		return nil
	}
	promptTokens = min(max(0, promptTokens), maxReportedTokens)
	matchedTokens = min(max(0, matchedTokens), promptTokens)
	lease := &Lease{
		Worker: id, PromptTokens: promptTokens, MatchedTokens: matchedTokens, uncachedTokens: promptTokens - matchedTokens,
		worker: w, flushes: -1, stream: stream, mirrored: true, intakeAge: s.intakeAge,
		claim: s.index.Claim(w.slot, index.Request{}),
	}
	s.catchUp(w, at)
	w.addLease(lease, at)
	w.intake += float64(lease.uncachedTokens)
	return lease
}

// Export returns a worker's estimated cache, for another router's Import.
func (s *Scheduler) Export(id WorkerID) []byte {
	if w := s.worker(id); w != nil {
		return s.index.Export(w.slot)
	}
	return nil
}

// Import adds another router's estimate of a worker's cache to this one's.
func (s *Scheduler) Import(id WorkerID, exported []byte) error {
	if w := s.worker(id); w != nil {
		return s.index.Import(w.slot, exported)
	}
	return nil
}

// Report is a worker's own account of its load.
type Report struct {
	// Requests counts those that run and those that wait.
	Requests int
	// RunningTokens is the part of its pool that they hold.
	RunningTokens int
	// QueuedTokens is the length of the waiting prompts.
	QueuedTokens int
}

const (
	// A report counts for this long after it last changed. A busy worker's always
	// changes. Scenario: reports.txtar.
	reportSeconds = 3

	// Reports count for this long after one has shown requests that are not ours.
	// Scenario: reports_late.txtar.
	othersSeconds = 60

	// One absurd count must not overflow a sum.
	maxReportedRequests = 1 << 16
	maxReportedTokens   = 1 << 28
)

// reports is what a worker has said of its load.
type reports struct {
	last       Report
	received   bool
	validUntil float64
	// others is the part of the last report that no lease accounts for.
	others Report
	// A report may be older than its arrival. These are the most requests that
	// the leases could account for since the last report, and between the two before.
	// Scenario: reports_late.txtar.
	peakOpen, earlierPeakOpen int
}

// mostRequests is how many requests the worker may count for its leases.
func (w *worker) mostRequests() int {
	if w.batches > 0 {
		return maxReportedRequests
	}
	return w.open
}

// ReportLoad counts the load that a worker has beyond the leases here. It
// returns whether any worker has lately shown such load.
func (s *Scheduler) ReportLoad(now time.Time, id WorkerID, report Report) (others bool) {
	at := s.clock.advance(now)
	w := s.worker(id)
	if w == nil {
		return false
	}
	r := &w.reports
	if r.received && report != r.last || report.Requests == 0 && w.open == 0 {
		requests := min(max(0, report.Requests), maxReportedRequests)
		// One extra request may be a health probe. Scenario: reports.txtar.
		if requests > max(r.peakOpen, r.earlierPeakOpen)+1 {
			s.othersUntil = at + othersSeconds
		}
		unknown := max(0, requests-w.open)
		share := func(tokens int) int {
			return int(float64(min(max(0, tokens), maxReportedTokens)) * float64(unknown) / float64(max(1, requests)))
		}
		r.others, r.validUntil = Report{unknown, share(report.RunningTokens), share(report.QueuedTokens)}, at+reportSeconds
	}
	r.last, r.received = report, true
	r.peakOpen, r.earlierPeakOpen = w.mostRequests(), r.peakOpen
	return at < s.othersUntil
}

// addOthers adds other routers' reported load to s.candidates. A worker
// without a valid report gets the mean, so it is neither favoured nor starved.
func (s *Scheduler) addOthers(at float64) {
	if at >= s.othersUntil {
		return
	}
	s.addOthersPrefills(at)
	var sum Report
	valid := 0
	for _, w := range s.eligible {
		if r := &w.reports; at < r.validUntil {
			sum = Report{sum.Requests + r.others.Requests, sum.RunningTokens + r.others.RunningTokens, sum.QueuedTokens + r.others.QueuedTokens}
			valid++
		}
	}
	if valid == 0 {
		return
	}
	for i, w := range s.eligible {
		others := w.reports.others
		if at >= w.reports.validUntil {
			others = Report{sum.Requests / valid, sum.RunningTokens / valid, sum.QueuedTokens / valid}
		}
		c := &s.candidates[i]
		c.Open, c.RunningTokens, c.QueuedTokens = c.Open+others.Requests, c.RunningTokens+others.RunningTokens, c.QueuedTokens+others.QueuedTokens
	}
}

func (s *Scheduler) othersOpen(w *worker) int {
	if at := s.clock.seconds; at < s.othersUntil && at < w.reports.validUntil {
		return w.mirrored + w.reports.others.Requests
	}
	return w.mirrored
}

// addOthersPrefills takes Intake and Busy from cache events, because load reports are
// frozen during a prefill. Scenario: reports_events.txtar.
func (s *Scheduler) addOthersPrefills(at float64) {
	var total float64
	for _, w := range s.eligible {
		if !w.feed.inUse() {
			return
		}
		total += w.feed.stored.at(at)
	}
	if total < blockTokens {
		return
	}
	for i, w := range s.eligible {
		c, stored := &s.candidates[i], w.feed.stored.at(at)
		c.Intake = stored / total * float64(len(s.eligible))
		c.Busy = max(c.Busy, min(1, stored*c.SecondsPerToken/busySeconds))
	}
}

// fading is a sum that fades by a factor of e in busySeconds.
type fading struct{ sum, updatedAt float64 }

func (f *fading) at(at float64) float64 { return f.sum * math.Exp((f.updatedAt-at)/busySeconds) }

func (f *fading) add(at float64, amount int) {
	f.sum, f.updatedAt = f.at(at)+float64(amount), at
}
