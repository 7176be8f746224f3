package dispatch

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// A run is a fleet together with what its callers have been told, which it checks after each event.
type run struct {
	*testFleet
	t       *rapid.T
	callers []*caller
	// leases are those that have begun and not ended, by the notices.
	leases     map[*Lease]bool
	draining   map[*Worker]bool
	holding    Holding
	lastCrash  time.Time
	transcript []string
}

type caller struct {
	*Request
	id int
	// told is the latest decision that it has had, at toldAt. Its Lease is nil once that is finished.
	told   Decision
	toldAt time.Time
	closed bool
}

// An event uses n to choose its request or worker, and whatever else it varies.
type event struct {
	Name string
	N    int
}

var effects = map[string]func(r *run, n int){
	"arrive": (*run).arrive,
	"next turn": func(r *run, n int) {
		if c := r.pick(n, func(c *caller) bool { return c.closed }); c != nil {
			r.submit(n, r.nextTurn(c.Request, 128))
		}
	},
	"settle": (*run).settle,
	"first token": func(r *run, n int) {
		if c := r.pick(n, isRunning); c != nil {
			r.FirstToken(r.now, c.told.Lease)
		}
	},
	"answer": func(r *run, n int) { r.end(r.pick(n, isRunning), served) },
	"leave":  func(r *run, n int) { r.end(r.pick(n, func(c *caller) bool { return !c.closed }), abandoned) },
	"fail": func(r *run, n int) {
		if c := r.pick(n, isRunning); c != nil {
			r.retry(c, []Outcome{turnedAway, failed, reset, undelivered}[n%4])
		}
	},
	"crash": (*run).crashWorker,
	"restart": func(r *run, n int) {
		r.changeState(n%len(r.workers), func(s *engine.State) { s.Up, s.Unreachable, s.Incarnation = true, false, s.Incarnation+1 })
	},
	"drain or take back": func(r *run, n int) {
		w := r.workers[n%len(r.workers)]
		r.draining[w] = !r.draining[w]
		if r.draining[w] {
			r.Assign(r.now, w.Server, nil)
		} else {
			r.Assign(r.now, w.Server, []Identity{w.Identity})
		}
	},
	"wait": func(r *run, n int) {
		r.wait([]time.Duration{time.Millisecond, 100 * time.Millisecond, 300 * time.Millisecond, 4 * time.Second}[n%4])
	},
}

func isRunning(c *caller) bool { return c.told.Lease != nil }

func (r *run) pick(n int, fits func(*caller) bool) *caller {
	fitting := slices.DeleteFunc(slices.Clone(r.callers), func(c *caller) bool { return !fits(c) })
	if len(fitting) == 0 {
		return nil
	}
	return fitting[n%len(fitting)]
}

func (r *run) arrive(n int) { r.submit(n, r.request(n%5*400)) }

func (r *run) submit(n int, request *Request) {
	c := &caller{Request: request, id: len(r.callers)}
	if n%13 == 0 {
		c.SendBy = r.now.Add(150 * time.Millisecond)
	}
	// Some are copies of one another.
	c.Owner, c.FairnessKey, c.Exempt, c.Fingerprint = c, uint64(n%3), n%11 == 10, uint64(n%7)
	if n%17 < len(record.ClassNames)*2 {
		c.Class = record.ClassBulk + record.Class(n%17/2)
	}
	r.callers = append(r.callers, c)
	r.tell(c, r.Submit(r.now, c.Request))
}

func (r *run) tell(c *caller, decision Decision) {
	c.told, c.toldAt = decision, r.now
	r.transcript = append(r.transcript, fmt.Sprint(r.now.Sub(epoch), " ", c.id, " ", describe(decision), " ", decision.Waited, decision.RetryAfter))
}

func (r *run) finish(c *caller, outcome Outcome) {
	for lease := c.told.Lease; lease != nil; lease = lease.Prefill {
		r.Finish(r.now, lease, outcome)
	}
	c.told.Lease = nil
}

func (r *run) retry(c *caller, outcome Outcome) {
	c.Tried = []*Worker{c.told.Lease.Worker}
	r.finish(c, outcome)
	r.tell(c, r.Submit(r.now, c.Request))
}

// end does nothing to a nil caller.
func (r *run) end(c *caller, outcome Outcome) {
	if c == nil {
		return
	}
	if c.told.Status.Waits() {
		r.tell(c, r.Cancel(r.now, c.Request))
	}
	r.finish(c, outcome)
	if outcome.Verdict == record.VerdictSuccess {
		r.NoteHarmless(c.Request)
	}
	c.closed = true
	if c.told.Admitted {
		r.Close(r.now, c.Request, 10)
	}
}

