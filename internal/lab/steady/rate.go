package steady

import (
	"fmt"
	"time"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

const (
	// Up to this many times a rate is about that rate.
	sameRate = 1.25
	// Under this many hits on passing text for each new token, it matters little how soon that returns.
	fewHits = 0.1
	// In a library, chance alone gives two or three such hits for each text that is used twice and far apart.
	chanceHits = 3
)

// Cautions say why a result at that rate may not be the one that its reader wants. Each goes on from the recording's name.
func (r *Recording) Cautions(rate float64) (cautions []string) {
	if r.span == 0 {
		return nil
	}
	newTokens := r.prefixes.passing
	for i := range r.openings {
		newTokens += float64(contextOf(nil, r.openings[i].Turns))
	}
	// Pauses within a session are kept, but the time between sessions that share a text shrinks.
	hits := r.prefixes.passingAgain - chanceHits*r.prefixes.lastingTwice
	if own := float64(r.requests) / r.span.Seconds(); rate > sameRate*own && hits > fewHits*newTokens {
		cautions = append(cautions, fmt.Sprintf("is played faster than its own %.3g requests/s, so its prompts return sooner, and hit the cache more than they would "+
			"if the added load came from more users. Every fleet then looks better than it is. For a safer figure, find the workers at its own rate, and multiply.", own))
	}
	if r.peak > sameRate {
		cautions = append(cautions, fmt.Sprintf("has %.1f times its mean rate in its busiest hour, and a rate here is the mean. "+
			"To size for a peak rate, cut the file to that hour.", r.peak))
	}
	return cautions
}

func (r *Recording) findPeak(sessions []replay.Session) {
	if r.span < 2*time.Hour {
		return
	}
	first, inHour := 0, 0
	for i := range sessions {
		for inHour += len(sessions[i].Turns); sessions[i].Start-sessions[first].Start >= time.Hour; first++ {
			inHour -= len(sessions[first].Turns)
		}
		r.peak = max(r.peak, float64(inHour)*r.span.Hours()/float64(r.requests))
	}
}
