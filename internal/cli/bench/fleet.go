package bench

import (
	"cmp"
	"fmt"

	"github.com/warmpath/warmpath/internal/cli/config"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/calibrate"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/policies"
)

const (
	fleetGroup  = "Workers"
	policyGroup = "Simulated router"
)

// fleetFlags describe the workers: those to simulate, or those behind a URL.
type fleetFlags struct {
	workers    int
	modelPath  string
	poolTokens int

	model enginemodel.Model
}

func (f *fleetFlags) declare(fs *flags.Set) {
	f.workers = replay.ReferenceWorkers
	fs.Group(fleetGroup)
	fs.Int(&f.workers, "workers", "Number of workers; generated workloads grow with it").Range(1, simulate.MaxWorkers)
	fs.String(&f.modelPath, "engine-model", "Each worker's speed and limits, from 'warmpath bench calibrate'").
		Placeholder("FILE").DefaultText("a 32B model on two H100s")
	fs.Int(&f.poolTokens, "max-total-tokens", "Tokens that a worker's running requests and cache share").Range(16, 1<<30).DefaultText("the engine model's")
}

func (f *fleetFlags) load() (err error) {
	f.model = enginemodel.DefaultModel()
	if f.modelPath != "" {
		f.model, err = calibrate.ReadModel(f.modelPath)
		if err != nil {
			return fmt.Errorf("--engine-model: %w", err)
		}
	}
	return nil
}

// fleetFor lets a workload choose the pool only if the user has not.
func (f *fleetFlags) fleetFor(one *traffic) simulate.Fleet {
	fleet := simulate.Fleet{Workers: f.workers, Model: f.model, Stream: true}.For(one.workload)
	if f.modelPath != "" {
		fleet.Model = f.model
	}
	fleet.Model.PoolTokens = cmp.Or(f.poolTokens, fleet.Model.PoolTokens)
	return fleet
}

// policyFlags configure the simulated router.
type policyFlags struct {
	names    []string
	options  policies.Options
	noStream bool
}

func (p *policyFlags) declare(fs *flags.Set, names ...string) {
	p.names, p.options = names, policies.DefaultOptions()
	fs.Group(policyGroup)
	fs.Strings(&p.names, "policy", "The router's policies, or other routers' published rules").OneOf(simulate.PolicyNames()...).Placeholder("NAME")
	config.DeclarePolicySettings(fs, &p.options, simulate.PolicyNames())
	fs.Bool(&p.noStream, "no-stream", "Clients do not stream, so the router sees no first token")
}

func (p *policyFlags) check(fs *flags.Set) error {
	p.names = withoutRepeats(p.names)
	for flag, policy := range config.UnusedPolicySettings(simulate.PolicyNames(), p.names) {
		if err := refuseFlags(fs, "without --policy "+policy, flag); err != nil {
			return err
		}
	}
	return nil
}
