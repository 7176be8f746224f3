package history

import "time"

const (
	siteSlots = 1 << 10
	// A value that has not changed for this long is no longer blamed (TestAChatIsBlamedForAValueThatAnotherBrought).
	siteLifetime = 10 * time.Minute
)

// A site is a place where prompts change.
type site struct {
	tag  uint32
	kind Kind
	// The latest prompt changed at offset, and then repeated earlier text up to end.
	offset, end int
	part        Part
	changed     time.Time
}

type sites [siteSlots]site

// get returns nil unless prompts have changed there lately.
func (s *sites) get(tag uint32, now time.Time) *site {
	if at := &s[tag/2%siteSlots]; tag != 0 && at.tag == tag && now.Sub(at.changed) < siteLifetime {
		return at
	}
	return nil
}

func (s *sites) put(at site) *site {
	slot := &s[at.tag/2%siteSlots]
	*slot = at
	return slot
}
