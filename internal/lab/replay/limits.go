package replay

import "time"

// Limits is the service that a request is owed. A limit of zero is no limit.
type Limits struct {
	FirstToken time.Duration
	// PerToken bounds the mean time between an answer's tokens.
	PerToken time.Duration
	// LongestWait, if set, is owed by a whole run: that no request fails, or waits longer for its first token.
	LongestWait time.Duration
}

// Spoils reports whether the request breaks LongestWait.
func (l Limits) Spoils(r *Result) bool {
	return l.LongestWait > 0 && (r.Err != nil || r.FirstToken > l.LongestWait)
}

// Met reports whether the request succeeded within the limits.
func (l Limits) Met(r *Result) bool {
	if r.Err != nil || l.FirstToken > 0 && r.FirstToken > l.FirstToken {
		return false
	}
	return l.PerToken <= 0 || r.PerToken() <= l.PerToken
}
