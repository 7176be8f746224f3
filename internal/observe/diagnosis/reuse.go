package diagnosis

import (
	"time"

	"github.com/warmpath/warmpath/internal/observe/histogram"
)

const (
	// minReuses is the least that the sample is trusted with (TestReuseSeconds, TestWhatALargerCacheIsSaidToBring).
	minReuses = 50
	// maxSampleError is the factor by which the sample may understate what a cache loses (the second test).
	maxSampleError = 2
)

// reuse counts the tokens that came back: by the tokens that were used in the
// meantime, and by the time that had passed.
type reuse struct {
	depthTokens, gapMillis histogram.Histogram
	// tooDeep had left the stack.
	tooDeep, samples int64
}

// count takes keys of the sample that each stand for keyTokens.
func (r *reuse) count(depthTokens int64, gap time.Duration, keys, keyTokens int64) {
	if keys > 0 {
		r.depthTokens.Add(float64(depthTokens), keys*keyTokens)
		r.gapMillis.Add(float64(gap.Milliseconds()), keys*keyTokens)
		r.samples += keys
	}
}

func (r *reuse) add(other *reuse) {
	r.depthTokens.Merge(&other.depthTokens)
	r.gapMillis.Merge(&other.gapMillis)
	r.tooDeep += other.tooDeep
	r.samples += other.samples
}

// lostBy returns the tokens that came back too late for one cache of that size.
func (r *reuse) lostBy(cacheTokens float64) float64 {
	return float64(r.tooDeep) + r.depthTokens.Above(cacheTokens)
}

// leastUseful is what a pool keeps even if all its workers hold the same.
func (s poolSize) leastUseful() float64 { return ratio(s.tokens, 2*int64(s.workers)) }

// droppedEarly reports whether most evicted tokens came back before any cache could have filled.
func (v *view) droppedEarly() bool {
	return v.whole.reuse.samples >= minReuses && maxSampleError*v.whole.reuse.lostBy(v.size.leastUseful()) < float64(v.whole.totals.causes.Evicted)
}

// cacheSizes estimates the hit rate with other sizes of cache. A pool is worth
// less than one cache of its size: workers hold copies, and running answers take
// room. So it first finds the size of one cache that loses what the pool does (TestWhatALargerCacheIsSaidToBring).
func (v *view) cacheSizes() []CacheSize {
	all, reused, size := &v.whole.totals, &v.whole.reuse, v.size
	if size.tokens == 0 {
		return []CacheSize{}
	}
	hits, evicted := float64(all.prompt-all.uncached()), float64(all.causes.Evicted)
	useful := float64(size.tokens)
	for reused.lostBy(useful) < evicted && useful > size.leastUseful() {
		useful *= 0.95
	}
	lost := reused.lostBy(useful)
	var sizes []CacheSize
	for _, scale := range []float64{0.5, 1, 2, 4} {
		gain := lost - reused.lostBy(scale*useful)
		if gain > 0 {
			// Beyond the sample's error, what was evicted so soon was not for want of room (TestOtherCacheSizesAreEstimated).
			gain *= min(evicted/lost, maxSampleError)
		}
		sizes = append(sizes, CacheSize{scale, int64(scale * float64(size.tokens)), max(0, ratio(hits+gain, float64(all.prompt)))})
	}
	return sizes
}

// ReuseSeconds returns a quantile of the time after which recent prompt tokens
// came back, over all models. It reports false if too few have.
func (a *Analyzer) ReuseSeconds(now time.Time, quantile float64) (seconds float64, known bool) {
	views, _ := a.copySums(now)
	var all reuse
	for _, v := range views {
		all.add(&v.whole.reuse)
	}
	if all.samples < minReuses {
		return 0, false
	}
	return all.gapMillis.Quantile(quantile) / 1000, true
}
