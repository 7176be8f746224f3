package dashboard

import (
	"math"
	"math/bits"
	"time"
)

// Each doubling of a duration has eight buckets, so the middle of one is within
// 6.25% of all that it holds from 128 µs up. The last takes whatever is over 4 hours.
const (
	histogramUnit = 16 * time.Microsecond
	mantissaBits  = 3
	bucketCount   = 28 << mantissaBits
)

type histogram [bucketCount]uint32

func (h *histogram) add(d time.Duration) {
	units := uint64(max(0, d/histogramUnit))
	shift := max(0, bits.Len64(units)-mantissaBits-1)
	h[min(shift<<mantissaBits+int(units>>shift), bucketCount-1)]++
}

func (h *histogram) merge(other *histogram) {
	for i, count := range other {
		h[i] += count
	}
}

func bucketStartSecs(bucket int) float64 {
	shift := max(0, bucket>>mantissaBits-1)
	return float64((bucket-shift<<mantissaBits)<<shift) * histogramUnit.Seconds()
}

// percentiles is nil if the histogram is empty.
func (h *histogram) percentiles() *percentiles {
	var total float64
	for _, count := range h {
		total += float64(count)
	}
	if total == 0 {
		return nil
	}
	at := func(percent float64) float64 {
		bucket := 0
		for left := math.Ceil(total * percent / 100); left > float64(h[bucket]); bucket++ {
			left -= float64(h[bucket])
		}
		return rounded((bucketStartSecs(bucket) + bucketStartSecs(bucket+1)) / 2)
	}
	return &percentiles{P50: at(50), P95: at(95), P99: at(99)}
}

// rounded drops the digits that would only lengthen the JSON.
func rounded(value float64) float64 { return math.Round(value*1e6) / 1e6 }
