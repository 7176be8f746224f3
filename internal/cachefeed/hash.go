package cachefeed

import (
	"crypto/sha256"
	"encoding/binary"
)

// Digest is a place in SGLang's chain of page hashes. An event shows only its
// first 8 bytes, so a chain cannot be continued from an event.
type Digest struct {
	sum [sha256.Size]byte
	// begun is false at an unsalted root, which adds nothing to the first page.
	begun bool
}

// Root is where the prompts with this cache_salt begin. It may be empty.
func Root(salt string) Digest {
	if salt == "" {
		return Digest{}
	}
	return Digest{sha256.Sum256([]byte("sglang-cache-salt-v1\x00" + salt)), true}
}

// Next is the digest of the page that follows d.
func (d Digest) Next(page []uint32) Digest {
	encoded := make([]byte, 0, sha256.Size+4*64)
	if d.begun {
		encoded = append(encoded, d.sum[:]...)
	}
	for _, token := range page {
		encoded = binary.LittleEndian.AppendUint32(encoded, token)
	}
	return Digest{sha256.Sum256(encoded), true}
}

// Hash is the page's name in events.
func (d Digest) Hash() int64 { return int64(binary.BigEndian.Uint64(d.sum[:])) }

// PageHashes names each whole page of a prompt.
func PageHashes(salt string, tokens []uint32, pageTokens int) []int64 {
	hashes := make([]int64, len(tokens)/pageTokens)
	digest := Root(salt)
	for i := range hashes {
		digest = digest.Next(tokens[i*pageTokens:][:pageTokens])
		hashes[i] = digest.Hash()
	}
	return hashes
}

// ScopeToAdapter turns page hashes into those that SGLang 1.0.1 publishes for an
// adapter. key is the request's extra_key followed by the id that the worker
// gave the adapter, so a router cannot work these out.
func ScopeToAdapter(hashes []int64, key string) {
	seed := binary.LittleEndian.AppendUint64([]byte("sglang-kv-event-namespace-v1\x01"), uint64(len(key)))
	var encoded [sha256.Size + 8]byte
	*(*[sha256.Size]byte)(encoded[:]) = sha256.Sum256(append(append(seed, key...), 0))
	for i, hash := range hashes {
		binary.BigEndian.PutUint64(encoded[sha256.Size:], uint64(hash))
		hashes[i] = Digest{sum: sha256.Sum256(encoded[:])}.Hash()
	}
}
