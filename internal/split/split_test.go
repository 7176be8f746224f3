package split

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func byVersion(weights ...float64) Split {
	s := Split{Label: "version", Weights: make(map[string]float64)}
	for i, weight := range weights {
		s.Weights[string(rune('a'+i))] = weight
	}
	return s
}

func TestGroupsGetTheirSharesAndPassThemOnInProportion(t *testing.T) {
	const sessions = 50_000
	s := byVersion(60, 30, 10, 0)
	first, withoutA := make(map[string]float64), make(map[string]float64)
	for session := range uint64(sessions) {
		order := s.Order(session)
		first[order[0]]++
		withoutA[slices.DeleteFunc(order, func(group string) bool { return group == "a" })[0]]++
	}
	for _, group := range s.Groups() {
		if got := first[group] / sessions; math.Abs(got-s.Share(group)) > 0.01 {
			t.Errorf("%s has a share of %v, want %v", group, got, s.Share(group))
		}
	}
	if got := withoutA["b"] / sessions; math.Abs(got-0.75) > 0.01 || first["d"]+withoutA["d"] > 0 {
		t.Errorf("first choices %v, and without a %v", first, withoutA)
	}
}

func TestRaisingAWeightMovesSessionsOnlyToItsGroup(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before := byVersion(rapid.SliceOfN(rapid.Float64Range(0.01, 100), 2, MaxGroups).Draw(t, "weights")...)
		after, raised := before.Clone(), rapid.SampledFrom(before.Groups()).Draw(t, "group")
		after.Weights[raised] += rapid.Float64Range(0, 100).Draw(t, "rise")
		for session := range uint64(50) {
			if was, is := before.Order(session)[0], after.Order(session)[0]; is != was && is != raised {
				t.Fatalf("session %d has moved from %s to %s", session, was, is)
			}
		}
	})
}

// Replicas of two releases must agree during an upgrade.
func TestTheDrawNeverChanges(t *testing.T) {
	var got strings.Builder
	for session := range uint64(24) {
		got.WriteString(byVersion(1, 1, 1).Order(session)[0])
	}
	if want := "ccbbbaccccabbccbabbcaccc"; got.String() != want {
		t.Errorf("got %s, want %s", &got, want)
	}
}

var badBodies = map[string]string{
	``:                          "not a split",
	`[]`:                        "wrong type",
	`{}`:                        "DELETE it",
	`{"weights":{"a":1}}`:       "no label",
	`{"label":"v"}`:             "no weights",
	`{"label":"v","weight":{}}`: `unknown field "weight"`,
	`{"label":"v","alias":"m","weights":{"a":1}}`:                    "both",
	`{"label":" v","weights":{"a":1}}`:                               "space at one end",
	`{"label":"v","weights":{"":1}}`:                                 "has no name",
	`{"label":"v","weights":{"a\n":1}}`:                              "cannot be printed",
	`{"label":"v","weights":{"a":-1,"b":2}}`:                         `"a" has the weight -1`,
	`{"label":"v","weights":{"a":1e300}}`:                            "use a number from 0",
	`{"label":"v","weights":{"a":1e999}}`:                            `weight of "a"`,
	`{"label":"v","weights":{"a":"9"}}`:                              `weight of "a"`,
	`{"label":"v","weights":{"a":null,"b":1}}`:                       "weight null",
	`{"label":"v","weights":{"a":0,"b":0}}`:                          "weights are 0",
	`{"label":"v","weights":{"a":1,"a":2}}`:                          "duplicate",
	`{"label":"` + strings.Repeat("v", 513) + `","weights":{"a":1}}`: "keep to 512",
}

func TestNonsenseIsRefusedWithItsCause(t *testing.T) {
	requireCause := func(input string, err error, cause string) {
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.60s: got %v, want %s", input, err, cause)
		}
	}
	for body, cause := range badBodies {
		_, err := parse([]byte(body))
		requireCause(body, err, cause)
	}
	for words, cause := range map[string]string{"a": "not a group and", "a=": "not a group and", "a=NaN": "not a group and", "a=1 a=2": "two weights", "a=9,b=1": "spaces"} {
		requireCause(words, new(Split).AddWeights(strings.Fields(words)...), cause)
	}
	requireCause("17 groups", byVersion(slices.Repeat([]float64{1}, 17)...).Check(), "keep to 16")
	requireCause("NaN", byVersion(math.NaN()).Check(), "NaN")
}

func FuzzParse(f *testing.F) {
	for body := range badBodies {
		f.Add([]byte(body))
	}
	f.Add([]byte(`{"label":"v","weights":{"a":-0,"b":1e-320}}`))
	f.Add([]byte(`{"version":1,"at":"2027-01-01T00:00:00+02:00","split":{"alias":"m","weights":{"a":1}}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if s, err := parse(text); err == nil {
			encoded, _ := json.Marshal(s)
			if again, err := parse(encoded); err != nil || !again.Equal(s) || s.Weights[s.Order(1)[0]] == 0 {
				t.Errorf("%v came back as %v, %v, and has the order %v", s, again, err, s.Order(1))
			}
		}
		if d, err := decodeDecision(text); err == nil {
			if again, err := decodeDecision(d.ended().encode()); err != nil || !again.isAfter(d) {
				t.Errorf("the end of %v came back as %v, %v", d, again, err)
			}
		}
	})
}
