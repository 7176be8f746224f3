package config

import (
	"cmp"
	"fmt"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/policies"
)

func (s *settings) declareHolding() {
	fs, o := s.flags, &s.router.Hold
	fs.Group("Holding")
	fs.Seconds(&o.Max, "max-hold-secs", "Longest that a request waits in the router to spare others' cache or answers; 0 holds none").
		DefaultText(fmt.Sprintf("%v under %s, else 0", dispatch.DefaultMaxHold.Seconds(), policies.Default))
	fs.Seconds(&o.FirstTokenSLO, "ttft-slo-secs", "Limit on the time to a request's first token").Positive().DefaultText("none")
	fs.Milliseconds(&o.PerTokenSLO, "tpot-slo-ms", "Limit on an answer's mean time between tokens; prefills wait to keep it").Positive().DefaultText("none")
	fs.Bool(&o.RefuseLate, "refuse-late-requests", "Answer 429 in place of holding a request past its limit on the first token")
}

func (s *settings) resolveHolding(c *Config) {
	o, origin := &c.Router.Hold, s.flags.Origin
	if s.flags.Given("max-hold-secs") && o.Max == 0 {
		o.Max = -1
	}
	if half := c.Router.RequestTimeout / 2; o.Max > half {
		c.Warnings = append(c.Warnings, fmt.Sprintf("%s has no effect past %v s, which is half of %s; raise that",
			origin("max-hold-secs"), half.Seconds(), origin("request-timeout-secs")))
	}
	if o.RefuseLate && o.FirstTokenSLO == 0 && s.whyNotHolding() == "" {
		c.Warnings = append(c.Warnings, origin("refuse-late-requests")+" has no effect on requests that bring no limit in a header; add --ttft-slo-secs")
	}
}

func (s *settings) unusedHoldingFlags(e *effects) {
	why := s.whyNotHolding()
	e.unused(why != "", why, "ttft-slo-secs", "tpot-slo-ms", "refuse-late-requests")
}

// whyNotHolding is empty if holding is on.
func (s *settings) whyNotHolding() string {
	policy := cmp.Or(s.router.Disaggregation.PrefillPolicy, s.router.Policy)
	switch {
	case s.router.Hold.Max > 0:
	case s.flags.Given("max-hold-secs"):
		return "with --max-hold-secs 0; raise that"
	case policy != policies.Default:
		return "under the policy " + policy + ", which holds no request by default; add --max-hold-secs"
	}
	return ""
}
