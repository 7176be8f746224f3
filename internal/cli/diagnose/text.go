package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
)

// diagnosisPage is text for a terminal. Much of it comes from clients.
type diagnosisPage struct{ strings.Builder }

func (p *diagnosisPage) line(format string, args ...any) {
	p.WriteString(text.Printable(fmt.Sprintf(format, args...)) + "\n")
}

func diagnosisText(d *diagnosis.Diagnosis) string {
	var p diagnosisPage
	if d.WindowSecs > 0 {
		p.verdict(&d.Verdict)
		p.line("")
	}
	if len(d.Models) == 0 {
		p.line("No request has been served in the last %.0f minutes, so there is nothing to say of the cache.", d.WindowSecs/60)
	}
	for i := range d.Models {
		m := &d.Models[i]
		if i > 0 {
			p.line("")
		}
		if len(d.Models) > 1 {
			p.line("Model %q", m.Model)
		}
		p.account(m, d.WindowSecs)
		p.findings(slices.DeleteFunc(slices.Clone(d.Findings), func(f diagnosis.Finding) bool { return f.Model != m.Model }))
		if d.WindowSecs > 0 {
			p.bottleneck(&m.Bottleneck)
		}
	}
	return p.String()
}

// verdict leaves what is no trouble to the sections that follow.
func (p *diagnosisPage) verdict(v *diagnosis.Verdict) {
	if len(v.Troubles) == 0 {
		p.line("%s.", v.Title)
	}
	for i := range v.Troubles {
		t := &v.Troubles[i]
		if i > 0 {
			p.line("")
		}
		p.line("TROUBLE: %s.", t.Title)
		for _, sentence := range slices.Concat([]string{t.Summary}, t.Details, []string{"Next: " + t.Advice}) {
			p.line("  %s", sentence)
		}
	}
}

// verdictText is all that a router has to say while its diagnosis is off.
func verdictText(v *diagnosis.Verdict) string {
	var p diagnosisPage
	p.verdict(v)
	p.line("Diagnosis is off, so the cache and latency are not judged; start the router without --disable-diagnosis.")
	return p.String()
}

func (p *diagnosisPage) account(m *diagnosis.Model, windowSecs float64) {
	size := fmt.Sprintf("%s requests with %s prompt tokens", diagnosis.Count(m.Requests), diagnosis.Count(m.PromptTokens))
	percent := func(rate *float64) string { return diagnosis.Percent(*cmp.Or(rate, new(0.0))) }
	switch rates := m.HitRate; {
	case windowSecs == 0:
		p.line("The file has %s. An endless cache would hit %s of them.", size, percent(rates.Attainable))
	case rates.Reported == nil:
		p.line("The last %.0f minutes had %s.", windowSecs/60, size)
		p.line("The workers report no cached tokens, so these figures are the router's predictions.")
		p.line("The hit rate is %s. An endless cache would reach %s.", percent(rates.Predicted), percent(rates.Attainable))
	default:
		p.line("The last %.0f minutes had %s.", windowSecs/60, size)
		p.line("The workers report a hit rate of %s, and the router predicted %s. An endless cache would reach %s.",
			percent(rates.Reported), percent(rates.Predicted), percent(rates.Attainable))
	}
	if m.Basis == diagnosis.Mixed {
		p.line("Some replies gave no count of cached tokens, and the prediction stands in for them.")
	}
	if len(m.CacheSizes) == 4 {
		p.line("With half the cache it would be about %s, with twice %s, and with four times %s.",
			diagnosis.Percent(m.CacheSizes[0].HitRate), diagnosis.Percent(m.CacheSizes[2].HitRate), diagnosis.Percent(m.CacheSizes[3].HitRate))
	}
	p.line("")
	p.line("%s tokens were not cached:", diagnosis.Count(m.UncachedTokens))
	causes := m.Causes.List()
	slices.SortStableFunc(causes[:], func(a, b diagnosis.CauseTokens) int { return cmp.Compare(b.Tokens, a.Tokens) })
	for _, lost := range causes {
		if lost.Tokens > 0 {
			p.line("  %*s %s (%s)", len(diagnosis.Count(causes[0].Tokens)), diagnosis.Count(lost.Tokens), lost.Cause.Meaning(), lost.Cause)
		}
	}
}

func (p *diagnosisPage) findings(findings []diagnosis.Finding) {
	p.line("")
	if len(findings) == 0 {
		p.line("No cause of misses that you could fix is large enough to matter.")
	}
	for i := range findings {
		p.line("%d. %s", i+1, findings[i].Summary)
		p.line("   %s", findings[i].Advice)
	}
}

func (p *diagnosisPage) bottleneck(b *diagnosis.Bottleneck) {
	p.line("")
	p.line("%s", b.Summary)
	for _, evidence := range b.Evidence {
		p.line("  %s", evidence)
	}
	if b.Advice != "" {
		p.line("Next: %s", b.Advice)
	}
}
