package record

import "time"

// HoldReason is why a request is held in the router.
type HoldReason uint8

const (
	// NotHeld is the zero value.
	NotHeld HoldReason = iota
	// HeldForMemory means that it would evict contexts that are in use, or soon will be.
	HeldForMemory
	// HeldForAnswers means that its prefill would push running answers past their limit.
	HeldForAnswers
	// HeldForPrefills means that other prompts go first on its worker.
	HeldForPrefills
	// HeldForClass means that it is bulk, and would delay a higher class or evict its contexts.
	HeldForClass
	// HeldForPause means that a trainer has halted its workers.
	HeldForPause
	// HoldReasons counts the values above.
	HoldReasons
)

// String returns the reason as metrics and headers spell it.
func (r HoldReason) String() string {
	return [HoldReasons]string{"none", "memory", "running_answers", "prefill_queue", "higher_class", "paused"}[r]
}

// HeldCounts counts requests by the reason that they are held for.
type HeldCounts [HoldReasons]int

// ByName has every reason but NotHeld.
func (c HeldCounts) ByName() map[string]int {
	named := make(map[string]int)
	for reason := NotHeld + 1; reason < HoldReasons; reason++ {
		named[reason.String()] = c[reason]
	}
	return named
}

// Hold is the time for which a request was held. It is zero if it was not.
type Hold struct {
	Duration time.Duration
	// Reason is the one that took most of that time.
	Reason HoldReason
	// Forced says that it left because its time was up, and not because a worker had room.
	Forced bool
}
