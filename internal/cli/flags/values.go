package flags

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// maxDuration leaves room to add or multiply durations without overflow.
const maxDuration = 10 * 365 * 24 * time.Hour

// String declares a flag with one value. As with every kind of flag, the
// default is what the variable holds now.
func (s *Set) String(v *string, name, help string) *Flag {
	return s.declare(&Flag{
		name: name, help: help, arity: oneValue, placeholder: "TEXT", defaultText: *v, variable: v,
		store: func(text string) error { *v = text; return nil },
	})
}

// Bool declares a switch. It also takes --name=true and --name=false.
func (s *Set) Bool(v *bool, name, help string) *Flag {
	f := &Flag{name: name, help: help, arity: noValue, variable: v}
	if *v {
		f.defaultText = "true"
	}
	f.store = func(text string) (err error) {
		*v, err = ParseBool(text)
		return err
	}
	return s.declare(f)
}

// ParseBool reads a switch's value, in any of the ways that variables and YAML
// files spell one.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "t", "yes", "on", "1":
		return true, nil
	case "false", "f", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false; give one of the two", Quote(text))
}

// Int declares a whole number.
func (s *Set) Int(v *int, name, help string) *Flag {
	return s.declare(integerFlag(v, strconv.IntSize, name, help))
}

// Int64 declares a whole number.
func (s *Set) Int64(v *int64, name, help string) *Flag {
	return s.declare(integerFlag(v, 64, name, help))
}

func integerFlag[T int | int64](v *T, bits int, name, help string) *Flag {
	f := numberFlag(v, name, help, "N", strconv.FormatInt(int64(*v), 10))
	f.store = func(text string) error {
		n, err := strconv.ParseInt(text, 10, bits)
		if errors.Is(err, strconv.ErrRange) {
			return fmt.Errorf("%s has too many digits; give %s", Quote(text), f.bounds.describe("a whole number"))
		}
		if err != nil {
			return fmt.Errorf("%s is not a whole number; give %s", Quote(text), f.bounds.describe("one in digits"))
		}
		if !f.bounds.contains(float64(n)) {
			return fmt.Errorf("%d is out of range; give %s", n, f.bounds.describe("a whole number"))
		}
		*v = T(n)
		return nil
	}
	return f
}

// Float declares a finite number.
func (s *Set) Float(v *float64, name, help string) *Flag {
	f := numberFlag(v, name, help, "X", formatNumber(*v))
	return s.declare(f.storingNumbers("a number", func(x float64) { *v = x }))
}

// Seconds declares a duration of zero or more, written as a number of seconds.
func (s *Set) Seconds(v *time.Duration, name, help string) *Flag {
	return s.declare(durationFlag(v, time.Second, "seconds", "SECS", name, help))
}

// Milliseconds declares a duration of zero or more, written as a number of
// milliseconds.
func (s *Set) Milliseconds(v *time.Duration, name, help string) *Flag {
	return s.declare(durationFlag(v, time.Millisecond, "milliseconds", "MS", name, help))
}

func durationFlag(v *time.Duration, unit time.Duration, unitName, placeholder, name, help string) *Flag {
	f := numberFlag(v, name, help, placeholder, formatNumber(float64(*v)/float64(unit)))
	return f.Range(0, float64(maxDuration/unit)).storingNumbers("a number of "+unitName, func(x float64) {
		*v = time.Duration(math.Round(x * float64(unit)))
		if x > 0 {
			*v = max(*v, 1) // Zero often means "off", so never round down to it.
		}
	})
}

// Strings declares a list. Values are separated by spaces, the flag may be
// repeated, and every value applies. The first one replaces the default.
func (s *Set) Strings(v *[]string, name, help string) *Flag {
	f := &Flag{name: name, help: help, arity: manyValues, placeholder: "TEXT", defaultText: strings.Join(*v, " "), variable: v}
	f.store = func(text string) error {
		if f.values == 0 {
			*v = nil
		}
		*v = append(*v, text)
		return nil
	}
	return s.declare(f)
}

// Each declares a list, written as for Strings, whose values add reads in order.
func (s *Set) Each(add func(value string) error, name, help string) *Flag {
	var texts []string
	return s.declare(&Flag{
		name: name, help: help, arity: manyValues, placeholder: "TEXT", variable: &texts,
		store: func(text string) error {
			texts = append(texts, text)
			return add(text)
		},
	})
}

// Floats declares a list of finite numbers, written as for Strings.
func (s *Set) Floats(v *[]float64, name, help string) *Flag {
	defaults := make([]string, len(*v))
	for i, x := range *v {
		defaults[i] = formatNumber(x)
	}
	f := numberFlag(v, name, help, "X", strings.Join(defaults, " "))
	f.arity, f.words = manyValues, true
	return s.declare(f.storingNumbers("a number", func(x float64) {
		if f.values == 0 {
			*v = nil
		}
		*v = append(*v, x)
	}))
}

func numberFlag(variable any, name, help, placeholder, defaultText string) *Flag {
	return &Flag{
		name: name, help: help, arity: oneValue, placeholder: placeholder, defaultText: defaultText, variable: variable,
		bounds: bounds{lowest: math.Inf(-1), highest: math.Inf(1)},
	}
}

// storingNumbers passes each finite number within the bounds to store. what names one in an error.
func (f *Flag) storingNumbers(what string, store func(float64)) *Flag {
	f.store = func(text string) error {
		x, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(x) || math.IsInf(x, 0) {
			return fmt.Errorf("%s is not a finite number; give %s", Quote(text), f.bounds.describe(what))
		}
		if !f.bounds.contains(x) {
			return fmt.Errorf("%s is out of range; give %s", Quote(text), f.bounds.describe(what))
		}
		store(x)
		return nil
	}
	return f
}

// bounds is the range of a numeric flag.
type bounds struct {
	lowest, highest float64
	exclusive       bool // lowest itself is refused
}

func (b bounds) contains(x float64) bool {
	return x <= b.highest && (x > b.lowest || x == b.lowest && !b.exclusive)
}

func (b bounds) describe(what string) string {
	lowest, highest := formatNumber(b.lowest), formatNumber(b.highest)
	hasLowest, hasHighest := !math.IsInf(b.lowest, 0), !math.IsInf(b.highest, 0)
	switch {
	case b.exclusive && hasHighest:
		return what + " above " + lowest + ", up to " + highest
	case b.exclusive:
		return what + " above " + lowest
	case hasLowest && hasHighest:
		return what + " from " + lowest + " to " + highest
	case hasLowest:
		return what + ", " + lowest + " or more"
	case hasHighest:
		return what + " up to " + highest
	}
	return what
}

func formatNumber(x float64) string { return strconv.FormatFloat(x, 'f', -1, 64) }

// Quote makes a user's text fit in a one-line error: escaped, and cut if long.
func Quote(text string) string {
	const maxBytes = 120
	if len(text) > maxBytes {
		return strconv.Quote(text[:maxBytes]) + "..."
	}
	return strconv.Quote(text)
}

// plain is Quote, without the quotes for text that needs none.
func plain(text string) string {
	if quoted := Quote(text); quoted != `"`+text+`"` {
		return quoted
	}
	return text
}
