package cachefeed

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// idsOf spells a prompt with 64 tokens for each letter.
func idsOf(letters string) (ids []uint32) {
	for _, letter := range letters {
		for i := range uint32(64) {
			ids = append(ids, uint32(letter)<<8+i)
		}
	}
	return ids
}

// storing stores what follows the bar, in pages of one token.
func storing(encoded string) Event {
	before, after, _ := strings.Cut(encoded, "|")
	return storingFrom(idsOf(before+after), 64*len(before), 1)
}

func storingFrom(ids []uint32, from, pageTokens int) Event {
	hashes := PageHashes("", ids, pageTokens)
	event := Event{Kind: Stored, Hashes: hashes[from/pageTokens:], Tokens: ids[from:], PageTokens: pageTokens}
	if from > 0 {
		event.Parent, event.HasParent = hashes[from/pageTokens-1], true
	}
	return event
}

func removing(encoded string) Event { return Event{Kind: Removed, Hashes: storing(encoded).Hashes} }

func (r *tableRig) sends(letters string) { r.prompts.Add(r.now, "", idsOf(letters)) }

// holds checks that the blocks told of are exactly those at the ends of these prompts.
func (r *tableRig) holds(t *testing.T, prompts ...string) {
	t.Helper()
	for _, letters := range prompts {
		if r.told[indexKey("", idsOf(letters))] == 0 {
			t.Errorf("%s is not held", letters)
		}
	}
	if len(r.told) != len(prompts) {
		t.Errorf("%d blocks are held, want %q", len(r.told), prompts)
	}
}

func TestANamedAdapterGivesTheBaseModelNothing(t *testing.T) {
	r, adapters := newTableRig(MaxTableBytes), storing("|ab")
	adapters.Adapter = "sql"
	ScopeToAdapter(adapters.Hashes, "id")
	r.hear(adapters, storing("|a"))
	r.holds(t, "a")
	r.hear(Event{Kind: Removed, Hashes: adapters.Hashes})
	r.holds(t, "a")
}

func TestABlockUnderTwoHashesStaysUntilBothAreRemoved(t *testing.T) {
	r, keyed := newTableRig(MaxTableBytes), storing("|a")
	ScopeToAdapter(keyed.Hashes, "an extra key")
	r.hear(keyed, storing("|a"), Event{Kind: Removed, Hashes: keyed.Hashes})
	r.holds(t, "a")
	r.hear(removing("|a"))
	r.holds(t)
}

func TestStorageBeyondTheHostIsNoHit(t *testing.T) {
	r, stored, removed := newTableRig(MaxTableBytes), storing("|b"), removing("|a")
	stored.Medium, removed.Medium = Elsewhere, Elsewhere
	r.hear(storing("|a"), stored, removed)
	r.holds(t, "a")
}

func TestAStoreOnTheHostNeedsNoTokensIfThePagesAreKnown(t *testing.T) {
	r := newTableRig(MaxTableBytes)
	r.hear(storing("|a"), Event{Kind: Stored, Medium: Host, Hashes: storing("|ab").Hashes}, removing("|a"))
	r.holds(t, "a")
	r.hear(Event{Kind: Removed, Medium: Host, Hashes: storing("|a").Hashes})
	r.holds(t)
}

func TestOneGroupOfLayersIsFollowed(t *testing.T) {
	r, stored, removed := newTableRig(MaxTableBytes), storing("|ab"), removing("|a")
	stored.Group, removed.Group = 1, 1
	r.hear(storing("|a"), stored, removed)
	r.holds(t, "a")
}

func TestAClearTakesEffectInTheMidstOfItsBatch(t *testing.T) {
	r := newTableRig(MaxTableBytes)
	r.hear(storing("|a"), storing("s|x"))
	r.hear(storing("|b"), Event{Kind: Cleared}, storing("|s"))
	r.holds(t, "s")
}

func TestAdoptedAncestorsAreSeenToGo(t *testing.T) {
	r := newTableRig(MaxTableBytes)
	r.sends("stx")
	r.hear(storing("st|x"), storing("s|y"))
	r.holds(t, "s", "st", "stx", "sy")
	r.hear(removing("st|x"), removing("s|t"))
	r.holds(t, "s", "sy")
}

func TestAnOrphanWaitsForALaterPromptAndCountsOnce(t *testing.T) {
	r := newTableRig(MaxTableBytes)
	r.hear(storing("s|x"), storing("s|y"), storing("s|z"))
	r.hear(removing("s|z"))
	r.holds(t)
	r.sends("sxx")
	r.hear(storing("sx|x"))
	r.holds(t, "s", "sx", "sxx", "sy")
	r.hear(removing("s|xx"))
	r.holds(t, "s", "sy")
}

func TestAnAncestorThatHasGoneIsNotAdopted(t *testing.T) {
	r := newTableRig(MaxTableBytes)
	r.sends("stx")
	r.hear(storing("st|x"), removing("s|tx"))
	r.holds(t, "s")
}

func TestTheAnswerToAPromptThatWasCachedWholeIsAdopted(t *testing.T) {
	r := newTableRig(MaxTableBytes)
	r.sends("st")
	r.hear(storing("st|a"))
	r.holds(t, "s", "st", "sta")
}

