// Package histogram counts values in buckets that are each 4% wide. Callers
// choose the unit, and serialize all calls.
package histogram

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"math"
)

// Growth is the ratio of each bucket to the one before: bucket i starts at Growth^i. Stored experiments depend on it.
const Growth = 1.04

// lastBucket starts at about 10^12, and takes all that is larger.
const lastBucket = 705

// A Histogram takes memory for the buckets from its least value to its greatest. The zero value is empty.
type Histogram struct {
	first  int
	counts []int64
}

// position is the bucket of a value, with a fraction for its place in it.
func position(value float64) float64 {
	return min(math.Log(max(1, value))/logGrowth, lastBucket)
}

var logGrowth = math.Log(Growth)

// Add counts a value that many times. One under 1 counts as 1.
func (h *Histogram) Add(value float64, count int64) {
	bucket := int(position(value))
	h.cover(bucket, bucket+1)
	h.counts[bucket-h.first] += count
}

// Merge adds another's counts.
func (h *Histogram) Merge(other *Histogram) {
	if len(other.counts) == 0 {
		return
	}
	h.cover(other.first, other.first+len(other.counts))
	for i, count := range other.counts {
		h.counts[other.first-h.first+i] += count
	}
}

// cover makes room for the buckets from first up to end.
func (h *Histogram) cover(first, end int) {
	if len(h.counts) == 0 {
		h.first = first
	}
	first, end = min(first, h.first), max(end, h.first+len(h.counts))
	if end-first > len(h.counts) {
		counts := make([]int64, end-first)
		copy(counts[h.first-first:], h.counts)
		h.first, h.counts = first, counts
	}
}

// All yields the buckets that are not empty, in order, with their counts.
func (h *Histogram) All() iter.Seq2[int, int64] {
	return func(yield func(int, int64) bool) {
		for i, count := range h.counts {
			if count != 0 && !yield(h.first+i, count) {
				return
			}
		}
	}
}

// Count returns the sum of the counts.
func (h *Histogram) Count() (total int64) {
	for _, count := range h.counts {
		total += count
	}
	return total
}

// Above returns about how many of the values are over this one.
func (h *Histogram) Above(value float64) (total float64) {
	edge := position(value)
	for bucket, count := range h.All() {
		total += float64(count) * min(max(0, float64(bucket+1)-edge), 1)
	}
	return total
}

// AtRank returns the value that has that many at or below it, or false if there are fewer in all.
func (h *Histogram) AtRank(rank float64) (float64, bool) {
	for bucket, count := range h.All() {
		if rank <= float64(count) {
			return math.Pow(Growth, float64(bucket)+rank/float64(count)), true
		}
		rank -= float64(count)
	}
	return 0, false
}

// Quantile takes a share from 0 to 1. It is zero if the histogram is empty.
func (h *Histogram) Quantile(share float64) float64 {
	value, _ := h.AtRank(share * float64(h.Count()))
	return value
}

// MarshalJSON writes an object from each bucket's number to its count.
func (h Histogram) MarshalJSON() ([]byte, error) {
	return json.Marshal(maps.Collect(h.All()))
}

// UnmarshalJSON leaves it to the caller to judge the counts.
func (h *Histogram) UnmarshalJSON(text []byte) error {
	var counts map[int]int64
	if err := json.Unmarshal(text, &counts); err != nil {
		return err
	}
	*h = Histogram{}
	for bucket, count := range counts {
		if bucket < 0 || bucket > lastBucket {
			return fmt.Errorf("a histogram has no bucket %d", bucket)
		}
		h.cover(bucket, bucket+1)
		h.counts[bucket-h.first] = count
	}
	return nil
}
