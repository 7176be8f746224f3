package report

import (
	"math"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

const noFigure = "n/a"

// formatFigure formats a known figure with format, and says what any other is.
func formatFigure(f Figure, format func(float64) string) string {
	switch {
	case f.Known():
		return format(float64(f))
	case f == failed:
		return "failed"
	default:
		return noFigure
	}
}

// number shows three significant digits, or all of a whole part that has more.
func number(value float64) string {
	if value == 0 {
		return "0"
	}
	// 9.996 has the decimals of 10.0.
	magnitude := int(math.Floor(math.Log10(value / 0.9995)))
	if decimals := 2 - magnitude; decimals > 0 {
		return strconv.FormatFloat(value, 'f', min(decimals, 9), 64)
	}
	digits := strconv.FormatFloat(value, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// short is number without trailing zeros, for settings and ticks.
func short(value float64) string {
	text := number(value)
	if strings.Contains(text, ".") {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	return text
}

// money has three significant digits, which is more than a simulation knows.
func money(amount float64) string { return number(replay.Significant(amount, 3)) }

// seconds stops at a millisecond.
func seconds(value float64) string {
	if value < 0.1 {
		return strconv.FormatFloat(value, 'f', 3, 64)
	}
	return number(value)
}

func milliseconds(seconds float64) string { return number(1000 * seconds) }

func duration(seconds float64) string {
	if seconds < 1 {
		return short(1000*seconds) + " ms"
	}
	return short(seconds) + " s"
}

// percent never rounds up to 100%, which would hide a miss.
func percent(share float64) string {
	if share < 1 {
		share = min(share, 0.999)
	}
	return strconv.FormatFloat(100*share, 'f', 1, 64) + "%"
}

func times(ratio float64) string {
	if ratio > 0 && ratio < 0.001 {
		return "<0.001×"
	}
	if ratio >= 0.1 && ratio < 1 {
		return strconv.FormatFloat(ratio, 'f', 2, 64) + "×"
	}
	return seconds(ratio) + "×"
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return short(float64(n)) + " " + noun
}

func unlessZero[T comparable](value T, text string) string {
	var zero T
	if value == zero {
		return ""
	}
	return text
}

// join leaves out empty parts.
func join(separator string, parts ...string) string {
	return strings.Join(filter(parts, func(part string) bool { return part != "" }), separator)
}

func (c *Case) goalPercent() string { return strconv.FormatFloat(100*c.goal(), 'g', 6, 64) + "%" }

func (c *Case) limits() string {
	return join(" and ",
		unlessZero(c.FirstTokenLimitSeconds, duration(c.FirstTokenLimitSeconds)+" to the first token"),
		unlessZero(c.PerTokenLimitSeconds, duration(c.PerTokenLimitSeconds)+" per output token"))
}

// compact fits a large count beside an axis.
func compact(value float64) string {
	switch {
	case value >= 1e9:
		return short(value/1e9) + "G"
	case value >= 1e6:
		return short(value/1e6) + "M"
	case value >= 1e4:
		return short(value/1e3) + "k"
	default:
		return short(value)
	}
}
