package bench

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/warmpath/warmpath/internal/cli/config"
	"github.com/warmpath/warmpath/internal/cli/engineflags"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/lab/calibrate"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/sglangrule"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/policies"
)

const (
	fleetGroup  = "Workers"
	policyGroup = "Simulated router"
	engineGroup = "Simulated engine"
)

// fleetFlags describe the workers: those to simulate, or those behind a URL.
type fleetFlags struct {
	workers    int
	modelPath  string
	poolTokens int

	model enginemodel.Model
}

func (f *fleetFlags) declare(fs *flags.Set) {
	f.workers, f.modelPath = replay.ReferenceWorkers, enginemodel.DefaultName
	fs.Group(fleetGroup)
	fs.Int(&f.workers, "workers", "Number of workers; generated workloads grow with it").Range(1, simulate.MaxWorkers)
	fs.String(&f.modelPath, "engine-model", "Each worker's speed and limits: "+engineflags.ModelHelp).Placeholder("NAME|FILE")
	fs.Int(&f.poolTokens, "max-total-tokens", "Tokens that a worker's running requests and cache share").Range(16, 1<<30).DefaultText("the engine model's")
}

func (f *fleetFlags) load() (err error) {
	f.modelPath = cmp.Or(f.modelPath, enginemodel.DefaultName)
	f.model, err = calibrate.ReadModel(f.modelPath)
	if err != nil {
		return fmt.Errorf("--engine-model: %w", err)
	}
	return nil
}

func (f *fleetFlags) hasDefaultModel() bool { return f.modelPath == enginemodel.DefaultName }

func (f *fleetFlags) hasBuiltInModel() bool {
	_, found := enginemodel.Named(f.modelPath)
	return found
}

// fleetFor lets a workload choose the pool only if the user has not.
func (f *fleetFlags) fleetFor(one *traffic) simulate.Fleet {
	fleet := simulate.Fleet{Workers: f.workers, Model: f.model, Stream: true}.For(one.workload)
	if !f.hasBuiltInModel() {
		fleet.Model = f.model
	}
	fleet.Model.PoolTokens = cmp.Or(f.poolTokens, fleet.Model.PoolTokens)
	return fleet
}

// sglangFlags are the settings of sglang_router's rule.
var sglangFlags = []string{"cache-threshold", "balance-abs-threshold", "balance-rel-threshold", "max-tree-size", "eviction-interval-secs"}

var tunedNote = func() string {
	o := sglangrule.TunedOptions(1)
	return fmt.Sprintf("%s has --cache-threshold %g --balance-abs-threshold %d --balance-rel-threshold %g --eviction-interval-secs %g, "+
		"and a --max-tree-size of %d characters for each token of a worker's pool. Other flags may suit this traffic better.",
		report.TunedRivalName, o.CacheThreshold, o.BalanceAbsThreshold, o.BalanceRelThreshold, o.EvictionInterval.Seconds(), o.MaxTreeSize)
}()

// policyFlags configure the simulated router, and the order in which its engines work.
type policyFlags struct {
	names    []string
	options  policies.Options
	sglang   sglangrule.Options
	noStream bool
	holding  dispatch.Holding
	engine   engineflags.Scheduling
}

