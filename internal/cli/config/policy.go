package config

import (
	"iter"
	"slices"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/policies"
)

// A policySetting is a flag that tunes some policies.
type policySetting struct {
	name    string
	usedBy  []string
	declare func(fs *flags.Set, o *policies.Options, name string)
}

// stickySessions stands for that flag among the users of a setting.
const stickySessions = "--sticky-sessions"

// policySettings is the one list of them. Each reloads, warns if none of its policies is in use, and is a flag of warmpath bench too.
var policySettings = []policySetting{
	{"max-idle-secs", []string{"manual", stickySessions}, func(fs *flags.Set, o *policies.Options, name string) {
		fs.Seconds(&o.MaxIdle, name, "For manual and --sticky-sessions: how long an unused routing key keeps its worker").Positive()
	}},
	{"assignment-mode", []string{"manual"}, func(fs *flags.Set, o *policies.Options, name string) {
		fs.String(&o.AssignmentMode, name, "For manual, how a new routing key finds a worker").OneOf("random", "min_load", "min_group").Placeholder("MODE")
	}},
	{"cache-threshold", []string{"cache_threshold"}, func(fs *flags.Set, o *policies.Options, name string) {
		fs.Float(&o.CacheThreshold, name, "For cache_threshold: the share of a prompt that a match must exceed").Range(0, 1)
	}},
	{"balance-abs-threshold", []string{"cache_threshold", "bucket"}, func(fs *flags.Set, o *policies.Options, name string) {
		fs.Int(&o.BalanceAbsThreshold, name, "For cache_threshold and bucket: go by load when the busiest worker has more than this much over the idlest").Min(0)
	}},
	{"balance-rel-threshold", []string{"cache_threshold", "bucket"}, func(fs *flags.Set, o *policies.Options, name string) {
		fs.Float(&o.BalanceRelThreshold, name, "For the same two: and also more than this many times as much").Min(1)
	}},
	{"bucket-adjust-interval-secs", []string{"bucket"}, func(fs *flags.Set, o *policies.Options, name string) {
		fs.Seconds(&o.BucketAdjustInterval, name, "For bucket: how often its ranges are fitted to the traffic").Positive()
	}},
	{"prefix-token-count", []string{"prefix_hash"}, func(fs *flags.Set, o *policies.Options, name string) {
		fs.Int(&o.PrefixTokenCount, name, "For prefix_hash: how many of a prompt's tokens are hashed").Min(1)
	}},
	{"prefix-hash-load-factor", []string{"prefix_hash"}, func(fs *flags.Set, o *policies.Options, name string) {
		fs.Float(&o.PrefixHashLoadFactor, name, "For prefix_hash: pass over a worker above this multiple of the mean load").Min(1)
	}},
}

func (p *policySetting) isUsedBy(names []string) bool {
	return slices.ContainsFunc(p.usedBy, func(name string) bool { return slices.Contains(names, name) })
}

// DeclarePolicySettings declares the flags that tune any of these policies.
func DeclarePolicySettings(fs *flags.Set, o *policies.Options, offered []string) {
	for _, setting := range policySettings {
		if setting.isUsedBy(offered) {
			setting.declare(fs, o, setting.name)
		}
	}
}

// UnusedPolicySettings yields each of those flags that tunes none of the policies in use, with a policy that it does tune.
func UnusedPolicySettings(offered, inUse []string) iter.Seq2[string, string] {
	return func(yield func(flag, policy string) bool) {
		for _, setting := range policySettings {
			if setting.isUsedBy(offered) && !setting.isUsedBy(inUse) && !yield(setting.name, setting.usedBy[0]) {
				return
			}
		}
	}
}
