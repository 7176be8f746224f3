package workertest

import (
	"hash/maphash"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const pageTokens = 16

// cache holds whole pages of text, each keyed by all that came before it. It
// shares no code with the router's index, or it would confirm its bugs.
type cache struct {
	seed  maphash.Seed
	pages *simplelru.LRU[uint64, struct{}]
}

func newCache(capacityTokens int) *cache {
	pages, _ := simplelru.NewLRU[uint64, struct{}](max(1, capacityTokens/pageTokens), nil) // fails only on a size below 1
	return &cache{seed: maphash.MakeSeed(), pages: pages}
}

// use stores text, and returns how many of its tokens were there already.
func (c *cache) use(partition, text string) (cachedTokens int) {
	var hash maphash.Hash
	hash.SetSeed(c.seed)
	hash.WriteString(partition + "\x00")
	var keys []uint64
	for at := 0; at+pageTokens <= len(text); at += pageTokens {
		hash.WriteString(text[at : at+pageTokens])
		keys = append(keys, hash.Sum64())
		if cachedTokens == at && c.pages.Contains(hash.Sum64()) {
			cachedTokens += pageTokens
		}
	}
	// From the end, so that a text's last pages are the first to go.
	for _, key := range slices.Backward(keys) {
		c.pages.Add(key, struct{}{})
	}
	return cachedTokens
}
