package history

import "time"

// Looking for a change is most of the work for a short prompt, and on clean traffic it finds nothing. So after
// a burst of searches at new places, only a sample is made (TestAValueIsFoundAfterMuchCleanTraffic).
const (
	searchBurst       = 500
	searchesPerSecond = 20
	promptsPerSearch  = 8
	// Reading a prompt whole counts as a search for each searchBytes of it (TestMovingDocumentsAreFoundAfterMuchCleanTraffic).
	searchBytes, promptsPerReading = 4 << 10, 24
)

// A budget counts the searches that have not been earned back. The zero value is full.
type budget struct {
	spent float64
	at    time.Time
}

// allows is called once for each prompt that could be searched.
func (b *budget) allows(now time.Time, cost, oneIn float64) bool {
	if now.After(b.at) {
		b.spent, b.at = b.spent-searchesPerSecond*now.Sub(b.at).Seconds(), now
	}
	b.spent = max(0, b.spent-cost/oneIn)
	if b.spent >= searchBurst {
		return false
	}
	b.spent += cost
	return true
}

// reward pays for the next searches, since this one found a change (TestManyValuesAreFoundInHeavyTraffic).
func (b *budget) reward(searches float64) { b.spent -= searches }
