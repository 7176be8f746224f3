package cachefeed

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/prefixindex"
)

// A modelPage is one page of a slow, plain cache. It knows its whole path.
type modelPage struct {
	salt, adapter string
	path          []uint32
	hash          int64
	parent        *modelPage
	on            [2]bool
}

// A modelCache keeps adapters apart, and like older workers does not name them in its events.
type modelCache struct {
	pageTokens int
	// pages has parents before their children.
	pages []*modelPage
	// pageByPage sends an event for each page.
	pageByPage bool
	events     []Event
}

func (c *modelCache) serve(salt, adapter string, ids []uint32) {
	var parent *modelPage
	for i, hash := range PageHashes(salt, ids, c.pageTokens) {
		at := slices.IndexFunc(c.pages, func(p *modelPage) bool { return p.hash == hash && p.adapter == adapter })
		if at < 0 {
			at, c.pages = len(c.pages), append(c.pages, &modelPage{salt: salt, adapter: adapter, path: ids[:(i+1)*c.pageTokens], hash: hash, parent: parent})
		}
		parent = c.pages[at]
		c.store(parent, Device)
	}
}

func (c *modelCache) store(page *modelPage, medium Medium) {
	if page.on[medium] && medium == Device { // a hybrid model announces a page on the host again
		return
	}
	page.on[medium] = true
	tokens := page.path[len(page.path)-c.pageTokens:]
	if n := len(c.events); n > 0 && !c.pageByPage && page.parent != nil {
		if last := &c.events[n-1]; last.Kind == Stored && last.Medium == medium && last.Hashes[len(last.Hashes)-1] == page.parent.hash {
			last.Hashes, last.Tokens = append(last.Hashes, page.hash), append(last.Tokens, tokens...)
			return
		}
	}
	event := Event{Kind: Stored, Medium: medium, Hashes: []int64{page.hash}, Tokens: slices.Clone(tokens), PageTokens: c.pageTokens, Salt: page.salt}
	if page.parent != nil {
		event.Parent, event.HasParent = page.parent.hash, true
	}
	c.events = append(c.events, event)
}

func (c *modelCache) remove(pages []*modelPage, medium Medium) {
	event := Event{Kind: Removed, Medium: medium}
	for _, page := range pages {
		if page.on[medium] {
			page.on[medium], event.Hashes = false, append(event.Hashes, page.hash)
		}
	}
	c.events = append(c.events, event)
}

// subtree lists a page and all that follow it, parents first.
func (c *modelCache) subtree(top *modelPage) (pages []*modelPage) {
	within := map[*modelPage]bool{top: true}
	for _, page := range c.pages {
		within[page] = within[page] || within[page.parent]
		if within[page] {
			pages = append(pages, page)
		}
	}
	return pages
}

func (c *modelCache) evict(top *modelPage) {
	pages := c.subtree(top)
	c.remove(pages, Device)
	c.remove(pages, Host)
	c.pages = slices.DeleteFunc(c.pages, func(p *modelPage) bool { return p.on == [2]bool{} })
}

// demote moves a subtree to the host. Late tells of the removal first, and of the leaves before their parents.
func (c *modelCache) demote(top *modelPage, late bool) {
	pages := c.subtree(top)
	if late {
		c.remove(pages, Device)
		slices.Reverse(pages)
	}
	for _, page := range pages {
		c.store(page, Host)
	}
	c.remove(pages, Device)
}

func (c *modelCache) blocks() map[uint64]scheduler.Tiers {
	blocks := make(map[uint64]scheduler.Tiers)
	for _, page := range c.pages {
		for end := len(page.path) / 64 * 64; end > len(page.path)-c.pageTokens; end -= 64 {
			key := indexKey(page.salt, page.path[:end])
			if page.on[Device] {
				blocks[key] |= scheduler.OnDevice
			}
			if page.on[Host] {
				blocks[key] |= scheduler.OnHost
			}
		}
	}
	return blocks
}

// indexKey is the key that a request's prompt has at its end.
func indexKey(salt string, ids []uint32) uint64 {
	p := prefixindex.FromTokens(prompt.SaltPartition(salt), ids)
	return p.PrefixKey(len(ids))
}

// A tableRig has what a table has told so far.
type tableRig struct {
	*Table
	prompts Prompts
	now     time.Time
	told    map[uint64]scheduler.Tiers
}

func newTableRig(maxBytes int) *tableRig {
	r := &tableRig{told: make(map[uint64]scheduler.Tiers)}
	r.Table = NewTable(TableOptions{Prompts: &r.prompts, MaxBytes: maxBytes})
	return r
}

func (r *tableRig) hear(events ...Event) Changes {
	changes := r.Apply(r.now, events)
	if changes.Cleared || changes.Overflowed {
		clear(r.told)
	}
	for _, block := range changes.Blocks {
		r.told[block.Key] = block.Tiers
		if block.Tiers == 0 {
			delete(r.told, block.Key)
		}
	}
	return changes
}

// A story is random traffic on a model cache.
type story struct {
	cache    modelCache
	adapters []string
	sent     [][]uint32
}

