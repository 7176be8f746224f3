package experiment

import "math"

// A series is one measure's values in the pairs that have it.
type series []struct{ control, candidate float64 }

func (s *series) add(control, candidate *float64) {
	if control != nil && candidate != nil {
		*s = append(*s, struct{ control, candidate float64 }{*control, *candidate})
	}
}

func (s series) differences() []float64 {
	differences := make([]float64, len(s))
	for i, pair := range s {
		differences[i] = pair.candidate - pair.control
	}
	return differences
}

func (s series) compare(seed uint64) *Difference {
	if len(s) == 0 {
		return nil
	}
	d := new(Difference)
	for _, pair := range s {
		d.Control, d.Candidate = d.Control+pair.control, d.Candidate+pair.candidate
	}
	d.Control, d.Candidate = d.Control/float64(len(s)), d.Candidate/float64(len(s))
	d.Difference = d.Candidate - d.Control
	if low, high, ok := interval(s.differences(), seed); ok {
		d.Low, d.High = &low, &high
	}
	return d
}

// paired has the pairs that are over, and had requests in both arms.
type paired struct {
	requests                                         int64
	within, latency, logLatency, hitRate, throughput series
	// logLatencyOrZero has a difference for each of within's. On a log scale the
	// busiest pair does not drown the others.
	logLatencyOrZero []float64
	// logQuickest is of the 10th percentile.
	logQuickest series
}

func (s *snapshot) pair(tallies []tally, pairs int, latencyOf string) *paired {
	p, periods := new(paired), s.describe(tallies, latencyOf)
	throughput := func(slot int) *float64 {
		t := &tallies[slot]
		workers := max(1, float64(t.Workers)/float64(t.Requests))
		return new(float64(t.answered()) / s.Settings.measuredSecs() / workers)
	}
	quickest := func(slot int) *float64 {
		return new(math.Log(tallies[slot].waitsOf(latencyOf == "first_token").quantile(0.1, *periods[slot].P95LatencySecs)))
	}
	for pair := range pairs {
		i := 2 * pair
		if periods[i].Arm != Control {
			i++
		}
		control, candidate := &periods[i], &periods[i^1]
		if control.Requests == 0 || candidate.Requests == 0 {
			continue
		}
		p.requests += control.Requests + candidate.Requests
		p.within.add(control.WithinLimit, candidate.WithinLimit)
		p.hitRate.add(control.HitRate, candidate.HitRate)
		p.throughput.add(throughput(i), throughput(i^1))
		change := 0.0
		if a, b := control.P95LatencySecs, candidate.P95LatencySecs; a != nil && b != nil {
			p.latency.add(a, b)
			p.logLatency.add(new(math.Log(*a)), new(math.Log(*b)))
			p.logQuickest.add(quickest(i), quickest(i^1))
			change = math.Log(*b) - math.Log(*a)
		}
		p.logLatencyOrZero = append(p.logLatencyOrZero, change)
	}
	return p
}

func (p *paired) differences(seed uint64) Differences {
	change := p.logLatency.compare(seed)
	if change != nil {
		change.Control, change.Candidate = math.Exp(change.Control), math.Exp(change.Candidate)
		for _, logRatio := range []*float64{&change.Difference, change.Low, change.High} {
			if logRatio != nil {
				*logRatio = math.Expm1(*logRatio)
			}
		}
	}
	return Differences{
		WithinLimit: p.within.compare(seed), P95LatencySecs: p.latency.compare(seed), P95LatencyChange: change,
		HitRate: p.hitRate.compare(seed), Throughput: p.throughput.compare(seed),
	}
}
