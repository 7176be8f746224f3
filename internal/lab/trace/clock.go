package trace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

var unitNames = map[time.Duration]string{
	time.Second: "seconds", time.Millisecond: "milliseconds", time.Microsecond: "microseconds", time.Nanosecond: "nanoseconds",
}

// Only differences count, so a date with no zone may as well be UTC.
var zoneLayouts = [...]string{"Z07:00", "", "Z0700", "Z07"}

// clock reads the timestamps of one file. The first number settles the unit of all.
type clock struct {
	given time.Duration
	// usual is the format's unit for a time from the start, or zero if it has only dates.
	usual time.Duration

	unit time.Duration
	zone int // the layout that fitted last
}

func newClock(options Options, usual time.Duration) clock {
	return clock{given: options.TimeUnit, usual: usual}
}

// read returns the time since the Unix epoch, or since the trace began.
func (c *clock) read(value string) (time.Duration, error) {
	if value == "" {
		return 0, errors.New("timestamp is missing; give it on every line")
	}
	if date, ok := c.date(strings.Trim(value, `"`)); ok {
		return time.Duration(date.UnixNano()), nil
	}
	number, ok := parseNumber(value)
	if ok && c.unit == 0 {
		if c.unit = cmp.Or(c.given, unixUnit(number), c.usual); c.unit == 0 {
			return 0, errors.New("the timestamp is a number, where this format has dates; give its unit with --" + TimeUnitFlag)
		}
	}
	if !ok || number*float64(c.unit) >= math.MaxInt64/2 {
		return 0, errors.New("timestamp must be a time from the start or a Unix time, in one unit, with a decimal point and no other separator, " +
			"or a date with the year first, such as 2026-01-31T09:30:00.250Z")
	}
	whole, fraction := math.Modf(number)
	return time.Duration(whole)*c.unit + time.Duration(math.Round(fraction*float64(c.unit))), nil
}

func (c *clock) date(text string) (time.Time, bool) {
	if !strings.Contains(text, ":") {
		return time.Time{}, false
	}
	text = strings.Replace(strings.ReplaceAll(text, "/", "-"), " ", "T", 1)
	for range zoneLayouts {
		if date, err := time.Parse("2006-01-02T15:04:05"+zoneLayouts[c.zone], text); err == nil {
			return date, plausible(date)
		}
		c.zone = (c.zone + 1) % len(zoneLayouts)
	}
	return time.Time{}, false
}

// plausible keeps a date within what nanoseconds can count.
func plausible(date time.Time) bool { return date.Year() >= 1970 && date.Year() < 2200 }

// unixUnit tells the unit of a Unix time by its size. It is zero for a number too small to be one.
func unixUnit(number float64) time.Duration {
	switch {
	case number >= 1e17:
		return time.Nanosecond
	case number >= 1e14:
		return time.Microsecond
	case number >= 1e11:
		return time.Millisecond
	case number >= 1e9:
		return time.Second
	}
	return 0
}

func (c *clock) describe(t *Trace) {
	if c.unit == 0 {
		return
	}
	t.Flags = append(t.Flags, TimeUnitFlag)
	if c.given == 0 {
		t.Notes = append(t.Notes, fmt.Sprintf("Timestamps are taken to be %s; --%s changes that.", unitNames[c.unit], TimeUnitFlag))
	}
}
