package harness

import (
	"math"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// Mean is NaN for no values.
func Mean(values []float64) float64 {
	var sum float64
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}

// Median is the higher of the middle two, for an even count.
func Median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// Rounded keeps the four decimals that are worth storing.
func Rounded(value float64) float64 { return math.Round(value*1e4) / 1e4 }

// OwnCPU is the CPU time that this process has used, the garbage collector's included.
func OwnCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// LiveHeapMB is what this process's heap holds after a collection.
func LiveHeapMB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves pooled buffers
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / 1e6
}
