package policies

// leastLoad takes the worker w with the least work ahead of it, in seconds:
//
//	used[w] = running[w]/capacity[w]
//	cost[w] = pace[w]*(queued[w] + meanOutput*open[w]) + 0.15*used[w]/(1-used[w])
//
// The last term climbs steeply as the pool fills, which is when the engine
// starts to put running requests back in its queue. Without the answers to come,
// a burst of cached or unread prompts would look free and go to one worker.
//
// SMG's policy of this name polls the workers. This one uses the router's own
// counts, which are current.
type leastLoad struct{ costs }

const (
	// fullPoolSeconds weighs memory against time. It is SMG's weight. Scenario: TestLeastLoad.
	fullPoolSeconds = 0.15

	// The estimate can pass the whole pool, where the cost would turn negative.
	maxPoolUse = 0.999
)

func (p *leastLoad) Pick(r *Request, candidates []Candidate) Choice {
	best := lowest{rand: r.Rand}
	p.seconds = p.seconds[:0]
	for i := range candidates {
		c := &candidates[i]
		work := float64(c.QueuedTokens) + max(1, r.MeanOutputTokens)*float64(c.Open)
		used := min(maxPoolUse, float64(c.RunningTokens)/float64(max(1, c.CapacityTokens)))
		p.seconds = append(p.seconds, c.SecondsPerToken*work+fullPoolSeconds*used/(1-used))
		best.offer(i, p.seconds[i])
	}
	return Choice{Index: best.index}
}
