package pool

import (
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/record"
	"github.com/warmpath/warmpath/internal/scheduler"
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

	Roles Roles
	// Adapter keeps the request to the workers that list it, if any does.
	Adapter string
	// NamedOnly keeps it from the workers whose model is not known.
	NamedOnly bool
	// Only, if set, is the one worker that may be chosen.
	Only *Worker
	// Tried lists the workers that may not be.
	Tried []*Worker

	// Recall, if set, interrupts the attempt on the worker in that role. It is
	// called under the pool's lock, and not after that lease's Start or Finish.
	Recall func(record.Role)
}

// Roles says which workers can serve a request.
type Roles uint8

// A pair is a prefill worker and a decode worker together.
const (
	RegularOnly Roles = iota
	RegularOrPair
	AnyOne
)

// Place matches, chooses and reserves in one step, so a burst cannot herd. It
// chooses among the available workers, or among all if none is, and returns
// nil if the request has tried every one of those.
func (p *Pool) Place(request Request) *Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	main, prefill := p.choices(now, &request)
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
			first.release(now, scheduler.Outcome{Result: scheduler.Refused})
		}
	}()
	lease = p.place(now, main, &request)
	lease.Prefill, lease.LastResort = first, lease.LastResort || first.LastResort
	return lease
}

// HasUntried reports whether Place would return a lease.
func (p *Pool) HasUntried(request Request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	main, prefill := p.choices(time.Now(), &request)
	return main.hasUntried() && (prefill == nil || prefill.hasUntried())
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
		LastResort: among.standing == down, StreamsUsage: worker.info.StreamsUsage, BootstrapPort: worker.info.BootstrapPort,
		LongestMatch: placed.LongestMatch, placed: placed, recall: request.Recall, breaks: worker.breaks,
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
	if lease.recall != nil {
		worker.waiting[lease] = struct{}{}
	}
	return lease
}

var decisions = map[policies.Reason]record.Decision{
	policies.ReasonCacheHit:  record.DecisionCacheHit,
	policies.ReasonCacheMiss: record.DecisionCacheMiss,
	policies.ReasonImbalance: record.DecisionImbalance,
}

// A standing is the best state among the workers that suit a request.
type standing uint8

const (
	absent standing = iota
	down
	available
)

// A choice is one role's workers as a request sees them.
type choice struct {
	group        *group
	request      *Request
	now          time.Time
	needsAdapter bool
	standing     standing
}

// choices returns a prefill only for a pair, which is preferred to a regular worker.
func (p *Pool) choices(now time.Time, request *Request) (main choice, prefill *choice) {
	terms := choice{request: request, now: now}
	terms.needsAdapter = request.Adapter != "" && slices.ContainsFunc(p.groups[:], func(g group) bool {
		return slices.ContainsFunc(g.workers, func(w *Worker) bool { return terms.suits(w) && w.lists(request.Adapter) })
	})
	main = terms.among(&p.groups[record.Regular])
	if request.Roles == RegularOnly || len(p.groups[record.Regular].workers) == len(p.byID) {
		return main, nil
	}
	first, second := terms.among(&p.groups[record.Prefill]), terms.among(&p.groups[record.Decode])
	if request.Roles == AnyOne {
		for _, other := range []choice{second, first} {
			if other.standing > main.standing {
				main = other
			}
		}
		return main, nil
	}
	pair := min(first.standing, second.standing)
	spent := !first.hasUntried() || !second.hasUntried()
	if pair > main.standing || pair == main.standing && pair != absent && (!spent || !main.hasUntried()) {
		return second, &first
	}
	return main, nil
}

func (c choice) among(g *group) choice {
	c.group = g
	for _, worker := range c.group.workers {
		if !c.suits(worker) {
			continue
		}
		if c.standing = down; worker.available(c.now) {
			c.standing = available
			break
		}
	}
	return c
}

func (c *choice) suits(w *Worker) bool {
	r := c.request
	return !w.draining && (r.Only == nil || w == r.Only) && (!r.NamedOnly || w.model != "") && (!c.needsAdapter || w.lists(r.Adapter))
}

func (c *choice) admits(w *Worker) bool {
	return c.suits(w) && (c.standing == down || w.available(c.now)) && !slices.Contains(c.request.Tried, w)
}

func (c *choice) hasUntried() bool { return slices.ContainsFunc(c.group.workers, c.admits) }
