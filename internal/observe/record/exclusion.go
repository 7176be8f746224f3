package record

// An Exclusion says why a placement left a worker out.
type Exclusion uint8

// A worker has the first of these that applies.
const (
	NotExcluded Exclusion = iota
	ExcludedTried
	ExcludedDraining
	ExcludedPinned
	ExcludedGroup
	ExcludedCordoned
	ExcludedDown
	ExcludedPaused
	ExcludedSilent
	ExcludedBreaker
	ExcludedUnable
	ExcludedUnproven
	ExcludedSibling
	ExcludedIsolation
	ExcludedRefusing
	ExcludedBusy
)

var exclusions = [...]struct{ name, meaning string }{
	ExcludedTried:     {"tried", "it had already been tried for this request"},
	ExcludedDraining:  {"draining", "it had been removed, and was finishing its requests"},
	ExcludedPinned:    {"pinned", "the request was tied to another worker"},
	ExcludedGroup:     {"other_group", "it is in another group of the split"},
	ExcludedCordoned:  {"cordoned", "it was cordoned"},
	ExcludedDown:      {"down", "it was down"},
	ExcludedPaused:    {"paused", "a trainer had paused it"},
	ExcludedBreaker:   {"breaker_open", "its circuit breaker was open, after failures in a row"},
	ExcludedSilent:    {"silent", "it had stopped answering"},
	ExcludedUnable:    {"unable", "it lacks something that the request needs, such as the model, an adapter or a longer context"},
	ExcludedUnproven:  {"unproven", "it had shown no sign of life since the request's worker froze"},
	ExcludedSibling:   {"server_tried", "another rank of its server had been tried for this request"},
	ExcludedIsolation: {"isolation", "the request had seen a crash, and was kept apart from others"},
	ExcludedRefusing:  {"refusing", "it refuses more than its peers, and had had its share"},
	ExcludedBusy:      {"busy", "the request would have been held for it"},
}

// String gives the name in JSON.
func (e Exclusion) String() string { return exclusions[e].name }

// Meaning is a clause about the worker.
func (e Exclusion) Meaning() string { return exclusions[e].meaning }
