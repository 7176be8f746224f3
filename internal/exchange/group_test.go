package exchange_test

import (
	"fmt"
	"testing"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/split"
)

// splitAllTo labels the first workers, and gives one version all the weight.
func (f *fixture) splitAllTo(chosen string, versions ...string) {
	weights := make(map[string]float64)
	for i, version := range versions {
		f.equal("labelling", f.fleet.Update(f.workers[i].url, fleet.Changes{Labels: map[string]string{"version": version}}), nil)
		weights[version] = 0
	}
	weights[chosen] = 1
	f.fleet.SetSplit(split.Split{Label: "version", Weights: weights})
}

func TestARecordNamesTheGroupThatServed(t *testing.T) {
	play(t, setup{workers: 3}, func(f *fixture) {
		f.equal("the group without a split", f.ask(hello).Group, "")
		f.splitAllTo("new", "old", "new")
		for _, want := range []struct {
			worker int
			group  string
		}{{1, "new"}, {0, "old"}, {2, ""}} {
			got, w := f.ask(hello), f.workers[want.worker]
			f.equal("the worker, the request's group and the worker's", fmt.Sprint(got.worker, got.Group, f.view(w).Group), fmt.Sprint(w, want.group, want.group))
			w.kill()
		}
	})
}

func TestBothLegsOfAPairAreInOneGroup(t *testing.T) {
	pairs := []*worker{{role: record.Prefill}, {role: record.Decode}, {role: record.Prefill}, {role: record.Decode}}
	play(t, setup{listed: pairs}, func(f *fixture) {
		f.splitAllTo("new", "old", "old", "new", "new")
		f.ask(hello)
		f.equal("calls", f.shares(), "[0 0 1 1]")
		f.forgetCalls()
		f.equal("cordoning", f.fleet.Update(pairs[3].url, fleet.Changes{Cordoned: new(true)}), nil)
		f.ask(hello)
		f.equal("calls once it lacks a decode worker", f.shares(), "[1 1 0 0]")
	})
}
