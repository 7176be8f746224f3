package fleet

import (
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/pool"
)

// silenceLimits follow the probes' timeout and threshold. The figures are for their defaults.
type silenceLimits struct {
	// quiet is how long a worker that owes output goes unprobed: 2 s.
	quiet time.Duration
	// answer is how long it then has to answer. SGLang takes a second or two: 2.5 s.
	answer time.Duration
	// stale is the age at which a peer's life says nothing of the present: 7.5 s.
	stale time.Duration
	// witnessed is how long peers must live beside a silent worker for it to be frozen: 15 s.
	witnessed time.Duration
}

func limitsOf(probing health.ProbeOptions) silenceLimits {
	quiet := probing.Timeout * 2 / 5
	return silenceLimits{
		quiet: quiet, answer: probing.Timeout / 2, stale: quiet + probing.Timeout + 2*monitorTick,
		witnessed: time.Duration(probing.FailureThreshold) * probing.Timeout,
	}
}

// A silence follows one server from its last sign of life. It reads no clock.
type silence struct {
	limits silenceLimits
	level  pool.Silence
	// since is when it last showed life or owed none.
	since time.Time
	// silentAt and frozenAt are the earliest times for those levels. They are zero until it is probed.
	silentAt, frozenAt time.Time
	// witnessedSince is when a peer's unbroken run of life began. It is zero if none lives.
	witnessedSince time.Time
}

func (s *silence) end(now time.Time) { *s = silence{limits: s.limits, since: now} }

func (s *silence) wantsProbe(now time.Time) bool { return now.Sub(s.since) >= s.limits.quiet }

func (s *silence) isProbed() bool { return !s.silentAt.IsZero() }

// beginProbing takes the longest prefill that is pending. One that comes later
// explains nothing, since a working engine answers the probe before it starts another.
func (s *silence) beginProbing(now time.Time, longest time.Duration) {
	s.silentAt, s.frozenAt = now.Add(s.limits.answer+longest/pool.SlowestPrefillFactor), now.Add(longest)
}

// advance asks when a peer last showed life only if that matters. It reports
// whether the worker's requests are to be taken from it now.
func (s *silence) advance(now time.Time, peerLife func() time.Time) (interrupt bool) {
	if !s.isProbed() || now.Before(s.silentAt) {
		return false
	}
	s.level = max(s.level, pool.Silent)
	age := now.Sub(peerLife())
	switch {
	case age > s.limits.stale:
		// The whole fleet is paused. When it goes on, its slowest member gets the full time.
		s.witnessedSince = time.Time{}
	case s.witnessedSince.IsZero():
		s.witnessedSince = now
	case age < s.limits.quiet && now.Sub(s.witnessedSince) >= s.limits.witnessed && !now.Before(s.frozenAt):
		s.level = pool.Frozen
		return true
	}
	return false
}
