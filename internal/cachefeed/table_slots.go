package cachefeed

// find returns noPage for a hash that is not held.
func (s *pageStore) find(hash int64) pageRef {
	for at, tag := s.home(hash); s.slots[at] != emptySlot; at = s.next(at) {
		slot := s.slots[at]
		if page := pageRef(slot & refMask); slot != tombstone && slot&^refMask == tag && s.segments[page.segment()].hashes[page.place()] == hash {
			return page
		}
	}
	return noPage
}

// home returns the slot at which the search for a hash starts, and the bits that mark its own.
func (s *pageStore) home(hash int64) (at int, tag uint32) {
	mixed := uint64(hash) * s.multiplier
	mixed = (mixed ^ mixed>>32) * s.multiplier
	return int(mixed >> 32 * uint64(len(s.slots)) >> 32), uint32(mixed) &^ refMask
}

func (s *pageStore) next(at int) int {
	at++
	if at == len(s.slots) {
		return 0
	}
	return at
}

func (s *pageStore) fillSlot(hash int64, page pageRef) {
	at, tag := s.home(hash)
	for s.slots[at] != emptySlot && s.slots[at] != tombstone {
		at = s.next(at)
	}
	if s.slots[at] == emptySlot {
		s.taken++
	}
	s.slots[at] = tag | uint32(page)
}

// rebuildSlots clears out the tombstones, and leaves the slots a little over half full.
func (s *pageStore) rebuildSlots() {
	s.slots, s.taken = make([]uint32, minSlots+s.pages*7/4), 0
	for number, g := range s.segments {
		if g == nil {
			continue
		}
		for place, hash := range g.hashes {
			if !g.copies[place].none() {
				s.fillSlot(hash, pageRef(number<<placeBits+place))
			}
		}
	}
}
