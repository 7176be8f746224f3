package scheduler_test

import (
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

var epoch = time.Unix(1_700_000_000, 0)

// timing is how fast a fleet's engines are, and how late their news can be.
type timing struct {
	name    string
	speedup float64
	lag     func(*rand.Rand) time.Duration
}

var (
	realistic = timing{"realistic", 1, func(*rand.Rand) time.Duration { return 0 }}

	// Mock workers: they take no time, so all that can be measured is noise.
	instant = timing{"instant", 1e4, func(r *rand.Rand) time.Duration {
		return time.Duration(r.ExpFloat64() * float64(time.Millisecond))
	}}

	timings = []timing{realistic, instant}
)

// fleet runs a scheduler against simulated engines in virtual time.
type fleet struct {
	*scheduler.Scheduler
	t       testing.TB
	rand    *rand.Rand
	timing  timing
	stream  bool
	engines []*enginemodel.Engine // by WorkerID

	now    time.Duration
	agenda []task // latest first
	done   []*call
}

type task struct {
	at time.Duration
	do func()
}

// A call is one request, and then its fate.
type call struct {
	prompt, answer []uint32
	quotes         bool
	only           []scheduler.WorkerID // if set, the eligible workers
	then           func()

	lease                       *scheduler.Lease
	cached                      int
	sent, firstToken, lastToken time.Duration
}

func newFleet(t testing.TB, options scheduler.Options, timing timing, stream bool) *fleet {
	return &fleet{Scheduler: scheduler.New(options), t: t, rand: rand.New(rand.NewPCG(options.Seed, 1)), timing: timing, stream: stream}
}

func (f *fleet) grow(workers, poolTokens int) *fleet {
	model := enginemodel.DefaultModel()
	model.PoolTokens = poolTokens
	for _, nanos := range []*float64{
		&model.PrefillTokenNanos, &model.PrefillContextNanos,
		&model.DecodeStepNanos, &model.DecodeRequestNanos, &model.DecodeContextNanos,
	} {
		*nanos /= f.timing.speedup
	}
	for range workers {
		engine, err := enginemodel.New(model)
		if err != nil {
			f.t.Fatal(err)
		}
		engine.Advance(f.now, nil)
		f.Join(epoch.Add(f.now), scheduler.WorkerID(len(f.engines)), poolTokens)
		f.engines = append(f.engines, engine)
	}
	return f
}

// text returns tokens that share no prefix with any other.
func (f *fleet) text(tokens int) []uint32 {
	text := make([]uint32, tokens)
	for i := range text {
		text[i] = f.rand.Uint32()
	}
	return text
}

func (f *fleet) after(delay time.Duration, do func()) {
	at := f.now + delay
	i := sort.Search(len(f.agenda), func(i int) bool { return f.agenda[i].at <= at })
	f.agenda = slices.Insert(f.agenda, i, task{at, do})
}

func (f *fleet) send(c *call) *call { return f.submit(f.place(c)) }

func (f *fleet) place(c *call) *call {
	request := scheduler.Request{Prompt: index.FromTokens(nil, c.prompt), Stream: f.stream, QuotesAnswer: c.quotes}
	if c.only != nil {
		request.Eligible = func(id scheduler.WorkerID) bool { return slices.Contains(c.only, id) }
	}
	c.lease, c.sent = f.Place(epoch.Add(f.now), request), f.now
	return c
}

func (f *fleet) submit(c *call) *call {
	if err := f.engines[c.lease.Worker].Submit(&enginemodel.Request{Prompt: c.prompt, Output: c.answer, Tag: c}); err != nil {
		f.t.Fatal(err)
	}
	return c
}

// run plays the fleet until nothing is left to do, and returns the calls that
// finished on the way.
func (f *fleet) run() []*call {
	f.done = nil
	for f.step() {
	}
	return f.done
}

func (f *fleet) step() bool {
	next, pending := time.Duration(0), len(f.agenda) > 0
	if pending {
		next = f.agenda[len(f.agenda)-1].at
	}
	for _, engine := range f.engines {
		if at, ok := engine.Next(); ok && (!pending || at < next) {
			next, pending = at, true
		}
	}
	f.now = max(f.now, next)
	for _, engine := range f.engines {
		for _, event := range engine.Advance(f.now, nil) {
			f.observe(event)
		}
	}
	if last := len(f.agenda) - 1; last >= 0 && f.agenda[last].at <= f.now {
		do := f.agenda[last].do
		f.agenda = f.agenda[:last]
		do()
	}
	return pending
}

func (f *fleet) observe(event enginemodel.Event) {
	c := event.Request.Tag.(*call)
	if event.Kind == enginemodel.FirstToken {
		c.cached, c.firstToken = event.Request.CachedTokens(), f.now+f.timing.lag(f.rand)
		if f.stream {
			f.after(c.firstToken-f.now, func() { f.FirstToken(epoch.Add(f.now), c.lease) })
		}
		return
	}
	c.lastToken = max(f.now, c.firstToken)
	f.after(c.lastToken-f.now, func() {
		f.Finish(epoch.Add(f.now), c.lease, scheduler.Outcome{
			OutputTokens: len(c.answer), PromptTokens: len(c.prompt), CachedTokens: c.cached, Reported: true,
		})
		f.done = append(f.done, c)
		if c.then != nil {
			c.then()
		}
	})
}

// keepInFlight sends total calls from next, width at a time.
func (f *fleet) keepInFlight(width, total int, next func() *call) []*call {
	var sendOne func()
	sendOne = func() {
		total--
		if total < 0 {
			return
		}
		c := next()
		then := c.then
		c.then = func() {
			if then != nil {
				then()
			}
			sendOne()
		}
		f.send(c)
	}
	for range width {
		sendOne()
	}
	return f.run()
}

// chats describes conversations under one system prompt.
type chats struct {
	count, turns, inFlight   int
	system, question, answer int // tokens
	reasoning                int // tokens that open an answer and are not quoted
}

// chat has the chats take turns, first come first served.
func (f *fleet) chat(c chats) []*call {
	waiting := slices.Repeat([][]uint32{f.text(c.system)}, c.count)
	return f.keepInFlight(c.inFlight, c.count*c.turns, func() *call {
		history := waiting[0]
		waiting = waiting[1:]
		turn := &call{prompt: slices.Concat(history, f.text(c.question)), answer: f.text(c.reasoning + c.answer), quotes: len(history) > c.system}
		turn.then = func() { waiting = append(waiting, slices.Concat(turn.prompt, turn.answer[c.reasoning:])) }
		return turn
	})
}

// served counts the calls that each worker took.
func (f *fleet) served(calls []*call) []int {
	counts := make([]int, len(f.engines))
	for _, c := range calls {
		counts[c.lease.Worker]++
	}
	return counts
}

func hitRate(calls []*call) float64 {
	var cached, prompt int
	for _, c := range calls {
		cached, prompt = cached+c.cached, prompt+len(c.prompt)
	}
	return float64(cached) / float64(prompt)
}

// inEveryMode runs a scenario with each timing, streamed or not, on several seeds.
func inEveryMode(t *testing.T, seeds uint64, scenario func(*testing.T, *fleet)) {
	for _, timing := range timings {
		for _, reply := range []string{"streamed", "whole"} {
			t.Run(timing.name+"/"+reply, func(t *testing.T) {
				for seed := range seeds {
					scenario(t, newFleet(t, scheduler.Options{Seed: seed}, timing, reply == "streamed"))
					if t.Failed() {
						t.Fatalf("with seed %d", seed)
					}
				}
			})
		}
	}
}
