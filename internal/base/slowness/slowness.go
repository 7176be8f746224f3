// Package slowness estimates how much slower a worker is than a reference
// engine, at prefill and at decode, from durations that include both.
package slowness

// The costs of the reference engine, a dense 32B model on two H100s, in seconds.
const (
	PrefillTokenSeconds  = 55e-6
	DecodeStepSeconds    = 12e-3
	DecodeRequestSeconds = 30e-6 // per step, for each request in the batch
	DecodeContextSeconds = 42e-9 // per step, for each token in the batch
)

// minVariance is a ridge term. Samples whose prefill shares differ by much less
// than 0.05 cannot tell prefill from decode, so both come out near the mean.
// Scenario: TestSamplesThatAreAlikeGiveTheMean.
const minVariance = 0.05 * 0.05

// A Fit is a linear regression over durations. For each, x is the share of the
// reference engine's time that is prefill, and y is the measured time over the
// reference engine's. The zero value is empty, and weighs all samples equally.
type Fit struct {
	// Window, if not zero, is about how many of the latest samples count.
	Window int

	samples      int
	x, y, xx, xy float64 // means
}

// Add takes one sample.
func (f *Fit) Add(x, y float64) { f.Merge(Fit{samples: 1, x: x, y: y, xx: x * x, xy: x * y}) }

// Merge takes the samples of another fit, which must have no more than f.Window.
func (f *Fit) Merge(other Fit) {
	if other.samples == 0 {
		return
	}
	f.samples += other.samples
	if f.Window > 0 {
		f.samples = min(f.samples, f.Window)
	}
	parts := float64(f.samples) / float64(other.samples)
	f.x += (other.x - f.x) / parts
	f.y += (other.y - f.y) / parts
	f.xx += (other.xx - f.xx) / parts
	f.xy += (other.xy - f.xy) / parts
}

// Mean returns the mean of y, or zero if there are no samples.
func (f *Fit) Mean() float64 { return f.y }

// Estimate returns y where x is 1 and where it is 0, or ones if there are no
// samples. That extrapolates, so each is kept within a factor maxSkew of the mean.
func (f *Fit) Estimate(maxSkew float64) (prefill, decode float64) {
	if f.y == 0 {
		return 1, 1
	}
	slope := (f.xy - f.x*f.y) / (f.xx - f.x*f.x + minVariance)
	clamp := func(y float64) float64 { return min(max(y, f.y/maxSkew), f.y*maxSkew) }
	return clamp(f.y + slope*(1-f.x)), clamp(f.y - slope*f.x)
}
