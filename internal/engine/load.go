package engine

// A Load is a rank's own account of its work. It can be several decode steps
// old, and stands still during a prefill.
type Load struct {
	// Requests counts those that run, wait, or have yet to reach the scheduler.
	Requests int
	// RunningTokens is the part of the pool in use, and QueuedTokens what is still to be prefilled.
	RunningTokens, QueuedTokens int
	// TotalTokens is the used tokens and the whole of the waiting prompts.
	TotalTokens int
}

// A LoadReport is a worker's reply on its load route.
type LoadReport struct {
	ByRank map[int]Load
	// StartTime is as in an Info.
	StartTime string
}

// Sum returns the load of the whole server.
func (r LoadReport) Sum() (sum Load) {
	for _, load := range r.ByRank {
		sum.Requests += load.Requests
		sum.RunningTokens += load.RunningTokens
		sum.QueuedTokens += load.QueuedTokens
		sum.TotalTokens += load.TotalTokens
	}
	return sum
}

// TokenCounters is a worker's own count since it started, over all ranks and clients.
type TokenCounters struct{ Prompt, Cached uint64 }
