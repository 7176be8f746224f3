package router

import (
	"errors"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
	"github.com/warmpath/warmpath/internal/observe/record"
)

func (r *Router) addDiagnosis(options *Options) {
	followsEvents := !options.IgnoreCacheEvents
	r.diagnosis = &diagnosis.Analyzer{
		TroublesOnly: options.DisableDiagnosis,
		Setup:        func(model string) diagnosis.Setup { return setupOf(r.fleet.Members(), model, followsEvents) },
	}
}

// setupOf lets the first worker that computes a model's prompts stand for all of them.
func setupOf(members []fleet.Member, model string, followsEvents bool) (setup diagnosis.Setup) {
	first := slices.IndexFunc(members, func(m fleet.Member) bool {
		return m.Serves == model && m.Info != nil && !m.Removed && m.Role != record.Decode
	})
	if first < 0 {
		return setup
	}
	m := &members[first]
	if tuner, ok := m.Engine.(engine.Tuner); ok {
		t := tuner.Tuning(m.Info)
		setup = diagnosis.Setup{
			MemoryFlag: t.MemoryFlag, BatchFlag: t.BatchFlag, CompactFlag: t.CompactFlag, HostTierFlag: t.HostTierFlag, CacheOn: t.CacheOn,
			CanPair: t.CanPair && !slices.ContainsFunc(members, func(m fleet.Member) bool { return m.Role != record.Regular }),
		}
	}
	if _, err := m.Engine.EventSource(m.URL, m.Info); followsEvents && errors.Is(err, engine.ErrNoEvents) {
		setup.EventsFlag, _, _ = strings.Cut(m.Engine.Names().EventsFlag, " ")
	}
	return setup
}
