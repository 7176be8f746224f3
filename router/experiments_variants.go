package router

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/experiment"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// An armSetting is a flag to which an experiment's arm may give a value of its own.
type armSetting struct {
	// usedBy lists the policies that it tunes. Without any it is about holding.
	usedBy []string
	set    func(c *policyChoice, value string) error
}

const maxHoldSetting = "max_hold_secs"

var armSettings = map[string]armSetting{
	maxHoldSetting:  {nil, number(0, func(c *policyChoice, x float64) { c.hold.Max = cmp.Or(inUnits(x, time.Second), -1) })},
	"ttft_slo_secs": {nil, number(0, func(c *policyChoice, x float64) { c.hold.FirstTokenSLO = inUnits(x, time.Second) })},
	"tpot_slo_ms":   {nil, number(0, func(c *policyChoice, x float64) { c.hold.PerTokenSLO = inUnits(x, time.Millisecond) })},
	"refuse_late_requests": {nil, func(c *policyChoice, value string) error {
		if value != "true" && value != "false" {
			return fmt.Errorf("is %s; give true or false", value)
		}
		c.hold.RefuseLate = value == "true"
		return nil
	}},
	"max_idle_secs": {[]string{"manual"}, number(0.001, func(c *policyChoice, x float64) { c.options.MaxIdle = inUnits(x, time.Second) })},
	"assignment_mode": {[]string{"manual"}, func(c *policyChoice, value string) error {
		c.options.AssignmentMode = value
		return nil
	}},
	"cache_threshold":       {[]string{"cache_threshold"}, number(0, func(c *policyChoice, x float64) { c.thresholds().CacheThreshold = x })},
	"balance_abs_threshold": {[]string{"cache_threshold", "bucket"}, whole(0, func(c *policyChoice, n int) { c.thresholds().BalanceAbsThreshold = n })},
	"balance_rel_threshold": {[]string{"cache_threshold", "bucket"}, number(1, func(c *policyChoice, x float64) { c.thresholds().BalanceRelThreshold = x })},
	"bucket_adjust_interval_secs": {[]string{"bucket"}, number(0.001, func(c *policyChoice, x float64) {
		c.options.BucketAdjustInterval = inUnits(x, time.Second)
	})},
	"prefix_token_count":      {[]string{"prefix_hash"}, whole(1, func(c *policyChoice, n int) { c.options.PrefixTokenCount = n })},
	"prefix_hash_load_factor": {[]string{"prefix_hash"}, number(1, func(c *policyChoice, x float64) { c.options.PrefixHashLoadFactor = x })},
}

// maxSetting fits a Duration as seconds.
const maxSetting = 1e9

func number(lowest float64, store func(*policyChoice, float64)) func(*policyChoice, string) error {
	return func(c *policyChoice, value string) error {
		x, err := strconv.ParseFloat(value, 64)
		if err != nil || !(x >= lowest && x <= maxSetting) {
			return fmt.Errorf("is %s; give a number from %g to %.0f", value, lowest, maxSetting)
		}
		store(c, x)
		return nil
	}
}

func whole(lowest int, store func(*policyChoice, int)) func(*policyChoice, string) error {
	return func(c *policyChoice, value string) error {
		n, err := strconv.Atoi(value)
		if err != nil || n < lowest || n > maxSetting {
			return fmt.Errorf("is %s; give a whole number from %d to %.0f", value, lowest, maxSetting)
		}
		store(c, n)
		return nil
	}
}

func inUnits(x float64, unit time.Duration) time.Duration { return time.Duration(x * float64(unit)) }

// thresholds fills in their defaults, which they would lose once one of them is set.
func (c *policyChoice) thresholds() *policies.Options {
	o, d := &c.options, policies.DefaultOptions()
	if o.BalanceRelThreshold == 0 {
		o.CacheThreshold, o.BalanceAbsThreshold, o.BalanceRelThreshold = d.CacheThreshold, d.BalanceAbsThreshold, d.BalanceRelThreshold
	}
	return o
}

// under returns the choice with an arm in force. It ignores an arm whose policy is not known.
func (c policyChoice) under(arm string) (policyChoice, error) {
	v, err := experiment.ParseVariant(arm)
	if err != nil || !slices.Contains(c.known(), v.Policy) {
		return c, err
	}
	c = c.overriddenBy(v.Policy)
	for _, name := range slices.Sorted(maps.Keys(v.Settings)) {
		setting, ok := armSettings[name]
		if !ok {
			return c, fmt.Errorf("there is no setting %s; an arm may have %s", name, strings.Join(slices.Sorted(maps.Keys(armSettings)), ", "))
		}
		if err := setting.set(&c, v.Settings[name]); err != nil {
			return c, fmt.Errorf("%s %w", name, err)
		}
	}
	return c, nil
}

// checkArm also refuses a setting that would have no effect, since the experiment would then test nothing.
func (c policyChoice) checkArm(v experiment.Variant) error {
	c, err := c.under(v.String())
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(v.Settings)) {
		switch usedBy := armSettings[name].usedBy; {
		case usedBy != nil && (c.custom[record.Regular] || !slices.Contains(usedBy, v.Policy)):
			return fmt.Errorf("%s has no effect under %s; it is for %s", name, v.Policy, strings.Join(usedBy, " and "))
		case usedBy == nil && name != maxHoldSetting && c.holding().MaxHold == 0:
			return fmt.Errorf("%s has no effect while no request is held; give the arm a %s above 0", name, maxHoldSetting)
		}
	}
	_, err = policies.New(policies.Default, c.options)
	return err
}
