package cachefeed

import (
	"cmp"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

// MaxTableBytes is room for about 20 million tokens in pages of one, and four
// times that in pages of 64.
const MaxTableBytes = 512 << 20

// A Table follows one rank's cache, and translates the engine's pages into the
// index's blocks. A block is on the tiers of the page that holds its last token.
type Table struct {
	options TableOptions
	pages   pageStore
	// group is the one that is followed: the first to store a page, since each holds the same prefixes.
	group    uint16
	hasGroup bool
	// holders counts the pages that end a block, on each tier. There are
	// several where a worker hashes an extra key in but does not name it.
	holders           map[uint64][2]int32
	parked            parking
	storesSinceOrphan int
	changes           []scheduler.Block
	overflowed        bool
}

// Changes is what a batch did to the cache.
type Changes struct {
	// Cleared says that the cache was emptied before Blocks.
	Cleared bool
	// Overflowed says that the table outgrew its bound, and has forgotten everything.
	Overflowed bool
	// Blocks is valid until the next Apply.
	Blocks []scheduler.Block
}

// TableOptions configures a Table. Only Prompts is needed.
type TableOptions struct {
	// Prompts is where to look for the ancestors of pages whose parent the table has never heard of.
	Prompts *Prompts
	// OpaqueHashes says that the worker's hashes are not SGLang's, so those prompts are known by their tokens alone.
	OpaqueHashes bool
	// LeastPageTokens passes over shorter pages, which vLLM publishes as further names for a part of a whole one.
	LeastPageTokens int
	// MaxBytes is at most MaxTableBytes, which is also what zero means.
	MaxBytes int
}

// NewTable returns an empty table.
func NewTable(options TableOptions) *Table {
	options.MaxBytes = min(cmp.Or(options.MaxBytes, MaxTableBytes), MaxTableBytes)
	t := &Table{options: options}
	t.Reset()
	return t
}

// Reset forgets everything.
func (t *Table) Reset() {
	*t = Table{options: t.options, pages: newPageStore(), holders: make(map[uint64][2]int32)}
}

// Bytes is the memory that the table holds, apart from parked events.
func (t *Table) Bytes() int {
	const bytesPerHolder = 32
	return t.pages.bytes() + bytesPerHolder*len(t.holders)
}

// StoresSinceOrphan counts the latest stores in a row whose parent was known.
func (t *Table) StoresSinceOrphan() int { return t.storesSinceOrphan }

// Apply takes in one batch. It keeps none of the events' slices.
func (t *Table) Apply(now time.Time, events []Event) Changes {
	var changes Changes
	t.changes = t.changes[:0]
	for i := range events {
		switch event := &events[i]; {
		case event.Kind == Cleared:
			t.Reset()
			changes.Cleared = true
		case event.Medium != Device && event.Medium != Host, t.hasGroup && event.Group != t.group:
		case event.Kind == Removed:
			t.remove(event)
		case len(event.Tokens) == 0:
			t.copyKnown(event)
		// An adapter that is named is in the hashes too, so its removals match nothing here.
		case event.Adapter == "" && event.PageTokens >= t.options.LeastPageTokens:
			t.group, t.hasGroup = event.Group, true
			t.store(now, event)
		}
	}
	t.adoptOrphans()
	if t.overflowed {
		t.Reset()
		return Changes{Cleared: changes.Cleared, Overflowed: true}
	}
	t.parked.shrink()
	changes.Blocks = t.changes
	return changes
}

// Expire drops the orphans that have waited too long.
func (t *Table) Expire(now time.Time) { t.parked.expire(now) }

func (t *Table) store(now time.Time, event *Event) {
	at, known := t.before(event)
	if !known {
		t.storesSinceOrphan = 0
		t.parked.add(now, event)
		return
	}
	t.storesSinceOrphan++
	t.applyOrphans(t.enter(at, event, never, false))
}

// copyKnown takes a store that gives no tokens.
func (t *Table) copyKnown(event *Event) {
	for _, hash := range event.Hashes {
		if page := t.pages.find(hash); page != noPage && t.pages.copiesOf(page).add(event.Medium, false) {
			t.countHolder(page, event.Medium, +1)
		}
	}
}

// before returns the place at which an event's pages begin.
func (t *Table) before(event *Event) (*cursor, bool) {
	if !event.HasParent {
		return &cursor{key: blockkey.Root(blockkey.OfTokens, prompt.SaltPartition(event.Salt))}, true
	}
	parent := t.pages.find(event.Parent)
	if parent == noPage {
		return nil, false
	}
	return t.pages.after(parent), true
}

// enter adds an event's pages, except those removed since the given moment.
// It returns the orphans whose parent is among them.
func (t *Table) enter(at *cursor, event *Event, since moment, inferred bool) (resolved []*orphan) {
	for i, hash := range event.Hashes {
		t.overflowed = t.overflowed || t.Bytes() > t.options.MaxBytes
		if t.overflowed {
			break
		}
		tokens := event.Tokens[i*event.PageTokens : (i+1)*event.PageTokens]
		page := t.pages.find(hash)
		if !t.parked.removedSince(hash, event.Medium, since) {
			isNew := page == noPage
			if isNew {
				page = t.pages.add(at, hash, tokens)
			}
			if t.pages.copiesOf(page).add(event.Medium, inferred) {
				t.countHolder(page, event.Medium, +1)
			}
			if isNew {
				resolved = append(resolved, t.parked.takeChildren(hash)...)
			}
		}
		at.advance(page, tokens)
	}
	return resolved
}

func (t *Table) applyOrphans(resolved []*orphan) {
	for i := 0; i < len(resolved); i++ {
		if at, known := t.before(&resolved[i].Event); known {
			resolved = append(resolved, t.enter(at, &resolved[i].Event, resolved[i].since, false)...)
		}
	}
}

// adoptOrphans infers the ancestors of new orphans from recent prompts, for a router
// that subscribed after those were stored. It takes only orphans on the device, whose
// ancestors must be there too. The ancestors of one on the host may be on either tier.
func (t *Table) adoptOrphans() {
	ancestorsOf := t.options.Prompts.ancestorsByHash
	if t.options.OpaqueHashes {
		ancestorsOf = t.options.Prompts.ancestorsByTokens
	}
	for _, orphan := range t.parked.takeUntried() {
		if orphan.taken || orphan.Medium != Device {
			continue
		}
		if ancestors, found := ancestorsOf(&orphan.Event); found {
			root, _ := t.before(ancestors)
			t.applyOrphans(t.enter(root, ancestors, orphan.since, true))
		}
	}
}

func (t *Table) remove(event *Event) {
	t.parked.noteRemoval(event)
	for _, hash := range event.Hashes {
		page := t.pages.find(hash)
		if page == noPage || !t.pages.copiesOf(page).remove(event.Medium) {
			continue
		}
		t.countHolder(page, event.Medium, -1)
		if t.pages.copiesOf(page).none() {
			t.pages.drop(page)
		}
	}
}

// countHolder notes that a page has come to a tier or left it.
func (t *Table) countHolder(page pageRef, medium Medium, change int32) {
	for key := range t.pages.blocksEndedBy(page) {
		counts := t.holders[key]
		earlier := tiersOf(counts)
		counts[medium] += change
		tiers := tiersOf(counts)
		t.holders[key] = counts
		if tiers == 0 {
			delete(t.holders, key)
		}
		if tiers != earlier {
			t.changes = append(t.changes, scheduler.Block{Key: key, Tiers: tiers})
		}
	}
}

func tiersOf(counts [2]int32) (tiers scheduler.Tiers) {
	if counts[Device] > 0 {
		tiers |= scheduler.OnDevice
	}
	if counts[Host] > 0 {
		tiers |= scheduler.OnHost
	}
	return tiers
}
