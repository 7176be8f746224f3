package enginemodel

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// plainEngine is the engine model written the slow way: one decode step at a
// time, one map entry for each cached token, and no running totals.
type plainEngine struct {
	model Model
	now   time.Duration

	cache map[string]*plainToken // by the whole prefix that the token ends
	clock int

	queue, prefilling, decoding []*plainRequest
	busy                        bool
	stepEnd                     time.Duration
	mayAdmit                    bool // something changed since the last try
	events                      []string

	mixed                               bool // the step in progress decodes too
	plans, stepsSinceGuess, retractions int
	share                               float64
}

type plainToken struct {
	lastUsed int
	endsNode bool
}

type plainRequest struct {
	id        int
	text      string // the partition's letter, then one letter a token
	prompt    int
	output    int
	cached    int
	held      int
	computed  int
	generated int
	aborted   bool
	resumed   int // the output that it had when it was last retracted
}

func (r *plainRequest) toFill() int { return r.prompt + r.resumed }

func (r *plainRequest) prefix(tokens int) string { return r.text[:1+tokens] }
func (r *plainRequest) peak() int                { return r.prompt + max(r.output-1, 0) }

func (p *plainEngine) running() []*plainRequest { return slices.Concat(p.prefilling, p.decoding) }

func (p *plainEngine) children(prefix string) (keys []string) {
	for _, letter := range alphabet {
		if key := prefix + string(letter); p.cache[key] != nil {
			keys = append(keys, key)
		}
	}
	return keys
}

// lookUp returns how many of the first tokens of r are cached.
func (p *plainEngine) lookUp(r *plainRequest, tokens int) int {
	found := 0
	for found < tokens && p.cache[r.prefix(found+1)] != nil {
		found++
	}
	if found == 0 {
		return 0
	}
	p.clock++
	for key := r.prefix(found); !p.cache[key].endsNode; {
		key = p.children(key)[0]
		p.cache[key].lastUsed = p.clock
	}
	p.cache[r.prefix(found)].endsNode = true
	p.clock++
	for i := 1; i <= found; i++ {
		p.cache[r.prefix(i)].lastUsed = p.clock
	}
	return found
}

func (p *plainEngine) store(r *plainRequest) {
	for i := p.lookUp(r, r.computed) + 1; i <= r.computed; i++ {
		p.cache[r.prefix(i)] = &plainToken{endsNode: i == r.computed}
	}
	p.lookUp(r, r.computed)
	r.held = r.computed
}

func lockedBy(requests []*plainRequest) map[string]bool {
	locked := map[string]bool{}
	for _, r := range requests {
		for i := 1; i <= r.held; i++ {
			locked[r.prefix(i)] = true
		}
	}
	return locked
}

func (p *plainEngine) private() (tokens int) {
	for _, r := range p.running() {
		tokens += r.computed - r.held
	}
	return tokens
}

func (p *plainEngine) evict() {
	locked := lockedBy(p.running())
	for len(p.cache)+p.private() > p.model.PoolTokens {
		oldest := ""
		for key, token := range p.cache {
			if !locked[key] && p.children(key) == nil && (oldest == "" || token.lastUsed < p.cache[oldest].lastUsed) {
				oldest = key
			}
		}
		for {
			delete(p.cache, oldest)
			oldest = oldest[:len(oldest)-1]
			if len(oldest) == 1 || p.cache[oldest].endsNode {
				break
			}
		}
	}
}

func (p *plainEngine) submit(r *plainRequest) error {
	if r.peak() > p.model.PoolTokens {
		return ErrTooLong
	}
	if len(p.queue) >= p.model.MaxQueued {
		return ErrQueueFull
	}
	p.queue = append(p.queue, r)
	p.mayAdmit = p.mayAdmit || len(p.queue) == 1
	if !p.busy {
		p.share, p.stepsSinceGuess = 0.7, 0
		p.startStep()
	}
	return nil
}

func (p *plainEngine) abort(r *plainRequest) {
	r.aborted = true
	if i := slices.Index(p.queue, r); i >= 0 {
		p.queue = slices.Delete(p.queue, i, i+1)
		p.mayAdmit = true
	}
}

func (p *plainEngine) admit() bool {
	if !p.mayAdmit || len(p.queue) == 0 || len(p.running()) == p.model.MaxRunning {
		return false
	}
	r := p.queue[0]
	r.held = p.lookUp(r, r.toFill()-1)
	peak, guessed := len(lockedBy(append(p.running(), r))), 0
	for _, other := range append(slices.Clone(p.prefilling), r) {
		peak += other.peak() - other.held
	}
	for _, other := range p.decoding {
		peak += other.computed - other.held
		guessed += other.peak() - other.computed
	}
	if p.model.GuessOutputs {
		guessed = int(float64(guessed) * max(lastGuess, p.share-float64(p.stepsSinceGuess)*(firstGuess-lastGuess)/guessSteps))
	}
	if peak+guessed+p.mixing() > p.model.PoolTokens {
		return false
	}
	if r.resumed == 0 {
		r.cached = r.held
	}
	r.computed = r.held
	p.queue, p.prefilling = p.queue[1:], append(p.prefilling, r)
	return true
}

func (p *plainEngine) mixing() int {
	if p.model.MixedChunks {
		return len(p.decoding)
	}
	return 0
}

