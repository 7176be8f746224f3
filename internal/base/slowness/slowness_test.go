package slowness

import (
	"math"
	"testing"
)

func wantEstimate(t *testing.T, f *Fit, wantPrefill, wantDecode float64) {
	t.Helper()
	if prefill, decode := f.Estimate(4); !(math.Abs(prefill/wantPrefill-1) < 0.05 && math.Abs(decode/wantDecode-1) < 0.05) {
		t.Errorf("prefill is %.2f and decode %.2f times as slow, want %v and %v", prefill, decode, wantPrefill, wantDecode)
	}
}

func addWorker(f *Fit, samples int, prefill, decode float64) {
	for i := range samples {
		share := float64(i%5) / 4
		f.Add(share, share*prefill+(1-share)*decode)
	}
}

func TestPrefillIsToldFromDecode(t *testing.T) {
	var f Fit
	wantEstimate(t, &f, 1, 1)
	addWorker(&f, 50, 3, 1)
	wantEstimate(t, &f, 3, 1)
}

func TestSamplesThatAreAlikeGiveTheMean(t *testing.T) {
	var f Fit
	f.Add(0.300, 1.9)
	f.Add(0.301, 2.1)
	wantEstimate(t, &f, 2, 2)
}

func TestANoisyLineIsNotFollowedBelowZero(t *testing.T) {
	var f Fit
	f.Add(0.1, 3)
	f.Add(0.3, 1)
	wantEstimate(t, &f, 0.5, 3.6)
}

func TestMergedFitsWeighEverySampleEqually(t *testing.T) {
	var merged, other Fit
	merged.Merge(other)
	addWorker(&merged, 30, 1, 1)
	addWorker(&other, 10, 5, 1)
	merged.Merge(other)
	wantEstimate(t, &merged, 2, 1)
}

func TestAWindowForgetsOldSamples(t *testing.T) {
	f := Fit{Window: 32}
	addWorker(&f, 1000, 1, 1)
	addWorker(&f, 200, 3, 2)
	wantEstimate(t, &f, 3, 2)
}
