package history

import "github.com/warmpath/warmpath/internal/prompt/blockkey"

const (
	markSlots = 1 << 20 // 4 MiB

	// Offsets count as the same in neighbouring stretches of this size, which share a cache line. So text is
	// known again after a value that grew (TestAChangingValueIsPlaced), but not if it moved far (TestTextThatMovedFarIsNoChange).
	stretch = 32 * token
)

// marks is a set of hashes, each seen in some context and at some offset.
type marks [markSlots]uint32

func (m *marks) has(context uint64, c chunk) bool {
	key := blockkey.Chain(context, c.hash)
	slot, tag := key+uint64(c.offset/stretch), tagOf(key)
	return m[slot%markSlots] == tag || m[(slot-1)%markSlots] == tag || m[(slot+1)%markSlots] == tag
}

func (m *marks) add(context uint64, c chunk) {
	key := blockkey.Chain(context, c.hash)
	m[(key+uint64(c.offset/stretch))%markSlots] = tagOf(key)
}

// note adds a hash that has no offset, and reports whether it was there.
func (m *marks) note(context, hash uint64) bool {
	had := m.has(context, chunk{hash: hash})
	m.add(context, chunk{hash: hash})
	return had
}

// noteAll looks all chunks up before it adds any, so that a text does not match itself.
func (m *marks) noteAll(context uint64, chunks []chunk) {
	for i := range chunks {
		chunks[i].seen = m.has(context, chunks[i])
	}
	for _, c := range chunks {
		m.add(context, c)
	}
}
