package fleet_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

func TestAWorkerChangesModelOnlyByRestarting(t *testing.T) {
	onFakeTime(t, func(s *site) {
		workers := s.newModels("a", "a")
		f := s.run(fleet.Options{}, workers...)
		become := func(model string, restart bool, names string) {
			s.Helper()
			workers[0].Change(func(options *workertest.Options) { options.Model = model })
			if restart {
				workers[0].Restart()
			}
			f.reread()
			s.equal("the names", fmt.Sprint(f.Catalog().Names()), names)
			s.equal("the statuses", f.statuses(), "[healthy healthy]")
		}

		// New weights bring a new name, to one worker at a time.
		become("step-1", false, "[a step-1]")
		for _, name := range []string{"a", "step-1", ""} {
			s.equal("calls during an update, for "+name, f.spread(request{model: name}), "[3 3]")
		}

		become("b", true, "[a b]")
		s.equal("calls for the old model", f.spread(request{model: "a"}), "[0 6]")
		s.equal("calls for the new", f.spread(request{model: "b"}), "[6 0]")

		become("a", true, "[a]")
		s.equal("calls once it has changed back", f.spread(request{model: "any"}), "[3 3]")
		s.equal("models, each with its tokenizer", len(f.Catalog().Models), 1)
	})
}

func TestAWorkerThatJoinsUnderANewNameJoinsThoseThatWereRenamedToIt(t *testing.T) {
	onFakeTime(t, func(s *site) {
		workers := s.newModels("a", "a", "step-1")
		f := s.run(fleet.Options{}, workers[:2]...)
		workers[0].Change(func(options *workertest.Options) { options.Model = "step-1" })
		f.reread()
		f.add(specOf(workers[2]))
		s.equal("calls on each worker", f.spread(request{model: "a"}), "[2 2 2]")
	})
}

func TestAWorkerOfNoKnownModelServesOnlyWhileNamesAreNotChecked(t *testing.T) {
	onFakeTime(t, func(s *site) {
		workers := s.newModels("a", "a", "b")
		workers[0].Override(http.NotFound, workertest.InfoRoutes...)
		f := s.run(fleet.Options{}, workers[:2]...)
		s.equal("calls with one model", f.spread(request{model: "a"}), "[3 3 0]")
		f.add(specOf(workers[2]))
		s.equal("calls with two", f.spread(request{model: "a"}), "[0 6 0]")
		f.remove(workers[1])
		s.equal("calls with only the other", f.spread(request{model: "b"}), "[3 0 3]")
	})
}

func TestAFailedListingIsRepeatedSoonAndForgetsNoAdapter(t *testing.T) {
	onFakeTime(t, func(s *site) {
		workers := s.newModels("a", "a", "a", "b")
		load := func(options *workertest.Options) { options.Adapters = []string{"sql"} }
		withAdapter := request{model: "a", adapter: "sql"}
		workers[1].Change(load)
		workers[1].Override(workertest.Status(http.StatusServiceUnavailable), "/v1/models")
		f := s.run(fleet.Options{}, workers...)
		workers[1].Override(nil, "/v1/models")
		s.within(3*time.Second, "the adapter is listed", func() bool { return slices.Contains(f.Catalog().Names(), "sql") })
		s.equal("calls for it", f.spread(withAdapter), "[0 6 0 0]")

		workers[1].Override(workertest.Status(http.StatusServiceUnavailable), "/v1/models")
		workers[2].Change(load)
		f.reread()
		f.reread()
		s.equal("calls once another has loaded it", f.spread(withAdapter), "[0 3 3 0]")
	})
}
