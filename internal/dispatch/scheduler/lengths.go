package scheduler

import "math"

const (
	// A length's bin is its exponent and the first two bits of its mantissa, so each doubling has four.
	lengthBinShift = 50
	lengthBins     = 17 * 4
	lengthSamples  = 1024
	// The guess that lengths start from counts as this many answers.
	lengthPriorSamples = 8
)

// lengths is the distribution of recent answers' lengths.
type lengths struct {
	// shares[i] is that of the answers in the bins below i.
	shares [lengthBins + 1]float64
	count  float64
}

// newLengths guesses that answers are spread from a quarter of initialOutputTokens to four times that.
func newLengths() (d lengths) {
	from, _ := lengthBin(initialOutputTokens / 4)
	to, _ := lengthBin(initialOutputTokens * 4)
	for i := range d.shares {
		d.shares[i] = min(1, max(0, float64(i-from)/float64(to-from)))
	}
	d.count = lengthPriorSamples
	return d
}

// lengthBin also returns how far into its bin the length is.
func lengthBin(tokens float64) (bin int, part float64) {
	const width = 1 << lengthBinShift
	one := int64(math.Float64bits(1))
	position := min(max(one, int64(math.Float64bits(tokens)))-one, lengthBins*width-1)
	return int(position >> lengthBinShift), float64(position&(width-1)) / width
}

func (d *lengths) add(tokens float64) {
	d.count = min(d.count+1, lengthSamples)
	bin, _ := lengthBin(tokens)
	for i := range d.shares {
		d.shares[i] -= d.shares[i] / d.count
		if i > bin {
			d.shares[i] += 1 / d.count
		} else if d.shares[i] < 1e-9 {
			d.shares[i] = 0 // before it turns subnormal
		}
	}
}

// below is the share of answers that are shorter.
func (d *lengths) below(tokens float64) float64 {
	bin, part := lengthBin(tokens)
	return d.shares[bin] + part*(d.shares[bin+1]-d.shares[bin])
}
