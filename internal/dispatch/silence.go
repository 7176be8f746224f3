package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/warmpath/warmpath/health"
)

// SampleInterval is how often CheckLiveness is to be called.
const SampleInterval = 250 * time.Millisecond

const (
	// maxPeersProbed bounds the peers that are probed for the sake of a silent server.
	maxPeersProbed = 8
	// A prefill may take this many times its expected time.
	slowestPrefillFactor = 4
	// It may also take this long for each token, since a pace that was measured
	// on short prompts understates a long one, and at first none has been.
	slowestPerToken, slowestPerTokenOnCPU = time.Millisecond, 50 * time.Millisecond
)

// silenceLimits follow the probes' timeout and threshold. The figures are for their defaults.
type silenceLimits struct {
	// quiet is how long a server that owes output goes unprobed: 2 s.
	quiet time.Duration
	// answer is how long it then has to answer. A sound engine takes a second or two: 2.5 s.
	answer time.Duration
	// stale is the age at which a peer's life says nothing of the present: 7.5 s.
	stale time.Duration
	// outlived is how long peers must live beside a silent server for it to be frozen: 15 s.
	outlived time.Duration
}

func silenceLimitsOf(probing health.ProbeOptions) silenceLimits {
	quiet := probing.Timeout * 2 / 5
	return silenceLimits{
		quiet: quiet, answer: probing.Timeout / 2, stale: quiet + probing.Timeout + 2*SampleInterval,
		outlived: time.Duration(probing.FailureThreshold) * probing.Timeout,
	}
}

// silence is how long a server has owed a sign of life.
type silence uint8

const (
	// heard means for no longer than its work explains.
	heard silence = iota
	// silent keeps new requests from it, while another is heard.
	silent
	// frozen means that it stayed silent while a peer showed life.
	frozen
)

func (s silence) reason() string {
	return [...]string{
		silent: "it sends no output and answers no probe, so new requests avoid it",
		frozen: "it is frozen: it sends no output and answers no probe while its peers do, so its requests were moved or ended",
	}[s]
}

// A stall is one silence of a server.
type stall struct {
	began time.Time
	// recovered says that the engine went on by itself, as after compiling a kernel. One that died did not.
	recovered bool
}

// liveness follows a server from its last sign of life.
type liveness struct {
	limits   silenceLimits
	unprobed bool
	// open counts its leases, and demands the times that it was given cause to show life.
	open    int
	demands uint64

	lastLife time.Time
	silence  silence
	// stall is nil while it is heard.
	stall *stall
	quiet quietSpell
}

// A quietSpell runs from when a server last showed life or owed none.
type quietSpell struct {
	since   time.Time
	demands uint64
	// silentAt and frozenAt are the earliest times for those levels. They are zero until it is probed.
	silentAt, frozenAt time.Time
	// peersLiveSince is when its peers' unbroken run of life began. It is zero if none lives.
	peersLiveSince time.Time
}

// A Sample is what a server has done since the last call of CheckLiveness.
type Sample struct {
	Server *Server
	// Alive says that its engine has produced output or passed a probe.
	Alive bool
	// Answered says that it has refused a probe at once. That shows no life, but no freeze either.
	Answered bool
	// Probe is set by CheckLiveness if the server is to be probed.
	Probe bool
}

// CheckLiveness finds the servers that owe output and give none. Those that drain are sampled too, since one can freeze meanwhile.
func (d *Dispatcher) CheckLiveness(now time.Time, samples []Sample) {
	for _, sample := range samples {
		d.hear(now, sample)
	}
	peersLife := make(map[*group]time.Time)
	for i := range samples {
		s := samples[i].Server
		samples[i].Probe = now.Sub(s.quiet.since) >= s.limits.quiet
		if samples[i].Probe && len(s.workers) > 0 {
			d.followSilence(now, s, peersLife)
		}
	}
}

// hear ends the quiet spell if the server has shown life, or owes none.
func (d *Dispatcher) hear(now time.Time, sample Sample) {
	s := sample.Server
	if sample.Alive {
		s.lastLife = now
		if s.stall != nil {
			s.stall.recovered = true
		}
	}
	owes := !s.unprobed && !s.quiet.since.IsZero() && (s.open > 0 || s.demands != s.quiet.demands)
	if sample.Alive || sample.Answered || s.paused != "" || !owes && s.quiet.silentAt.IsZero() {
		d.setSilence(now, s, heard)
		s.quiet = quietSpell{since: now, demands: s.demands}
	}
}

