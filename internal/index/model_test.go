package index

import (
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// In these tests a prompt is spelled as a string. Its first letter is the
// partition, and each later one stands for 16 equal tokens.
const (
	letterTokens = 16
	blockLetters = BlockTokens / letterTokens
)

func spelled(text string) Prompt {
	var tokens []uint32
	for _, letter := range text[1:] {
		tokens = append(tokens, slices.Repeat([]uint32{uint32(letter)}, letterTokens)...)
	}
	return FromTokens([]byte(text[:1]), tokens)
}

// unitsOf names each whole block of a prompt by all the text up to its end, and
// then the prompt's end by the whole text and a full stop.
func unitsOf(text string) []string {
	var names []string
	for n := 1 + blockLetters; n <= len(text); n += blockLetters {
		names = append(names, text[:n])
	}
	return append(names, text+".")
}

// A unit is a block, an end or, with no name, an anonymous answer.
type unit struct {
	name           string
	parent         *unit
	tokens, answer int
	pins           int
	served         bool
	joined         bool // evicted together with its parent
	usedAt         int
}

// modelCache is one worker's cache as a flat list. It shares nothing with the
// other workers', and answers every question with a scan.
type modelCache struct {
	capacity, running int
	units             []*unit
	time              int
}

func (m *modelCache) find(name string) *unit {
	if i := slices.IndexFunc(m.units, func(u *unit) bool { return u.name == name }); i >= 0 {
		return m.units[i]
	}
	return nil
}

func (m *modelCache) claimedTokens() (sum int) {
	for _, u := range m.units {
		sum += min(1, u.pins) * u.tokens
	}
	return sum
}

func (m *modelCache) tokens() (sum int) {
	for _, u := range m.units {
		sum += u.tokens + u.answer
	}
	return sum
}

func (m *modelCache) touch(u *unit) { m.time++; u.usedAt = m.time }

func (m *modelCache) add(u *unit) *unit {
	m.touch(u)
	m.units = append(m.units, u)
	return u
}

func (m *modelCache) drop(u *unit) {
	m.units = slices.DeleteFunc(m.units, func(other *unit) bool { return other == u })
}

func (m *modelCache) evict() {
	for m.tokens()+m.running > m.capacity {
		var oldest *unit
		for _, u := range m.units {
			leaf := !slices.ContainsFunc(m.units, func(other *unit) bool { return other.parent == u })
			if leaf && u.pins == 0 && (oldest == nil || u.usedAt < oldest.usedAt) {
				oldest = u
			}
		}
		switch {
		case oldest == nil:
			return
		case oldest.answer > 0:
			oldest.answer = 0
		default:
			for ; oldest.joined; oldest = oldest.parent {
				m.drop(oldest)
			}
			m.drop(oldest)
		}
	}
}

// match returns the match, and the last block and the end that make it up.
func (m *modelCache) match(text string, quotes bool) (match Match, block, end *unit) {
	matched := 1
	for matched+blockLetters <= len(text) && m.find(text[:matched+blockLetters]) != nil {
		matched += blockLetters
		block = m.find(text[:matched])
	}
	match.PromptTokens = (matched - 1) * letterTokens
	for n := matched; n <= len(text) && n < matched+blockLetters; n++ {
		if u := m.find(text[:n] + "."); u != nil && (quotes || n == len(text)) {
			end, match = u, Match{PromptTokens: (n - 1) * letterTokens}
			if quotes {
				match.AnswerTokens = min(u.answer, (len(text)-n)*letterTokens)
			}
		}
	}
	return match, block, end
}

type modelClaim struct {
	cache  *modelCache
	path   []*unit
	quoted *unit
	age    float64
}

func (m *modelCache) claim(text string, r Request) modelClaim {
	claim := modelClaim{cache: m}
	if r.Prompt.Tokens() == 0 || r.Prompt.Tokens() > m.capacity {
		return claim
	}
	match, block, end := m.match(text, r.QuotesAnswer)
	repeat := m.find(text+".") != nil
	if end != nil && !repeat && end.pins == 0 {
		if r.AnswerRewritten {
			match.AnswerTokens = 0
		}
		claim.quoted = &unit{name: end.name, parent: block, tokens: end.tokens, answer: match.AnswerTokens, served: true}
		*end = (unit{tokens: end.answer - match.AnswerTokens, usedAt: end.usedAt})
		if end.tokens == 0 {
			m.drop(end)
		}
	}
	for _, u := range m.units {
		if u.parent == block && !repeat {
			u.joined = false
		}
	}

	var parent *unit
	for _, name := range unitsOf(text) {
		u := m.find(name)
		if u == nil {
			u = m.add(&unit{name: name, parent: parent, tokens: BlockTokens, joined: parent != block})
			if strings.HasSuffix(name, ".") {
				u.tokens = r.Prompt.Tokens() % BlockTokens
			}
		}
		u.pins++
		claim.path, parent = append(claim.path, u), u
	}
	m.evict()
	return claim
}

func (c modelClaim) release(answer int) {
	m := c.cache
	answer = min(answer, m.capacity)
	if answer > 0 && len(c.path) > 0 {
		end := c.path[len(c.path)-1]
		end.answer, answer = answer, end.answer
	}
	if answer > 0 {
		m.add(&unit{tokens: answer})
	}
	for _, u := range slices.Backward(c.path) {
		u.pins--
		u.served = true
		m.touch(u)
	}
	m.evict()
}

func (c modelClaim) withdraw() {
	m := c.cache
	if c.quoted != nil && m.find(c.quoted.name) == nil {
		m.add(c.quoted)
	}
	for _, u := range slices.Backward(c.path) {
		u.pins--
		m.touch(u)
		if u.pins == 0 && !u.served {
			m.drop(u)
		}
	}
	m.evict()
}

// machine drives an Index and the model side by side.
type machine struct {
	index  *Index
	caches map[int]*modelCache
	claims []bothClaims
	sent   []string
	age    float64
	uses   map[string][]float64 // by unit: the age of each claim that included it
}

type bothClaims struct {
	real  Claim
	model modelClaim
}

func (m *machine) drawWorker(t *rapid.T) int {
	var workers []int
	for worker := range len(m.index.caches) {
		if m.caches[worker] != nil {
			workers = append(workers, worker)
		}
	}
	if len(workers) == 0 {
		t.Skip("no workers")
	}
	return rapid.SampledFrom(workers).Draw(t, "worker")
}

// drawRequest mostly repeats, extends or cuts short an earlier prompt.
func (m *machine) drawRequest(t *rapid.T) (string, Request) {
	text := rapid.SampledFrom(m.sent).Draw(t, "base")
	if rapid.IntRange(0, 2).Draw(t, "cut") == 0 {
		text = text[:rapid.IntRange(1, len(text)).Draw(t, "keep")]
	}
	text += rapid.StringOfN(rapid.RuneFrom([]rune("ab")), 0, 14, -1).Draw(t, "more")
	text = text[:min(len(text), markedBlocks*blockLetters)]
	return text, Request{Prompt: spelled(text), QuotesAnswer: rapid.Bool().Draw(t, "quotes"), AnswerRewritten: rapid.Bool().Draw(t, "rewritten")}
}

func (m *machine) takeClaim(t *rapid.T) bothClaims {
	if len(m.claims) == 0 {
		t.Skip("no claims")
	}
	i := rapid.IntRange(0, len(m.claims)-1).Draw(t, "claim")
	claim := m.claims[i]
	m.claims = slices.Delete(m.claims, i, i+1)
	return claim
}

var capacities = rapid.SampledFrom([]int{700, 1500, 300, 100_000})

func (m *machine) add(t *rapid.T) {
	if len(m.caches) == 4 {
		t.Skip("enough workers")
	}
	want := 0
	for m.caches[want] != nil {
		want++
	}
	m.caches[want] = &modelCache{capacity: capacities.Draw(t, "capacity")}
	if got := m.index.AddWorker(m.caches[want].capacity); got != want {
		t.Fatalf("AddWorker = %d, want the lowest free number, %d", got, want)
	}
}

func (m *machine) administer(t *rapid.T) {
	worker := m.drawWorker(t)
	cache := m.caches[worker]
	switch rapid.IntRange(0, 5).Draw(t, "what") {
	case 0, 1, 2:
		cache.running = rapid.IntRange(0, 300).Draw(t, "running")
		m.index.SetRunningOutput(worker, cache.running)
	case 3:
		cache.capacity = capacities.Draw(t, "capacity")
		m.index.SetCapacity(worker, cache.capacity)
	case 4:
		m.caches[worker] = &modelCache{capacity: cache.capacity}
		m.index.Clear(worker)
	case 5:
		delete(m.caches, worker)
		m.index.RemoveWorker(worker)
	}
	cache.evict()
}

func (m *machine) claim(t *rapid.T) {
	worker := m.drawWorker(t)
	text, request := m.drawRequest(t)
	m.compareMatch(t, text, request)
	m.sent = append(m.sent, text)
	m.age += 1 / float64(fadeRequests*len(m.caches))
	claim := m.caches[worker].claim(text, request)
	claim.age = m.age
	for _, u := range claim.path {
		m.uses[u.name] = append(m.uses[u.name], m.age)
	}
	m.claims = append(m.claims, bothClaims{m.index.Claim(worker, request), claim})
}

func (m *machine) release(t *rapid.T) {
	claim, answer := m.takeClaim(t), rapid.IntRange(0, 200).Draw(t, "answer")
	claim.model.release(answer)
	m.index.Release(&claim.real, answer)
	m.index.Withdraw(&claim.real) // void by now
}

func (m *machine) withdraw(t *rapid.T) {
	claim := m.takeClaim(t)
	for _, cache := range m.caches {
		if cache == claim.model.cache {
			for _, u := range claim.model.path {
				m.uses[u.name] = slices.DeleteFunc(m.uses[u.name], func(age float64) bool { return age == claim.model.age })
			}
		}
	}
	claim.model.withdraw()
	m.index.Withdraw(&claim.real)
	m.index.Release(&claim.real, 100) // void by now
}

func (m *machine) holders(name string) (count int) {
	for _, cache := range m.caches {
		if cache.find(name) != nil {
			count++
		}
	}
	return count
}

func (m *machine) compareMatch(t *rapid.T, text string, request Request) {
	got := m.index.Match(request)
	deepest := ""
	for worker, cache := range m.caches {
		want, block, end := cache.match(text, request.QuotesAnswer)
		if got.ByWorker[worker] != want {
			t.Fatalf("match of %q on worker %d = %+v, want %+v", text, worker, got.ByWorker[worker], want)
		}
		for _, u := range []*unit{block, end} {
			// An end one letter short of a block is as long as it, with its stop.
			if u != nil && (len(u.name) > len(deepest) || len(u.name) == len(deepest) && u == block) {
				deepest = u.name
			}
		}
	}
	var holders, open int
	var uses float64
	if deepest != "" {
		holders = m.holders(deepest)
		for _, cache := range m.caches {
			if u := cache.find(deepest); u != nil {
				open += u.pins
			}
		}
		for _, age := range m.uses[deepest] {
			uses += math.Exp(age - m.age)
		}
	}
	if got.Holders != holders || got.Open != open || math.Abs(got.Uses-uses) > 1e-6 {
		t.Fatalf("%q has %d holders, %d open claims and %g uses, want %d, %d and %g", deepest, got.Holders, got.Open, got.Uses, holders, open, uses)
	}
}

func (m *machine) check(t *rapid.T) {
	for name := range m.uses {
		if m.holders(name) == 0 {
			delete(m.uses, name)
		}
	}
	for worker, cache := range m.caches {
		if got, want := m.index.Usage(worker), (Usage{cache.tokens(), cache.claimedTokens(), cache.capacity}); got != want {
			t.Fatalf("usage of worker %d = %+v, want %+v", worker, got, want)
		}
	}
	for _, text := range m.sent[max(0, len(m.sent)-4):] {
		m.compareMatch(t, text, Request{Prompt: spelled(text)})
	}
}

func TestIndexAgreesWithModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{index: New(), caches: map[int]*modelCache{}, sent: []string{"P", "Q"}, uses: map[string][]float64{}}
		m.add(t)
		actions := map[string]func(*rapid.T){
			"": m.check, "add": m.add, "administer": m.administer, "withdraw": m.withdraw,
			"claim": m.claim, "claim again": m.claim, "release": m.release, "release again": m.release,
		}
		for range 5 { // long enough for caches to fill and turn over
			t.Repeat(actions)
		}

		for worker := range m.caches {
			m.index.RemoveWorker(worker)
		}
		if tree := m.index.tree; len(tree.blocks)+len(tree.ends)+tree.root.ends != 0 || tree.root.lastChild != nil {
			t.Fatalf("with no workers, %d runs of blocks and %d ends are left", len(tree.blocks), len(tree.ends))
		}
	})
}
