package histogram

import (
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestAHistogramAgreesWithASortedList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Float64Range(1, 1e12), 1, 100).Draw(t, "values")
		var h, other Histogram
		for i, value := range values {
			[]*Histogram{&h, &other}[i%2].Add(value, 1)
		}
		h.Merge(&other)
		slices.Sort(values)

		share := rapid.Float64Range(0.01, 1).Draw(t, "share")
		rank := int(math.Ceil(share * float64(len(values))))
		want := values[rank-1]
		if got := h.Quantile(share); h.Count() != int64(len(values)) || max(got/want, want/got) > Growth+1e-9 {
			t.Fatalf("of %d values the quantile is %v, want %v", h.Count(), got, want)
		}
		const twoBuckets = Growth * Growth
		if h.Above(want/twoBuckets) <= float64(len(values)-rank) || h.Above(want*twoBuckets) > float64(len(values)-rank+1) {
			t.Fatalf("%v values are above number %d", h.Above(want), rank)
		}

		var read Histogram
		text, _ := json.Marshal(h)
		if err := json.Unmarshal(text, &read); err != nil || !reflect.DeepEqual(read, h) {
			t.Fatalf("%s reads as %v, %v", text, read, err)
		}
	})
}

func TestTheStoredFormIsFixed(t *testing.T) {
	var h Histogram
	h.Add(-5, 1)
	h.Add(1000, 2)
	h.Add(math.Inf(1), 3)
	if text, _ := json.Marshal(h); string(text) != `{"0":1,"176":2,"705":3}` {
		t.Errorf("got %s", text)
	}
	for _, text := range []string{`{"-1":1}`, `{"706":1}`, `[1]`} {
		if json.Unmarshal([]byte(text), &h) == nil {
			t.Errorf("%s was read", text)
		}
	}
}
