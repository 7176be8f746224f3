package policies

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Options tunes the built-in policies. The zero value works.
type Options struct {
	// CacheThreshold is the share of a prompt, from 0 to 1, that a worker must
	// exceed for its cache to count under cache_threshold.
	//
	// It and the two balance thresholds take their defaults only if all three
	// are zero. Otherwise each is taken as it is, zero included, so start from
	// [DefaultOptions] to change one.
	CacheThreshold float64

	// BalanceAbsThreshold is by how much the busiest worker must exceed the
	// idlest before load overrides cache_threshold or bucket. The first counts
	// requests in flight, the second recent prompt tokens.
	BalanceAbsThreshold int

	// BalanceRelThreshold is the factor, at least 1, by which it must also do so.
	BalanceRelThreshold float64

	// MaxIdle is how long a routing key keeps its worker without a request,
	// under manual. Zero means 4 hours.
	MaxIdle time.Duration

	// AssignmentMode is how manual finds a worker for a new routing key:
	// "random", "min_load" (fewest requests in flight) or "min_group" (fewest
	// routing keys in flight). Empty means "random".
	AssignmentMode string

	// BucketAdjustInterval is how often bucket fits its ranges to the traffic.
	// Zero means 5 s.
	BucketAdjustInterval time.Duration

	// PrefixTokenCount is how much of a prompt prefix_hash hashes. It is rounded
	// down to whole blocks of 64 tokens, and is at least one. Zero means 256.
	PrefixTokenCount int

	// PrefixHashLoadFactor is the multiple, at least 1, of the mean load above
	// which prefix_hash passes a worker over. Zero means 1.25.
	PrefixHashLoadFactor float64
}

const (
	assignRandom   = "random"
	assignMinLoad  = "min_load"
	assignMinGroup = "min_group"
)

var assignmentModes = []string{assignRandom, assignMinLoad, assignMinGroup}

// DefaultOptions returns the defaults, which are sglang_router's.
func DefaultOptions() Options { return Options{}.withDefaults() }

func (o Options) withDefaults() Options {
	// Zero is a useful value for two of the thresholds, but all three are never
	// zero on purpose: the relative one is at least 1.
	if o.CacheThreshold == 0 && o.BalanceAbsThreshold == 0 && o.BalanceRelThreshold == 0 {
		o.CacheThreshold, o.BalanceAbsThreshold, o.BalanceRelThreshold = hitShare, 64, 1.5
	}
	o.MaxIdle = cmp.Or(o.MaxIdle, 4*time.Hour)
	o.AssignmentMode = cmp.Or(o.AssignmentMode, assignRandom)
	o.BucketAdjustInterval = cmp.Or(o.BucketAdjustInterval, 5*time.Second)
	o.PrefixTokenCount = cmp.Or(o.PrefixTokenCount, 256)
	o.PrefixHashLoadFactor = cmp.Or(o.PrefixHashLoadFactor, 1.25)
	return o
}

func (o Options) check() error {
	switch {
	case o.CacheThreshold < 0 || o.CacheThreshold > 1 || math.IsNaN(o.CacheThreshold):
		return fmt.Errorf("cache threshold %v is not a share of the prompt; use a number from 0 to 1", o.CacheThreshold)
	case o.BalanceAbsThreshold < 0:
		return fmt.Errorf("absolute balance threshold %d is negative; use 0 or more requests", o.BalanceAbsThreshold)
	case o.BalanceRelThreshold < 1 || math.IsNaN(o.BalanceRelThreshold):
		return fmt.Errorf("relative balance threshold %v is not a ratio of most load to least; use 1 or more", o.BalanceRelThreshold)
	case o.MaxIdle < 0:
		return fmt.Errorf("maximum idle time %v is negative; use a positive time", o.MaxIdle)
	case !slices.Contains(assignmentModes, o.AssignmentMode):
		return fmt.Errorf("unknown assignment mode %q; use one of %s", o.AssignmentMode, strings.Join(assignmentModes, ", "))
	case o.BucketAdjustInterval < 0:
		return fmt.Errorf("bucket adjust interval %v is negative; use a positive time", o.BucketAdjustInterval)
	case o.PrefixTokenCount < 0:
		return fmt.Errorf("prefix token count %d is negative; use 1 or more tokens", o.PrefixTokenCount)
	case o.PrefixHashLoadFactor < 1 || math.IsNaN(o.PrefixHashLoadFactor):
		return fmt.Errorf("prefix hash load factor %v is not a multiple of the mean load; use 1 or more", o.PrefixHashLoadFactor)
	}
	return nil
}

// outOfBalance reports whether the heaviest load exceeds the lightest by both thresholds.
func (o *Options) outOfBalance(least, most int) bool {
	return most-least > o.BalanceAbsThreshold && float64(most) > float64(least)*o.BalanceRelThreshold
}