func (p *policyFlags) declare(fs *flags.Set, names ...string) {
	p.names, p.options, p.sglang = names, policies.DefaultOptions(), sglangrule.DefaultOptions()
	fs.Group(policyGroup)
	fs.Strings(&p.names, "policy", "The router's policies, or other routers' published rules").OneOf(simulate.PolicyNames()...).Placeholder("NAME")
	config.DeclarePolicySettings(fs, &p.options, simulate.PolicyNames())
	fs.Int(&p.sglang.MaxTreeSize, "max-tree-size", "For sglang_router, which also takes cache_threshold's flags: characters that its tree keeps for each worker").Min(1)
	fs.Seconds(&p.sglang.EvictionInterval, "eviction-interval-secs", "For sglang_router: how often its tree is cut to that size").Positive()
	fs.Bool(&p.noStream, "no-stream", "Clients do not stream, so the router sees no first token")
	fs.Seconds(&p.holding.MaxHold, "max-hold-secs", "Longest that a request waits in the router to spare others' cache or answers; 0 holds none").
		DefaultText(fmt.Sprintf("%v under %s, 1800 under %s, else 0", dispatch.DefaultMaxHold.Seconds(), policies.Default, simulate.ThunderName))
	fs.Seconds(&p.holding.SLO.FirstToken, "ttft-slo-secs", "The router's limit on the time to a first token").Positive().DefaultText("none")
	fs.Milliseconds(&p.holding.SLO.PerToken, "tpot-slo-ms", "The router's limit on the mean time between tokens").Positive().DefaultText("none")
	fs.Bool(&p.holding.RefuseLate, "refuse-late-requests", "Refuse a request in place of holding it past --ttft-slo-secs; that counts as a miss")
	fs.Group(engineGroup)
	p.engine.Declare(fs)
}

// configure gives a fleet the router of one contender.
func (p *policyFlags) configure(fs *flags.Set, fleet *simulate.Fleet, name string) {
	fleet.Policy, fleet.PolicyOptions, fleet.Stream = name, p.options, !p.noStream
	fleet.Holding, fleet.DefaultHold = p.holding, !fs.Given("max-hold-secs")
	if name == simulate.SGLangName || name == report.TunedRivalName {
		// It cannot hold, so the flags for that are the other contenders'.
		fleet.Policy, fleet.SGLang, fleet.Holding = simulate.SGLangName, p.sglang, dispatch.Holding{}
		fleet.SGLang.CacheThreshold = p.options.CacheThreshold
		fleet.SGLang.BalanceAbsThreshold, fleet.SGLang.BalanceRelThreshold = p.options.BalanceAbsThreshold, p.options.BalanceRelThreshold
	}
	if name == report.TunedRivalName {
		fleet.SGLang = sglangrule.TunedOptions(fleet.Model.PoolTokens)
	}
	if name == cacheOffName { // With no cache, only load matters.
		fleet.Policy, fleet.CacheOff = "least_requests", true
	}
	p.engine.Apply(fs, &fleet.Model)
}

func (p *policyFlags) checkHolding(fs *flags.Set) error {
	gated := slices.ContainsFunc(p.names, func(name string) bool {
		var fleet simulate.Fleet
		p.configure(fs, &fleet, name)
		return fleet.MaxHold() > 0 && name != simulate.ThunderName
	})
	switch {
	case fs.Given("max-hold-secs") && p.holding.MaxHold == 0 && slices.Contains(p.names, simulate.ThunderName):
		return flags.Usagef("%s works by holding requests; raise --max-hold-secs", simulate.ThunderName)
	case p.holding.MaxHold > 0 && slices.Equal(p.names, []string{simulate.SGLangName}):
		return flags.Usagef("--max-hold-secs has no effect on %s, which holds no request; remove it", simulate.SGLangName)
	case !gated:
		return refuseFlags(fs, "unless the router holds requests; give --policy "+policies.Default+", or --max-hold-secs above 0",
			"ttft-slo-secs", "tpot-slo-ms", "refuse-late-requests")
	case p.holding.RefuseLate && p.holding.SLO.FirstToken == 0:
		return flags.Usagef("--refuse-late-requests has no effect without a limit; add --ttft-slo-secs")
	}
	return nil
}

func (p *policyFlags) check(fs *flags.Set) error {
	p.names = withoutRepeats(p.names)
	tuned := p.names
	if slices.Contains(p.names, simulate.SGLangName) {
		tuned = append([]string{"cache_threshold"}, tuned...)
	} else if err := refuseFlags(fs, "without --policy "+simulate.SGLangName, "max-tree-size", "eviction-interval-secs"); err != nil {
		return err
	}
	for flag, policy := range config.UnusedPolicySettings(simulate.PolicyNames(), tuned) {
		if err := refuseFlags(fs, "without --policy "+policy, flag); err != nil {
			return err
		}
	}
	return p.checkHolding(fs)
}
