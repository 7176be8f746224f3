package scheduler

import "math"

// A worker's intake is the uncached tokens recently sent to it.
const (
	// Intake fades by a factor of e with this many requests per worker.
	intakeRequests = 24

	// Intake that has faded below this many tokens is zero. Left to fade further it
	// would turn subnormal, where arithmetic is slow and its inverse overflows.
	negligibleIntake = 1e-9
)

// countIntake fades every worker's intake by one request, and adds l's.
func (s *Scheduler) countIntake(l *Lease) {
	step := 1 / float64(intakeRequests*len(s.workers))
	fade := math.Exp(-step)
	for _, w := range s.workers {
		w.intake *= fade
		if w.intake < negligibleIntake {
			w.intake = 0
		}
	}
	s.intakeAge += step
	l.intakeAge = s.intakeAge
	l.worker.intake += float64(l.uncachedTokens)
}

// withdrawIntake takes back the intake of a prompt that was never computed.
// Scenario: refused_intake.txtar.
func (s *Scheduler) withdrawIntake(l *Lease) {
	w := l.worker
	left := float64(l.uncachedTokens) * math.Exp(l.intakeAge-s.intakeAge)
	w.intake -= left
	// A rounding error must not break the ties in an idle pool.
	if w.intake < left*1e-6 {
		w.intake = 0
	}
}