func (d *Dispatcher) followSilence(now time.Time, s *Server, peersLife map[*group]time.Time) {
	quiet := &s.quiet
	if quiet.silentAt.IsZero() {
		// A prefill that comes later explains nothing, since a working engine answers the probe before it starts another.
		longest := s.longestPrefill()
		quiet.silentAt, quiet.frozenAt = now.Add(s.limits.answer+longest/slowestPrefillFactor), now.Add(longest)
	}
	if now.Before(quiet.silentAt) {
		return
	}
	d.setSilence(now, s, max(s.silence, silent))

	peers := s.workers[0].peers()
	if _, asked := peersLife[peers]; !asked {
		peersLife[peers] = peers.askForLife(now)
	}
	switch age := now.Sub(peersLife[peers]); {
	case age > s.limits.stale:
		// The whole fleet is paused. When it goes on, its slowest member gets the full time.
		quiet.peersLiveSince = time.Time{}
	case quiet.peersLiveSince.IsZero():
		quiet.peersLiveSince = now
	case age < s.limits.quiet && now.Sub(quiet.peersLiveSince) >= s.limits.outlived && !now.Before(quiet.frozenAt):
		d.setSilence(now, s, frozen)
		d.interrupt(s, now.Add(-s.limits.stale))
	}
}

func (d *Dispatcher) setSilence(now time.Time, s *Server, level silence) {
	switch {
	case level == s.silence:
		return
	case level == heard:
		s.stall = nil
	case s.silence == heard:
		s.stall = &stall{began: now}
		s.noteError(now, "no output, and no answer to a probe")
	}
	s.silence = level
	d.notify(SilenceChanged{s, level.reason()})
}

// longestPrefill returns the most time that any request may need which has had no token from the server yet.
func (s *Server) longestPrefill() (longest time.Duration) {
	perToken := slowestPerToken
	if s.info.OnCPU {
		perToken = slowestPerTokenOnCPU
	}
	for _, w := range s.workers {
		for lease := range w.leases {
			uncached := lease.PromptTokens - lease.MatchedTokens
			needed := max(slowestPrefillFactor*w.scheduler.PrefillTime(w.id, uncached), time.Duration(uncached)*perToken)
			// Without a stream no token shows that a prefill is over, but life after that time does.
			if !lease.hasToken && (lease.Stream || s.lastLife.Sub(lease.began) < needed) {
				longest = max(longest, needed)
			}
		}
	}
	return longest
}

func (w *Worker) peers() *group { return &w.Model.groups[w.Role] }

// askForLife has a few of the available servers probed if they are quiet, and returns when any of them last showed life.
func (g *group) askForLife(now time.Time) (latest time.Time) {
	var previous *Server
	asked := 0
	for _, w := range g.workers {
		if !w.isAvailable(now) || w.Server == previous {
			continue
		}
		previous = w.Server
		if asked < maxPeersProbed {
			asked++
			w.Server.demands++
		}
		if w.Server.lastLife.After(latest) {
			latest = w.Server.lastLife
		}
	}
	return latest
}

// interrupt ends the server's attempts, oldest first.
func (d *Dispatcher) interrupt(s *Server, aliveSince time.Time) {
	var leases []*Lease
	for _, w := range s.workers {
		for lease := range w.leases {
			if !lease.detached {
				leases = append(leases, lease)
			}
		}
	}
	slices.SortFunc(leases, func(a, b *Lease) int { return cmp.Compare(a.number, b.number) })
	for _, lease := range leases {
		d.notify(Interrupted{lease, Interruption{lease.Worker.Role, aliveSince}})
	}
}

// IsSilentAlone reports whether the worker is silent, and a peer has shown life since it was found so.
func (d *Dispatcher) IsSilentAlone(w *Worker) bool {
	stall := w.Server.stall
	return stall != nil && slices.ContainsFunc(w.peers().workers, func(peer *Worker) bool { return peer.Server.lastLife.After(stall.began) })
}
