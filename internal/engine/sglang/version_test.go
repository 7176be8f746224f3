package sglang

import (
	"testing"

	"github.com/warmpath/warmpath/internal/prompt/traits"
)

func TestReleasesThatRenderAlike(t *testing.T) {
	first := make(map[traits.Rendering]string)
	for _, alike := range [][]string{
		{"0.4.9", "0.5.7"}, {"0.5.8"}, {"0.5.9", "0.5.10"}, {"0.5.11", "0.5.12"}, {"0.5.13", "0.5.15"}, {"0.5.16", "0.5.18.post1"},
		{"0.5.20", "v0.5.22"}, {"0.5.23", "0.6.0"}, {"1.0.0", "2.1", "", "0.0.0", "dev"},
	} {
		want := TraitsOfVersion(alike[0])
		if other, taken := first[want]; taken {
			t.Errorf("%s renders as %s does", alike[0], other)
		}
		first[want] = alike[0]
		for _, version := range alike {
			v, err := ParseVersion(version)
			if v.Traits() != want || (err != nil) != (version == "dev") {
				t.Errorf("%q: %+v, %v; want the traits of %s", version, v.Traits(), err, alike[0])
			}
		}
	}
	if TraitsOfVersion(NewestVersion) != (traits.Rendering{}) {
		t.Error("the newest release is not the zero value")
	}
}