func drawStory(t *rapid.T, adapters ...string) *story {
	cache := modelCache{pageTokens: rapid.SampledFrom([]int{1, 1, 3, 16, 48, 64, 160}).Draw(t, "page"), pageByPage: rapid.Bool().Draw(t, "page by page")}
	return &story{cache: cache, adapters: adapters, sent: [][]uint32{nil}}
}

// step returns the prompt that it served, if it served one.
func (s *story) step(t *rapid.T) (salt string, ids []uint32) {
	c := &s.cache
	action := rapid.SampledFrom([]string{"serve", "serve", "serve", "evict", "demote", "back up"}).Draw(t, "action")
	if action == "serve" || len(c.pages) == 0 {
		earlier := rapid.SampledFrom(s.sent).Draw(t, "earlier")
		ids = slices.Clone(earlier[:len(earlier)-rapid.IntRange(0, len(earlier)).Draw(t, "cut")])
		word := rapid.Uint32Range(0, 2).Draw(t, "word")
		for i := range rapid.IntRange(1, 3).Draw(t, "runs") * (25 + c.pageTokens) {
			ids = append(ids, word+uint32(i%5))
		}
		salt, s.sent = rapid.SampledFrom([]string{"", "", "pepper"}).Draw(t, "salt"), append(s.sent, ids)
		c.serve(salt, rapid.SampledFrom(s.adapters).Draw(t, "adapter"), ids)
		return salt, ids
	}
	switch page := c.pages[rapid.IntRange(0, len(c.pages)-1).Draw(t, "which")]; action {
	case "evict":
		c.evict(page)
	case "demote":
		c.demote(page, rapid.Bool().Draw(t, "late"))
	default:
		for _, page := range c.subtree(page) {
			c.store(page, Host)
		}
	}
	return "", nil
}

func (s *story) takeEvents() (events []Event) {
	events, s.cache.events = s.cache.events, nil
	return events
}

func TestATableThatHearsEverythingEqualsTheCache(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		adapter := rapid.SampledFrom([]string{"", "adapter"}).Draw(t, "other adapter")
		s, table := drawStory(t, "", "", adapter), newTableRig(MaxTableBytes)
		for range rapid.IntRange(1, 8).Draw(t, "batches") {
			for range rapid.IntRange(1, 3).Draw(t, "steps") {
				s.step(t)
			}
			table.hear(s.takeEvents()...)
			held := s.cache.blocks()
			if adapter != "" {
				// An unnamed adapter's page on the host cannot be told from a repeat, so it may be missed.
				for key, tiers := range held {
					held[key] = tiers & (scheduler.OnDevice | table.told[key])
				}
				maps.DeleteFunc(held, func(_ uint64, tiers scheduler.Tiers) bool { return tiers == 0 })
			}
			if !maps.Equal(table.told, held) {
				t.Fatalf("told %v, but the cache has %v", table.told, held)
			}
		}
		for len(s.cache.pages) > 0 {
			s.cache.evict(s.cache.pages[0])
		}
		table.hear(s.takeEvents()...)
		if adapter != "" { // what follows a page that was missed waits for it
			table.Expire(table.now.Add(maxParkedTime))
		}
		if left := fmt.Sprint(len(table.told), len(table.holders), table.pages.pages, table.pages.segmentBytes, table.parked.bytes()); left != "0 0 0 0 0" {
			t.Fatalf("an empty cache leaves blocks, holders, pages, their bytes and parked bytes: %s", left)
		}
	})
}

func TestATableThatStartsLateTellsNothingFalse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, table := drawStory(t, "", "", "adapter"), newTableRig(MaxTableBytes)
		for range rapid.IntRange(1, 4).Draw(t, "unheard") {
			s.step(t)
		}
		s.takeEvents()
		for range rapid.IntRange(1, 8).Draw(t, "batches") {
			for range rapid.IntRange(1, 3).Draw(t, "steps") {
				// Other routers send the rest.
				if salt, ids := s.step(t); ids != nil && rapid.Bool().Draw(t, "ours") {
					table.prompts.Add(table.now, salt, ids)
				}
			}
			table.hear(s.takeEvents()...)
			held := s.cache.blocks()
			for key, tiers := range table.told {
				if tiers&^held[key] != 0 {
					t.Fatalf("told that %d is on %b, but it is on %b", key, tiers, held[key])
				}
			}
		}
	})
}

func TestATableThatStartsLateLearnsEachPromptThatStoresAPage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, table := drawStory(t, ""), newTableRig(MaxTableBytes)
		for range rapid.IntRange(1, 4).Draw(t, "unheard") {
			s.step(t)
		}
		s.takeEvents()
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			salt, ids := s.step(t)
			if ids != nil {
				table.prompts.Add(table.now, salt, ids)
			}
			events := s.takeEvents()
			table.hear(events...)
			for end := 64; len(events) > 0 && end <= len(ids)-len(ids)%s.cache.pageTokens; end += 64 {
				if table.told[indexKey(salt, ids[:end])] == 0 {
					t.Fatalf("the block that ends at %d of %d tokens is not held", end, len(ids))
				}
			}
		}
	})
}
