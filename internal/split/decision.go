package split

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

const decisionVersion = 1

// A decision is what the operator last set or removed. It is both the stored file and
// the replicas' message. The later of two wins, so one may be lost, doubled or late.
type decision struct {
	Version int       `json:"version"`
	At      time.Time `json:"at"`
	// Split is zero once it has been removed.
	Split Split `json:"split,omitzero"`
	// Replaces is what was configured when it was set.
	Replaces Split `json:"replaces,omitzero"`
}

// next comes after d, even if the clock of d's router is ahead.
func (d decision) next(now time.Time, s, replaces Split) decision {
	if now = now.UTC(); !now.After(d.At) {
		now = d.At.Add(time.Nanosecond)
	}
	return decision{Version: decisionVersion, At: now, Split: s, Replaces: replaces}
}

// ended comes after d, but before anything that the operator has decided since.
func (d decision) ended() decision { return d.next(time.Time{}, Split{}, Split{}) }

// before ends whatever d has replaced, and leaves d in force where it is known.
func (d decision) before() decision {
	return decision{Version: decisionVersion, At: d.At.Add(-time.Nanosecond)}
}

// suits is false for a split that was set under another configuration.
func (d decision) suits(configured Split) bool {
	return d.Split.IsZero() || d.Replaces.Equal(configured)
}

func (d decision) isAfter(other decision) bool {
	return cmp.Or(d.At.Compare(other.At), bytes.Compare(d.encode(), other.encode())) > 0
}

func (d decision) encode() []byte {
	text, _ := json.Marshal(d) // its splits and its time have been checked
	return append(text, '\n')
}

func decodeDecision(text []byte) (d decision, err error) {
	err = json.Unmarshal(text, &d)
	switch {
	case d.Version > decisionVersion:
		err = fmt.Errorf("a newer release wrote it, in version %d, and this one reads version %d", d.Version, decisionVersion)
	case err == nil && (d.Version != decisionVersion || d.At.UTC().Year() < 1970 || d.At.UTC().Year() > 9000):
		err = errors.New("it has no version or no time")
	}
	if err = cmp.Or(err, d.Split.Check(), d.Replaces.Check()); err != nil {
		return decision{}, err
	}
	d.At = d.At.UTC()
	return d, nil
}
