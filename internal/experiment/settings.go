package experiment

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/text"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

const (
	maxPairs   = 1000
	maxSeconds = 24 * 60 * 60
	// A period's figures are divided by the time that it measures.
	minMeasuredSecs = 0.01
)

// DefaultSettings lacks only the arms. It takes 12 hours, or 6 for groups. Its washout
// outlasts nine tenths of the reuse in the Mooncake conversation trace (531 s).
func DefaultSettings() Settings {
	return Settings{
		PeriodSecs: 1800, WashoutSecs: 600, Pairs: 12, TTFTSLOSecs: 2, TokenAllowanceSecs: 0.05,
		MaxErrorRise: 0.05, MaxShareDrop: 0.25, MaxLatencyRatio: 3,
	}
}

// parseSettings fills in the defaults, and leaves checking to Start.
func parseSettings(body []byte) (Settings, error) {
	defaults := DefaultSettings()
	s := defaults
	// JSON has no NaN, so it marks what was left out.
	s.PeriodSecs, s.WashoutSecs, s.CandidateShare = math.NaN(), math.NaN(), math.NaN()
	if err := decodeStrictly(body, &s, `{"control": "cache_aware", "candidate": "least_load"}`); err != nil {
		return s, err
	}
	switch {
	case math.IsNaN(s.CandidateShare):
		s.CandidateShare = 0
	case s.CandidateShare == 0:
		return s, s.badShare()
	}
	if math.IsNaN(s.PeriodSecs) {
		s.PeriodSecs = defaults.PeriodSecs
		if s.WashoutSecs > defaults.WashoutSecs {
			s.PeriodSecs = min(3*s.WashoutSecs, maxSeconds)
		}
	}
	if math.IsNaN(s.WashoutSecs) {
		s.WashoutSecs = min(defaults.WashoutSecs, s.PeriodSecs/3)
	}
	return s, nil
}

func decodeStrictly[T any](body []byte, into *T, example string) error {
	decoder := json.NewDecoder(bytes.NewReader(text.Decode(body)))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil {
		_, err = decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		return invalidf("there is more after the body's JSON; send one object, such as %s", example)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		want := map[string]string{"string": "a string", "int": "a whole number, such as 12", "float64": "a number"}[wrong.Type.Name()]
		return invalidf("%s has the wrong type; give %s", flags.Quote(wrong.Field), want)
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return invalidf("there is no field %.80s; the fields are %s", name, strings.Join(fieldsOf[T](), ", "))
	}
	return invalidf("the body is not a JSON object; send one such as %s", example)
}

func fieldsOf[T any]() (names []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		names = append(names, strings.TrimSuffix(field.Tag.Get("json"), ",omitempty"))
	}
	return names
}

// resolveName returns a name as the router spells it.
func resolveName(field, kind, name string, known []string) (string, error) {
	if slices.Contains(known, name) {
		return name, nil
	}
	for _, spelled := range known {
		if strings.EqualFold(spelled, strings.TrimSpace(name)) {
			return spelled, nil
		}
	}
	all := strings.Join(known, ", ")
	if name == "" {
		return "", invalidf("%s is missing; give one of %s", field, all)
	}
	if near, ok := flags.Nearest(name, known); ok {
		return "", invalidf("%s: %s is not a %s; did you mean %s? Give one of %s", field, flags.Quote(name), kind, near, all)
	}
	return "", invalidf("%s: %s is not a %s; give one of %s", field, flags.Quote(name), kind, all)
}

func (s *Settings) checkNumbers() error {
	for _, field := range []struct {
		name                   string
		value, lowest, highest float64
	}{
		{"period_secs", s.PeriodSecs, minMeasuredSecs, maxSeconds},
		{"washout_secs", s.WashoutSecs, 0, maxSeconds},
		{"pairs", float64(s.Pairs), 1, maxPairs},
		{"ttft_slo_secs", s.TTFTSLOSecs, 0.001, 3600},
		{"token_allowance_secs", s.TokenAllowanceSecs, 0, 60},
		{"max_error_rise", s.MaxErrorRise, 0, 1},
		{"max_share_drop", s.MaxShareDrop, 0, 1},
		{"max_latency_ratio", s.MaxLatencyRatio, 1, 100_000},
	} {
		if !(field.value >= field.lowest && field.value <= field.highest) {
			return invalidf("%s is %g; give a number from %g to %g", field.name, field.value, field.lowest, field.highest)
		}
	}
	switch {
	case s.CandidateShare != 0 && !s.ComparesGroups():
		return invalidf("candidate_share is for groups, since policies take turns at all the traffic; add label or alias, or leave it out")
	case !(s.CandidateShare >= 0 && s.CandidateShare < 1):
		return s.badShare()
	}
	if s.measuredSecs() < minMeasuredSecs {
		return invalidf("washout_secs (%.6g) leaves under %g s of period_secs (%g), which includes it; shorten the washout or lengthen the period",
			s.WashoutSecs, minMeasuredSecs, s.PeriodSecs)
	}
	return nil
}

func (s *Settings) badShare() error {
	return invalidf("candidate_share is %g; give a number between 0 and 1, such as 0.1, or leave it out to load all workers equally", s.CandidateShare)
}

func (s *Settings) measuredSecs() float64 { return s.PeriodSecs - s.WashoutSecs }
func (s *Settings) period() time.Duration { return duration(s.PeriodSecs) }
func (s *Settings) limit() time.Duration  { return duration(s.TTFTSLOSecs) }

func (s *Settings) nameOf(arm Arm) string {
	if arm == Candidate {
		return s.Candidate
	}
	return s.Control
}

// armNamed takes an arm or its name. A name goes first, as a group may be called "control".
func (s *Settings) armNamed(choice string) (Arm, error) {
	if v, err := ParseVariant(choice); err == nil && !s.ComparesGroups() {
		choice = v.String()
	}
	name, err := resolveName("policy", "side of this experiment", choice, slices.Compact([]string{s.Control, s.Candidate, string(Control), string(Candidate)}))
	if name == s.Candidate || name != s.Control && name == string(Candidate) {
		return Candidate, err
	}
	return Control, err
}

func duration(seconds float64) time.Duration {
	return time.Duration(math.Round(seconds * float64(time.Second)))
}
