package pool

import (
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/prefixindex"
)

// Request is one attempt to be placed.
type Request struct {
	Prompt               prefixindex.Prompt
	Stream, QuotesAnswer bool
	// Many is as in a scheduler.Request.
	Many       bool
	Visibility record.Visibility
	// IDs and Salt are for the chosen worker's SetPromptListener. IDs may be nil.
	IDs  []uint32
	Salt string
	// Explain fills in the lease's Candidates.
	Explain bool
	// RoutingKey and ClientKey are hashes, or zero.
	RoutingKey, ClientKey uint64

	Constraints
	// Interrupt ends the attempt. It is called under the pool's lock, and not
	// after the lease's Finish or Shield.
	Interrupt func(Interruption)
}

// Place matches, chooses and reserves in one step, so a burst cannot herd. It
// chooses among the available workers, or among all if none is, and returns
// nil if the request has tried every one of those, or insists on one that is taken.
func (p *Pool) Place(request Request) *Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	main, prefill := p.choices(now, &request.Constraints)
	if request.Suspicion.Insist && main.insisted < apartFromSuspects && (main.hasSeveral() || prefill != nil && prefill.hasSeveral()) {
		return nil
	}
	if prefill == nil {
		return p.place(now, main, &request)
	}
	if !main.hasUntried() || !prefill.hasUntried() {
		return nil
	}
	// Nobody sees a prefill worker's token before its reply ends.
	whole := request
	whole.Stream = false
	first := p.place(now, *prefill, &whole)
	var lease *Lease
	defer func() {
		if lease == nil { // the policy has panicked
			first.release(now, scheduler.Outcome{Result: scheduler.Refused}, false)
		}
	}()
	lease = p.place(now, main, &request)
	lease.Prefill, lease.LastResort = first, lease.LastResort || first.LastResort
	return lease
}

func (p *Pool) place(now time.Time, among choice, request *Request) *Lease {
	if among.standing == absent {
		return nil
	}
	asked := scheduler.Request{
		Prompt: request.Prompt, Stream: request.Stream, QuotesAnswer: request.QuotesAnswer, Visibility: request.Visibility, Many: request.Many,
		RoutingKey: request.RoutingKey, ClientKey: request.ClientKey,
		Eligible: func(id scheduler.WorkerID) bool { return among.admits(p.byID[id]) },
	}
	placed := among.group.scheduler.Place(now, asked)
	if placed == nil {
		return nil
	}
	worker := p.byID[placed.Worker]
	lease := &Lease{
		Worker: worker, MatchedTokens: placed.MatchedTokens, Decision: decisions[placed.Reason], Affinity: placed.Affinity,
		LastResort: among.standing != available, StreamsUsage: worker.info.StreamsUsage, BootstrapPort: worker.info.BootstrapPort,
		LongestMatch: placed.LongestMatch, Lacking: worker.info.Lacks(&request.Needs),
		placed: placed, interrupt: request.Interrupt, breaks: worker.breaks,
	}
	if request.Explain {
		lease.Candidates, lease.Eligible = among.group.scheduler.Explain()
	}
	if worker.onPrompt != nil && request.IDs != nil {
		worker.onPrompt(request.Salt, request.IDs)
	}
	if journal := p.options.Journal; journal != nil {
		journal.Placed(lease, scheduler.Request{
			Prompt: request.Prompt, Stream: request.Stream, QuotesAnswer: request.QuotesAnswer, Visibility: request.Visibility, Many: request.Many,
			RoutingKey: request.RoutingKey,
		})
	}
	worker.leases[lease], worker.prefilling[placed] = struct{}{}, pendingPrefill{now, request.Stream}
	worker.Server.open.Add(1)
	worker.Server.demands.Add(1)
	if request.Suspicion.Window != (Window{}) {
		lease.openWindow(now, request.Suspicion)
	}
	return lease
}

var decisions = map[policies.Reason]record.Decision{
	policies.ReasonCacheHit:  record.DecisionCacheHit,
	policies.ReasonCacheMiss: record.DecisionCacheMiss,
	policies.ReasonImbalance: record.DecisionImbalance,
}
