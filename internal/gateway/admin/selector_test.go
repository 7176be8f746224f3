package admin

import (
	"strings"
	"testing"
)

func TestSelectors(t *testing.T) {
	labels := map[string]string{"role": "policy", "url": "http://a:1", "model": "org/a b,c", "k8s.io/name": `q"`}
	for text, want := range map[string]string{
		"role=policy": "yes", "role=reward": "no", " role != reward ": "yes", "role!=policy": "no", "absent!=x": "yes", `absent=""`: "no",
		"role in (reward, policy)": "yes", "role notin(policy)": "no", "absent notin (x)": "yes", "absent in (x)": "no",
		"role=policy,url=http://a:1": "yes", "role=policy, url=http://b:1": "no", `model="org/a b,c"`: "yes", `k8s.io/name in ("q\"")`: "yes",
		"": "error", "role": "error", "role=": "error", "role==policy": "error", "role=policy,": "error", "role in ()": "error",
		"role in (a": "error", `role="a`: "error", "role=a b": "error", "rolein (policy)": "error",
	} {
		got := "error"
		if s, err := parseSelector(text); err == nil {
			got = map[bool]string{true: "yes", false: "no"}[s.matches(labels)]
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

// A selector with no term would send a command to every worker.
func FuzzSelector(f *testing.F) {
	f.Add(`a=b, c notin ("d\\", e)`)
	f.Fuzz(func(t *testing.T, text string) {
		s, err := parseSelector(text)
		if err == nil && len(s) == 0 {
			t.Fatal("it has no term")
		}
		for _, term := range s {
			if len(term.values) == 0 || !strings.Contains(text, term.label) {
				t.Fatalf("it has the term %+v", term)
			}
		}
	})
}
