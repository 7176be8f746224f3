package dispatch

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/observe/record"
)

var defaultLimits = silenceLimitsOf(defaultProbing)

// playSilence follows a worker that has a request and says nothing from time zero, and
// returns when it is avoided and when its request is first taken. Zero is never.
func playSilence(tokens int, span time.Duration, peerLives func(at time.Duration) bool) (avoided, interrupted time.Duration) {
	f := newFleet(Options{}, record.Regular, record.Regular)
	stuck, peer := f.workers[0], f.workers[1]
	r := f.request(tokens)
	r.Only = stuck
	f.Submit(epoch, r)
	f.CheckLiveness(epoch, []Sample{{Server: stuck.Server}})
	for at := SampleInterval; at < span; at += SampleInterval {
		// The peer refuses its probes, so that it stays available whether or not it lives.
		f.CheckLiveness(epoch.Add(at), []Sample{{Server: stuck.Server}, {Server: peer.Server, Alive: peerLives(at), Answered: true}})
		if avoided == 0 && !f.Available(epoch.Add(at), stuck) {
			avoided = at
		}
		if len(noticesOf[Interrupted](f)) > 0 {
			return avoided, at
		}
	}
	return avoided, 0
}

func TestWhenASilentWorkerIsAvoidedAndInterrupted(t *testing.T) {
	const s = time.Second
	always := func(time.Duration) bool { return true }
	for _, test := range []struct {
		name                 string
		tokens               int
		peerLives            func(time.Duration) bool
		avoided, interrupted time.Duration
	}{
		{"beside a busy peer", 0, always, 4500 * time.Millisecond, 19500 * time.Millisecond},
		{"beside a peer that lives only in its probes", 0, func(at time.Duration) bool { return at >= 8*s && at%(4*s) == 0 }, 4500 * time.Millisecond, 24 * s},
		{"in a prefill of 100,000 tokens", 100_000, always, 29500 * time.Millisecond, 102 * s},
		{"in a paused fleet", 0, func(time.Duration) bool { return false }, 4500 * time.Millisecond, 0},
		{"in a fleet that pauses over 10 s", 0, func(at time.Duration) bool { return at < 10*s }, 4500 * time.Millisecond, 0},
		{"after the others go on", 0, func(at time.Duration) bool { return at >= 220*s }, 4500 * time.Millisecond, 235 * s},
	} {
		if avoided, interrupted := playSilence(test.tokens, 10*time.Minute, test.peerLives); avoided != test.avoided || interrupted != test.interrupted {
			t.Errorf("%s: avoided at %v and interrupted at %v, want %v and %v", test.name, avoided, interrupted, test.avoided, test.interrupted)
		}
	}
}

func TestWorkIsTakenOnlyBesideAPeerThatLivesAndHasLived(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tokens := rapid.IntRange(0, 50_000).Draw(t, "tokens")
		lives := rapid.SliceOfN(rapid.Bool(), 40, 40).Draw(t, "whether a peer lives, for each 3 s")
		peerLives := func(at time.Duration) bool { return lives[at/(3*time.Second)] }
		livedWithin := func(at, span time.Duration) (lived bool) {
			for earlier := max(SampleInterval, at-span); earlier <= at; earlier += SampleInterval {
				lived = lived || peerLives(earlier)
			}
			return lived
		}
		_, interrupted := playSilence(tokens, 2*time.Minute, peerLives)
		if interrupted == 0 {
			return
		}
		if interrupted < time.Duration(tokens)*time.Millisecond || !livedWithin(interrupted, defaultLimits.quiet) {
			t.Fatalf("interrupted at %v, within the prefill or with no peer just alive", interrupted)
		}
		for at := interrupted - defaultLimits.outlived; at < interrupted; at += SampleInterval {
			if !livedWithin(at, defaultLimits.stale) {
				t.Fatalf("interrupted at %v, though the fleet was paused at %v", interrupted, at)
			}
		}
	})
}

func TestRequestsPlacedAtOneMomentAreInterruptedInTheirOrder(t *testing.T) {
	f := newFleet(Options{}, record.Regular)
	var leases []*Lease
	for range 20 {
		leases = append(leases, f.sendTo(0))
	}
	f.interrupt(f.workers[0].Server, epoch)
	for i, notice := range noticesOf[Interrupted](f) {
		if notice.Lease != leases[i] {
			t.Fatalf("interruption %d is of another lease", i)
		}
	}
}