func (r *run) crashWorker(n int) {
	victim := r.pick(n, isRunning)
	if victim == nil {
		return
	}
	w := victim.told.Lease.Worker
	r.lastCrash = r.now
	for _, c := range r.callers {
		if lease := c.told.Lease.Leg(w); lease != nil {
			r.finish(c, reset)
			r.NoteCrash(r.now, lease, !lease.hasToken)
			r.tell(c, r.Submit(r.now, c.Request))
		}
	}
}

func (r *run) wait(span time.Duration) {
	for end := r.now.Add(span); r.tickBy(end); {
		r.check()
	}
}

// settle gives every held request time to be offered again. None may then be held for memory that an idle worker has had all along.
func (r *run) settle(int) {
	room := func(w *Worker) int {
		if load := w.scheduler.Load(w.id); load.Open == 0 && w.isAvailable(r.now) && w.Role == record.Regular {
			return load.CapacityTokens*3/4 - load.ReservedTokens - 256
		}
		return 0
	}
	if r.options.Limits.Enabled() || slices.ContainsFunc(r.workers, func(w *Worker) bool { return w.Role != record.Regular }) {
		return
	}
	rooms := make([]int, len(r.workers))
	for i := range rooms {
		rooms[i] = math.MaxInt
	}
	for range r.queue.held/sweptPerReview + 2 {
		for i, w := range r.workers {
			rooms[i] = min(rooms[i], room(w))
		}
		r.wait(holdInterval)
	}
	for _, c := range r.callers {
		if c.told.Status == Held && c.entry.reason == record.HeldForMemory && c.Class != record.ClassBulk && c.Prompt.Tokens() <= slices.Max(rooms) {
			r.t.Fatalf("request %d of %d tokens is held, and idle workers have room for %v", c.id, c.Prompt.Tokens(), rooms)
		}
	}
}

func (r *run) takeNotices() {
	for _, notice := range r.TakeNotices(nil) {
		switch n := notice.(type) {
		case Decided:
			c := n.Request.Owner.(*caller)
			if !c.told.Status.Waits() {
				r.t.Fatalf("request %d was decided twice", c.id)
			}
			r.tell(c, r.Decision(c.Request))
		case LeaseBegan:
			if r.draining[n.Lease.Worker] {
				r.t.Fatalf("%s drains, and got a request", n.Lease.Worker.URL)
			}
			r.leases[n.Lease] = true
		case LeaseEnded:
			if !r.leases[n.Lease] {
				r.t.Fatal("a lease ended twice")
			}
			delete(r.leases, n.Lease)
		}
	}
}

func (r *run) check() {
	r.takeNotices()
	limits := r.options.Limits
	var leases, held, queued, admitted int
	for _, c := range r.callers {
		got := r.Decision(c.Request).Status
		if got != c.told.Status {
			r.t.Fatalf("request %d has the status %d, and was last told %d", c.id, got, c.told.Status)
		}
		for lease := c.told.Lease; lease != nil; lease = lease.Prefill {
			leases++
		}
		if c.told.Admitted && !c.closed {
			admitted++
		}
		waited := r.now.Sub(c.toldAt)
		switch c.told.Status {
		case Queued:
			queued++
			if waited >= limits.QueueTimeout {
				r.t.Fatalf("request %d has been queued for %v", c.id, waited)
			}
		case Held:
			held++
			late := waited > r.holding.MaxHold || !c.SendBy.IsZero() && r.now.After(c.SendBy)
			if c.Class == record.ClassBulk {
				late = !limits.Enabled() && waited > r.holding.MaxHold+time.Duration(len(r.callers))*(forcedBulkInterval+holdInterval)
			}
			if late || r.Decision(c.Request).Admitted {
				r.t.Fatalf("request %d has been held for %v, or holds a place under the cap", c.id, waited)
			}
		case Quarantined:
			if waited > laterQuarantine+reviewInterval && r.now.Sub(r.lastCrash) > crashSettleTime+reviewInterval {
				r.t.Fatalf("request %d has been quarantined for %v", c.id, waited)
			}
		}
	}
	open := 0
	for _, w := range r.workers {
		open += w.scheduler.Load(w.id).Open
	}
	counts := r.Held()
	if held != counts[record.HeldForMemory]+counts[record.HeldForAnswers]+counts[record.HeldForPrefills]+counts[record.HeldForClass] {
		r.t.Fatalf("%d requests are held, and the counts are %v", held, counts)
	}
	if leases != len(r.leases) || leases != open {
		r.t.Fatalf("callers hold %d leases, the notices tell of %d, and the load is %d", leases, len(r.leases), open)
	}
	// A request whose hold is up waits for the cap even in a full queue.
	if queued != r.QueueLength() || queued > limits.QueueSize && (r.holding.MaxHold == 0 || limits.QueueSize == 0) || limits.MaxOpen > 0 && admitted > limits.MaxOpen {
		r.t.Fatalf("%d admitted and %d queued, with a queue of %d, under %+v", admitted, queued, r.QueueLength(), limits)
	}
}

