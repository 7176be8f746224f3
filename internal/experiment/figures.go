package experiment

import (
	"math/big"
	"strconv"
)

// A report's figures are written as the dashboard writes them, so that it reads the same everywhere.

// Fixed writes a finite value with that many decimals. It rounds a half up, as JavaScript does and package fmt does not.
func Fixed(value float64, decimals int) string {
	return new(big.Rat).SetFloat64(value).FloatString(decimals)
}

// FormatShare writes a share as a percentage.
func FormatShare(share float64) string { return Fixed(100*share, 1) + "%" }

// FormatLatency takes seconds.
func FormatLatency(secs float64) string {
	text, unit := Fixed(1000*secs, 0), " ms"
	if secs >= 0.9995 {
		text, unit = strconv.FormatFloat(secs, 'g', 3, 64), " s"
	} else if secs < 0.01 {
		text = Fixed(1000*secs, 1)
	}
	rounded, _ := strconv.ParseFloat(text, 64) // to drop an exponent, or a trailing zero
	return strconv.FormatFloat(rounded, 'f', -1, 64) + unit
}
