// Package split divides sessions between groups of workers. A Split is the
// rule, and a Manager knows which is in force, stores it and shares it.
package split

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
)

const (
	// MaxGroups bounds a split's groups, and so the values of a metric's label.
	MaxGroups = 16

	maxNameBytes = 512
	maxWeight    = 1e9
)

// A Split gives each group a share of the sessions. The zero value is no split.
// It has a Label or an Alias. Nobody changes Weights once it has been passed on.
type Split struct {
	// Label makes a group of each model's workers that have one value of this label.
	Label string `json:"label,omitempty"`
	// Alias makes a group of each model, and divides the requests that ask for this name.
	Alias string `json:"alias,omitempty"`
	// Weights are by group, and need not sum to 100.
	Weights map[string]float64 `json:"weights,omitempty"`
}

// IsZero reports whether s is no split.
func (s Split) IsZero() bool { return s.Label == "" && s.Alias == "" && len(s.Weights) == 0 }

// Equal reports whether the two are spelled the same.
func (s Split) Equal(other Split) bool {
	return s.Label == other.Label && s.Alias == other.Alias && maps.Equal(s.Weights, other.Weights)
}

// Clone returns a split whose Weights may be changed.
func (s Split) Clone() Split {
	s.Weights = maps.Clone(s.Weights)
	return s
}

// Groups lists the groups, sorted.
func (s Split) Groups() []string { return slices.Sorted(maps.Keys(s.Weights)) }

// Has reports whether s names the group, with any weight.
func (s Split) Has(group string) bool {
	_, named := s.Weights[group]
	return named
}

// Share is the group's part of the sessions while all are healthy, from 0 to 1.
func (s Split) Share(group string) float64 {
	if s.Weights[group] == 0 {
		return 0
	}
	var sum float64
	for _, name := range s.Groups() {
		sum += s.Weights[name]
	}
	return s.Weights[group] / sum
}

// String is for logs and messages.
func (s Split) String() string {
	if s.IsZero() {
		return "none"
	}
	words := []string{cmp.Or(s.Label, s.Alias) + ":"}
	for _, group := range s.Groups() {
		words = append(words, fmt.Sprintf("%s=%v", group, s.Weights[group]))
	}
	return strings.Join(words, " ")
}

// Check returns why s makes no sense, whatever workers there are. No split is fine.
func (s Split) Check() error {
	switch {
	case s.IsZero():
		return nil
	case s.Label == "" && s.Alias == "":
		return errors.New("the split has weights but no label; name the workers' label, or an alias to divide between models")
	case s.Label != "" && s.Alias != "":
		return errors.New("the split has both a label and an alias; give one")
	case len(s.Weights) == 0:
		return errors.New("the split has no weights; give each group one, such as 90 for old and 10 for new")
	case len(s.Weights) > MaxGroups:
		return fmt.Errorf("the split has %d groups; keep to %d", len(s.Weights), MaxGroups)
	}
	if err := checkName("label or alias", s.Label+s.Alias); err != nil {
		return err
	}
	for _, group := range s.Groups() {
		if err := checkName("group", group); err != nil {
			return err
		}
		if weight := s.Weights[group]; !(weight >= 0 && weight <= maxWeight) {
			return fmt.Errorf("the group %q has the weight %v; use a number from 0 to %.0f", group, weight, maxWeight)
		}
	}
	if slices.Max(slices.Collect(maps.Values(s.Weights))) == 0 {
		return errors.New("all of the split's weights are 0; give some group more, or remove the split")
	}
	return nil
}

func checkName(kind, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("a %s has no name; give it one", kind)
	case len(name) > maxNameBytes:
		return fmt.Errorf("the %s %.40q... has %d bytes; keep to %d", kind, name, len(name), maxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.TrimSpace(name) != name:
		return fmt.Errorf("the %s %q has a character that cannot be printed, or a space at one end; take that out", kind, name)
	}
	return nil
}

// AddWeights reads words such as old=90.
func (s *Split) AddWeights(words ...string) error {
	if s.Weights == nil {
		s.Weights = make(map[string]float64)
	}
	for _, word := range words {
		group, number, _ := strings.Cut(word, "=")
		weight, err := strconv.ParseFloat(strings.TrimSuffix(number, "%"), 64)
		switch {
		case err != nil || math.IsNaN(weight) || math.IsInf(weight, 0):
			return fmt.Errorf("%.80q is not a group and its weight; write such as old=90 new=10, with spaces between groups", word)
		case s.Has(group):
			return fmt.Errorf("the group %.80q has two weights; give it one", group)
		}
		s.Weights[group] = weight
	}
	return nil
}

// Order lists the groups as a session prefers them, with those of weight 0 last. It is the same on every router.
//
// Each group draws a time for the session, at a rate of its weight, and the earliest wins. So a session
// changes its group only for one whose weight has grown beside that of its own, and a group
// that is passed over gives its sessions to the others in proportion.
func (s Split) Order(session uint64) []string {
	type draw struct {
		group string
		time  float64
	}
	draws := make([]draw, 0, MaxGroups)
	for group, weight := range s.Weights {
		var pair [16]byte
		binary.LittleEndian.PutUint64(pair[:], session)
		binary.LittleEndian.PutUint64(pair[8:], xxhash.Sum64String(group))
		uniform := (float64(xxhash.Sum64(pair[:])>>12) + 0.5) / (1 << 52)
		time := math.Inf(1)
		if weight > 0 {
			time = min(-math.Log(uniform)/weight, math.MaxFloat64)
		}
		draws = append(draws, draw{group, time})
	}
	slices.SortFunc(draws, func(a, b draw) int { return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.group, b.group)) })
	order := make([]string, len(draws))
	for i, d := range draws {
		order[i] = d.group
	}
	return order
}