func (p *plainEngine) plan() {
	if !p.mayAdmit || len(p.queue) == 0 {
		return
	}
	matched := map[*plainRequest]int{}
	for i, r := range p.queue {
		if p.model.LongestMatchFirst {
			matched[r] = p.lookUp(r, r.toFill()-1)
		} else if r = p.queue[len(p.queue)-1-i]; p.model.RenewWaiting && p.plans%32 == 0 {
			p.lookUp(r, r.toFill()-1)
		}
	}
	slices.SortStableFunc(p.queue, func(a, b *plainRequest) int { return matched[b] - matched[a] })
	p.plans++
}

func (p *plainEngine) stepFits() bool {
	needed := len(lockedBy(p.running())) + p.private() + len(p.decoding)
	for _, r := range p.prefilling {
		needed += r.toFill() - r.computed
	}
	return needed <= p.model.PoolTokens
}

func (p *plainEngine) retract() {
	for len(p.decoding) > 0 && !p.stepFits() {
		victim := 0
		for i, r := range p.decoding {
			if v := p.decoding[victim]; r.generated < v.generated || r.generated == v.generated && r.prompt > v.prompt {
				victim = i
			}
		}
		r := p.decoding[victim]
		r.resumed, p.queue, p.decoding = r.generated, append(p.queue, r), slices.Delete(p.decoding, victim, victim+1)
		generated, asked := 0, 1
		for _, r := range p.decoding {
			generated, asked = generated+r.generated+20, asked+r.output
		}
		p.share, p.stepsSinceGuess, p.mayAdmit = min(1, float64(generated)/float64(asked)), 0, true
		p.retractions++
	}
}

func (p *plainEngine) startStep() {
	if p.model.MixedChunks && len(p.prefilling) > 0 {
		p.retract()
	}
	p.mayAdmit = p.mayAdmit || len(p.prefilling) == 0 && !p.stepFits()
	p.plan()
	nanos := 0.0
	for range max(1, p.model.ChunkTokens-p.mixing()) {
		last := len(p.prefilling) - 1
		if (last < 0 || p.prefilling[last].computed == p.prefilling[last].toFill()) && !p.admit() {
			break
		}
		r := p.prefilling[len(p.prefilling)-1]
		nanos += p.model.PrefillTokenNanos + p.model.PrefillContextNanos*float64(r.computed)
		r.computed++
	}
	p.evict()
	p.mayAdmit = len(p.prefilling) > 0
	p.mixed = len(p.prefilling) > 0 && p.mixing() > 0
	if len(p.prefilling) == 0 {
		p.retract()
	}
	if len(p.prefilling) == 0 || p.mixed {
		nanos = max(nanos, p.model.DecodeStepNanos)
		for _, r := range p.decoding {
			nanos += p.model.DecodeRequestNanos + p.model.DecodeContextNanos*float64(r.prompt+r.generated)
		}
	}
	if len(p.prefilling) > 0 {
		nanos = max(nanos, p.model.PrefillFloorNanos)
	}
	p.busy, p.stepEnd = len(p.running()) > 0, p.now+time.Duration(nanos)
}

func (p *plainEngine) endStep() {
	if len(p.prefilling) == 0 || p.mixed {
		p.stepsSinceGuess++
		for _, r := range p.decoding {
			r.generated++
			r.computed++
		}
		p.evict()
	}
	var unfinished, stillDecoding []*plainRequest
	for _, r := range p.prefilling {
		p.store(r)
		switch {
		case r.aborted:
		case r.computed < r.toFill():
			unfinished = append(unfinished, r)
		case r.resumed > 0:
			r.generated++
			p.decoding = append(p.decoding, r)
		default:
			r.generated = min(1, r.output)
			p.decoding = append(p.decoding, r)
			p.events = append(p.events, describe(FirstToken, p.now, r.id, r.cached))
		}
	}
	for _, r := range p.decoding {
		if !r.aborted && r.generated < r.output {
			stillDecoding = append(stillDecoding, r)
			continue
		}
		p.store(r)
		p.mayAdmit = true
		if !r.aborted {
			p.events = append(p.events, describe(Finished, p.now, r.id, r.cached))
		}
	}
	p.prefilling, p.decoding = unfinished, stillDecoding
}

func (p *plainEngine) advance(now time.Duration) []string {
	p.events = nil
	for p.busy && p.stepEnd <= now {
		p.now = p.stepEnd
		p.endStep()
		p.startStep()
	}
	p.now = now
	return p.events
}

func (p *plainEngine) load() Load {
	locked := len(lockedBy(p.running()))
	load := Load{
		Running:         len(p.running()),
		Waiting:         len(p.queue),
		UsedTokens:      locked + p.private(),
		EvictableTokens: len(p.cache) - locked,
	}
	for _, r := range p.queue {
		load.QueuedTokens += r.toFill()
	}
	return load
}

// alphabet is small so that prompts often share a prefix.
const alphabet = "abc"

func describe(kind EventKind, at time.Duration, id, cached int) string {
	return fmt.Sprintf("%s of %d at %d, %d cached", strings.Fields("first-token end")[kind], id, at, cached)
}

func tokensOf(text string) []uint32 {
	tokens := make([]uint32, len(text))
	for i := range text {
		tokens[i] = uint32(text[i])
	}
	return tokens
}
