package history

import "github.com/warmpath/warmpath/internal/prompt/blockkey"

const (
	markBuckets = 1 << 18 // 4 MiB

	// Offsets count as the same in neighbouring stretches of this size, whose buckets are neighbours too. So text is
	// known again after a value that grew (TestAChangingValueIsPlaced), but not if it moved far (TestTextThatMovedFarIsNoChange).
	stretch = 32 * token
)

// marks is a set of hashes, each seen in some context and at some offset. One lost mark can hide a repeat,
// so a bucket keeps its latest four, and only old marks make way (TestAKnownValueIsFoundAmongCleanTraffic).
type marks [markBuckets][4]uint32

func placeOf(context uint64, c chunk) (bucket uint64, tag uint32) {
	key := blockkey.Chain(context, c.hash)
	return key + uint64(c.offset/stretch), tagOf(key)
}

// has does not branch on what it reads, so that the cache misses of several calls overlap.
func (m *marks) has(context uint64, c chunk) bool {
	at, tag := placeOf(context, c)
	differs := func(bucket uint64) uint32 {
		b := &m[bucket%markBuckets]
		return min(b[0]^tag, b[1]^tag, b[2]^tag, b[3]^tag)
	}
	return min(differs(at-1), differs(at), differs(at+1)) == 0
}

// add reports whether the mark was there, in the same stretch.
func (m *marks) add(context uint64, c chunk) bool {
	at, tag := placeOf(context, c)
	bucket, moved := &m[at%markBuckets], tag
	for i := range bucket {
		if bucket[i], moved = moved, bucket[i]; moved == tag {
			return true
		}
	}
	return false
}

// note adds a hash that has no offset, and reports whether it was there.
func (m *marks) note(context, hash uint64) bool { return m.add(context, chunk{hash: hash}) }

// noteAll looks all chunks up before it adds any, so that a text does not match itself.
func (m *marks) noteAll(context uint64, chunks []chunk) {
	for i := range chunks {
		chunks[i].seen = m.has(context, chunks[i])
	}
	for _, c := range chunks {
		m.add(context, c)
	}
}