// windDown lets every wait run out while nothing ends, then ends every request.
func (r *run) windDown() {
	r.wait(2*r.options.Limits.QueueTimeout + r.holding.MaxHold + laterQuarantine + time.Second)
	r.check()
	for _, c := range r.callers {
		r.end(c, abandoned)
		r.check()
	}
	if _, due := r.NextTick(); due || r.queue.open != 0 || len(r.queue.clients)+r.queue.held+len(r.queue.siblings) != 0 || r.Waiting() != (record.ByClass[int]{}) {
		r.t.Fatalf("at the end a tick is due (%v), or the queue has %d open and %d clients", due, r.queue.open, len(r.queue.clients))
	}
	for _, w := range r.workers {
		if load := w.scheduler.Load(w.id); load.Open != 0 || load.QueuedTokens != 0 || w.Server.open != 0 || len(w.leases) != 0 {
			r.t.Fatalf("at the end %s has %+v, %d leases, and %d on its server", w.URL, load, len(w.leases), w.Server.open)
		}
		if removed := r.RemoveDrained(w.Server); (len(removed) == 1) != r.draining[w] {
			r.t.Fatalf("%s: draining %v, and %d removed", w.URL, r.draining[w], len(removed))
		}
	}
}

func TestEveryRequestIsDecidedOnceInTimeAndRepeatably(t *testing.T) {
	// Arrivals come more often, so that a queue builds up.
	names := append(slices.Sorted(maps.Keys(effects)), "arrive", "arrive")
	anEvent := rapid.Custom(func(t *rapid.T) event {
		return event{rapid.SampledFrom(names).Draw(t, "name"), rapid.IntRange(0, 1000).Draw(t, "n")}
	})
	rapid.Check(t, func(t *rapid.T) {
		options := Options{Seed: rapid.Uint64().Draw(t, "seed"), Limits: Limits{
			MaxOpen:           rapid.SampledFrom([]int{3, 0, 1, 8}).Draw(t, "cap"),
			RequestsPerSecond: rapid.SampledFrom([]float64{0, 2}).Draw(t, "rate"),
			QueueSize:         rapid.SampledFrom([]int{4, 1, 0}).Draw(t, "queue"),
			QueueTimeout:      rapid.SampledFrom([]time.Duration{time.Second, time.Minute}).Draw(t, "timeout"),
		}}
		roles := rapid.SampledFrom([][]record.Role{
			regular(3), regular(1), {record.Prefill, record.Prefill, record.Decode, record.Decode}, {record.Regular, record.Prefill, record.Decode},
		}).Draw(t, "roles")
		policy := rapid.SampledFrom(policies.Names()).Draw(t, "policy")
		holding := Holding{
			MaxHold:    rapid.SampledFrom([]time.Duration{5 * time.Second, 0, 200 * time.Millisecond}).Draw(t, "hold"),
			SLO:        rapid.SampledFrom([]SLO{{}, {FirstToken: 200 * time.Millisecond, PerToken: 14 * time.Millisecond}}).Draw(t, "limits"),
			RefuseLate: rapid.IntRange(0, 3).Draw(t, "refusing") == 3,
		}
		story := rapid.SliceOfN(anEvent, 40, 100).Draw(t, "events")

		play := func() []string {
			r := &run{testFleet: newFleet(options, roles...), t: t, leases: map[*Lease]bool{}, draining: map[*Worker]bool{}, holding: holding}
			r.setPools(2560)
			r.SetPlacement(r.model, &Placement{Holding: holding, NewPolicy: func(record.Role) policies.Policy {
				made, _ := policies.New(policy, policies.Options{})
				return made
			}})
			for _, e := range story {
				effects[e.Name](r, e.N)
				r.check()
			}
			r.windDown()
			return r.transcript
		}
		if once, again := play(), play(); !slices.Equal(once, again) {
			t.Fatalf("the same events gave\n%q\nand then\n%q", once, again)
		}
	})
}
