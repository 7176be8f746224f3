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
		if w.intake *= fade; w.intake < negligibleIntake {
			w.intake = 0
		}
	}
	s.intakeAge += step
	l.intakeAge = s.intakeAge
	l.worker.intake += float64(l.freshTokens)
}

// withdrawIntake takes back what is left of a prompt that was never computed.
func (s *Scheduler) withdrawIntake(l *Lease) {
	w := l.worker
	left := float64(l.freshTokens) * math.Exp(l.intakeAge-s.intakeAge)
	// What rounding leaves of a large prompt would still rank the workers of an idle pool.
	if w.intake -= left; w.intake < left*1e-6 {
		w.intake = 0
	}
}