func TestPairedTokensAreAdopted(t *testing.T) {
	r, ids := newTableRig(MaxTableBytes), idsOf("stx")
	var pairs []uint32
	for i := range 128 {
		pairs = append(pairs, ids[i], ids[i+1])
	}
	hashes := PageHashes("", pairs, 2)
	r.sends("stx")
	r.hear(Event{Kind: Stored, Hashes: hashes[64:], Parent: hashes[63], HasParent: true, Paired: true, Tokens: ids[64:128], PageTokens: 1})
	r.holds(t, "s", "st")
}

func TestOnlyAPromptThatShowsTheOrphanIsHashedAndOnlyThatFar(t *testing.T) {
	r := newTableRig(MaxTableBytes)
	r.sends("sxxxx")
	r.sends("syyyy")
	r.hear(storingFrom(idsOf("sxxxx")[:200], 64, 1), storing("|s"))
	r.sends("tabcd")
	r.sends("tefgh")
	r.hear(storing("t|abcd"))
	var hashed []int
	for _, sent := range r.prompts.recent {
		hashed = append(hashed, len(sent.hashes))
	}
	if !slices.Equal(hashed, []int{0, 0, 64, 0}) {
		t.Errorf("pages hashed of each prompt: %v", hashed)
	}
}

func TestOrphansAndPromptsExpire(t *testing.T) {
	r := newTableRig(MaxTableBytes)
	r.hear(storing("s|x"))
	r.sends("ty")
	r.now = r.now.Add(maxPromptTime)
	r.hear(storing("s|y"))
	r.Expire(r.now)
	r.prompts.Expire(r.now)
	r.hear(storing("|s"), storing("t|y"))
	r.holds(t, "s", "sy")
}

func TestOrphansAndPromptsAreBounded(t *testing.T) {
	r, long := newTableRig(MaxTableBytes), make([]uint32, 1<<16)
	for i := range int64(40) {
		r.hear(Event{Kind: Stored, Hashes: []int64{-i}, Parent: i + 1, HasParent: true, Tokens: long, PageTokens: len(long)})
	}
	r.hear(storing("s|x"))
	if bytes := r.parked.bytes(); bytes > maxParkedBytes {
		t.Errorf("%d bytes are parked", bytes)
	}
	r.hear(storing("|s"))
	r.holds(t, "s", "sx")

	for range 2 * maxPrompts {
		r.sends("a")
	}
	if count := len(r.prompts.recent); count != maxPrompts {
		t.Errorf("%d short prompts are kept", count)
	}
	for range 20 {
		r.prompts.Add(r.now, "", long)
	}
	if count := len(r.prompts.recent); count != maxPromptTokens/len(long) {
		t.Errorf("%d long prompts are kept", count)
	}
}

func TestATableThatOutgrowsItsBoundStartsOver(t *testing.T) {
	r := newTableRig(8 << 10)
	r.hear(storing("|ab"))
	if changes := r.hear(storing("|cdefghijkl"), removing("|cdefghijkl")); !changes.Overflowed || r.Bytes() > 1<<10 {
		t.Errorf("got %+v, and %d bytes", changes, r.Bytes())
	}
	r.hear(storing("|m"))
	r.holds(t, "m")
	if changes := r.hear(Event{Kind: Cleared}, storing("|cdefghijkl")); !changes.Cleared || !changes.Overflowed {
		t.Errorf("a flush and then too much gives %+v", changes)
	}
}

// churn stores prompts of 1,024 tokens that branch in mid-block, and removes the oldest of more than held.
func churn(table *Table, pageTokens, held int) (next func()) {
	const tokens = 1024
	shared := storingFrom(make([]uint32, max(pageTokens, 32)), 0, pageTokens)
	table.Apply(time.Time{}, []Event{shared})
	events := []Event{
		{Kind: Stored, Parent: shared.Hashes[len(shared.Hashes)-1], HasParent: true, PageTokens: pageTokens},
		{Kind: Removed},
	}
	events[0].Tokens, events[0].Hashes, events[1].Hashes = make([]uint32, tokens), make([]int64, tokens/pageTokens), make([]int64, tokens/pageTokens)
	count := 0
	return func() {
		count++
		events[0].Tokens[0] = uint32(count)
		for i := range events[0].Hashes {
			events[0].Hashes[i], events[1].Hashes[i] = int64(count*tokens+i), int64((count-held)*tokens+i)
		}
		table.Apply(time.Time{}, events)
	}
}

func TestATokenTakesUnder27Bytes(t *testing.T) {
	const held = 100
	liveBytes := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before, table := liveBytes(), NewTable(TableOptions{Prompts: new(Prompts)})
	next := churn(table, 1, held)
	for range 3 * held {
		next()
	}
	measured, counted := float64(liveBytes()-before)/(held*1024), float64(table.Bytes())/(held*1024)
	if measured > 27 || counted < 0.9*measured {
		t.Errorf("a token takes %.1f bytes, and is counted as %.1f", measured, counted)
	}
}

func BenchmarkTable(b *testing.B) {
	for name, pageTokens := range map[string]int{"page=1": 1, "page=64": 64} {
		b.Run(name, func(b *testing.B) {
			const held = 1000
			table := NewTable(TableOptions{Prompts: new(Prompts)})
			next := churn(table, pageTokens, held)
			for range held {
				next()
			}
			for b.Loop() {
				next()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/1024, "ns/token")
			b.ReportMetric(float64(table.Bytes())/(held*1024), "bytes/token")
		})
	}
}
