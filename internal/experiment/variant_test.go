package experiment

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

func TestOnePolicyIsComparedUnderTwoSettings(t *testing.T) {
	r, settings := newTrial(t, 1), shortSettings()
	r.book.policies.Check = func(v Variant) error {
		if v.Settings["wrong"] != "" {
			return errors.New("there is no setting wrong")
		}
		return nil
	}
	for candidate, want := range map[string]string{
		"usual:wrong=1": "candidate: there is no setting wrong", "usul:a=1": "did you mean usual?", "usual:a=1,a=2": "a is given twice",
		"usual:a=1,": `"" is not a setting`, "usual:a=": "is not a setting", "usual:a=" + strings.Repeat("1", maxArmBytes): "longer than",
	} {
		settings.Candidate = candidate
		_, err := r.book.Start(noon, settings, 1)
		refused(t, err, want)
	}
	const spelled = "usual:hold=0,max_secs=1.5"
	settings.Control, settings.Candidate = "usual", "Usual:max-secs=1.5, hold=0"
	report := r.start(settings).finish(under(spelled, takes(0.5)))
	equal(t, "the winner", *report.Winner, spelled)
	equal(t, "Promote", r.book.Promote(r.now, r.id, settings.Candidate), nil)
	equal(t, "the policy", r.playFor(idleStep, healthy).book.Policy(r.now), spelled)
	equal(t, "the file's version", must(decodeFile(r.book.latest().encode())).Version, 2)
}

func FuzzVariant(f *testing.F) {
	f.Add("cache_aware:max-hold-secs=0, b=x")
	f.Add("acme:mine")
	f.Fuzz(func(t *testing.T, text string) {
		if v, err := ParseVariant(text); err == nil && !reflect.DeepEqual(v, must(ParseVariant(v.String()))) {
			t.Errorf("%q is spelled %q, which means something else", text, v)
		}
	})
}
