package cachefeed

import "github.com/cespare/xxhash/v2"

const (
	// rememberedBatches is how far back a repeat can be told from a restart.
	rememberedBatches = 256
	// maxAnchorBytes is the largest batch that is fetched again at every poll.
	maxAnchorBytes = 256 << 10
)

// replayFunc visits the batches from start on, until visit returns false.
type replayFunc func(start uint64, visit func(message) bool) error

// stream puts one publisher's live and replayed messages in order, and reports
// gaps and restarts. It opens no socket and reads no clock.
//
// A batch holds the time when it was sent, so two processes never send the same
// bytes under one number. A replay therefore starts one batch early, at the
// anchor: if that differs from what was received, the publisher has restarted,
// however far its new sequence has come.
type stream struct {
	notify func(Notice)
	replay replayFunc // nil if there is none

	begun bool
	next  uint64
	// seen has the last batches, each at its sequence modulo the length.
	seen      [rememberedBatches]fingerprint
	lastBytes int
	// unverified says that since the last connection was made, nothing has shown
	// the publisher to be the same process.
	unverified bool
	// nextLive is above every number that came live on this connection.
	nextLive      uint64
	replayFailing bool
}

type fingerprint struct {
	sequence, hash uint64
	set            bool
}

func (m message) fingerprint() fingerprint {
	return fingerprint{m.sequence, xxhash.Sum64(m.payload), true}
}

func (s *stream) connected() {
	s.unverified, s.nextLive = s.next > 0, 0
	s.notify(Notice{Kind: Connected})
	s.catchUp(endOfReplay)
	s.notify(Notice{Kind: CaughtUp})
}

func (s *stream) live(m message) {
	if m.sequence < s.next && !s.repeats(m) {
		s.restart()
	}
	s.nextLive = m.sequence + 1
	if m.sequence > s.next || s.unverified {
		s.catchUp(m.sequence)
	}
	if m.sequence >= s.next {
		s.deliver(m, false)
	}
}

// repeats reports whether a live message with an old number was delivered, or
// given up, before.
func (s *stream) repeats(m message) bool {
	if seen := s.seen[m.sequence%rememberedBatches]; seen.set && seen.sequence == m.sequence {
		return seen == m.fingerprint()
	}
	// Replay has run ahead of the live messages.
	return !s.unverified && m.sequence+1 >= s.nextLive
}

// position is what a replay is compared with.
type position struct {
	next uint64
	// anchor is the batch before next, if it is to be checked.
	anchor fingerprint
}

func (s *stream) position() position {
	if s.next == 0 || !s.unverified && s.lastBytes > maxAnchorBytes {
		return position{next: s.next}
	}
	return position{s.next, s.seen[(s.next-1)%rememberedBatches]}
}

func (p position) start() uint64 {
	if p.anchor.set {
		return p.anchor.sequence
	}
	return p.next
}

// pollResult says whether replay has batches that the stream lacks.
type pollResult struct {
	from   position
	behind bool
	err    error
}

// poll does not touch the stream, so it can run on another goroutine.
func (p position) poll(replay replayFunc) pollResult {
	result := pollResult{from: p}
	result.err = replay(p.start(), func(m message) bool {
		result.behind = m.fingerprint() != p.anchor
		return !result.behind
	})
	return result
}

func (s *stream) polled(result pollResult) {
	if result.err == nil && result.from == s.position() && (result.behind || s.unverified || !s.begun) {
		s.catchUp(endOfReplay)
	} else {
		s.replayEnded(result.err)
	}
}

// catchUp delivers what replay has. arrived is the sequence of the live message
// that showed a gap, which is not counted as missed, or endOfReplay if there is none.
func (s *stream) catchUp(arrived uint64) {
	if s.replay == nil {
		return
	}
	restarted, err := s.fill(arrived)
	if restarted {
		s.restart()
		_, err = s.fill(arrived)
	}
	s.replayEnded(err)
	if err == nil && arrived == endOfReplay {
		s.begin(0) // if nothing has been published yet
	}
}

func (s *stream) fill(arrived uint64) (restarted bool, err error) {
	from, begun := s.position(), s.begun
	answered, unbroken := false, true
	err = s.replay(from.start(), func(m message) bool {
		answered = true
		switch {
		case from.anchor.set && m.sequence == from.anchor.sequence:
			restarted = m.fingerprint() != from.anchor
			s.unverified = false
		case m.sequence >= s.next:
			unbroken = unbroken && m.sequence == s.next && !s.unverified
			s.deliver(m, true)
		}
		return !restarted
	})
	if filled := min(s.next, arrived); begun && unbroken && filled > from.next && (err == nil || filled == arrived) {
		s.notify(Notice{Kind: Gap, Sequence: from.next, Missed: filled - from.next, Filled: true})
	}
	// If a new connection finds neither the anchor nor any later batch, the
	// sequence has gone back, which also means a restart.
	return restarted || err == nil && s.unverified && !answered, err
}

func (s *stream) replayEnded(err error) {
	if err != nil && !s.replayFailing {
		s.notify(Notice{Kind: ReplayFailed, Err: err})
	}
	s.replayFailing = err != nil
}

func (s *stream) begin(first uint64) {
	if !s.begun {
		s.begun, s.next = true, first
		s.notify(Notice{Kind: Began, Whole: first == 0})
	}
}

func (s *stream) restart() {
	*s = stream{notify: s.notify, replay: s.replay, replayFailing: s.replayFailing}
	s.notify(Notice{Kind: Restarted})
}

// deliver takes a message that is not older than next.
func (s *stream) deliver(m message, replayed bool) {
	s.begin(m.sequence)
	// A replay that no longer has the anchor may come from a new process, so it is reported as a gap.
	if m.sequence > s.next || replayed && s.unverified {
		s.notify(Notice{Kind: Gap, Sequence: s.next, Missed: m.sequence - s.next})
	}
	s.next, s.unverified = m.sequence+1, false
	s.seen[m.sequence%rememberedBatches], s.lastBytes = m.fingerprint(), len(m.payload)

	notice := Notice{Kind: Received, Sequence: m.sequence, Replayed: replayed}
	notice.Batch, notice.Err = Decode(m.payload)
	if notice.Err != nil {
		notice.Kind = Corrupt
	}
	s.notify(notice)
}
