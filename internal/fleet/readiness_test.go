package fleet_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

func TestReadinessWaitsForTheFirstTokenizer(t *testing.T) {
	onFakeTime(t, func(s *site) {
		s.loading = make(workertest.Gate)
		f := s.run(fleet.Options{}, s.newWorker(workertest.Options{Tokenizer: workertest.WriteTokenizer(s)}))
		synctest.Sleep(encoding.StartupTimeout - time.Second)
		s.equal("the status", f.statuses(), "[healthy]")
		s.equal("ready while it loads", f.isReady(), false)
		s.loading.Open()
		s.within(0, "it is ready", f.isReady)
	})
}

func TestALaterTokenizerNeverFailsReadiness(t *testing.T) {
	for _, model := range []string{workertest.Model, "another/model"} {
		onFakeTime(t, func(s *site) {
			f := s.run(fleet.Options{}, s.newWorker(workertest.Options{Tokenizer: workertest.WriteTokenizer(s)}))
			s.equal("ready at first", f.isReady(), true)
			later := workertest.WriteTokenizer(s)
			loaded := func() bool { return f.Catalog().Find(model, "")[0].Encoding.State().Name == later }
			s.loading = make(workertest.Gate)
			for range 2 {
				f.add(specOf(s.newWorker(workertest.Options{Model: model, Tokenizer: later})))
				s.equal("ready meanwhile", f.isReady(), true)
			}
			s.equal("the later tokenizer is in use too soon", loaded(), false)
			s.loading.Open()
			s.within(0, "the later tokenizer has loaded", loaded)
			s.equal("ready at the end", f.isReady(), true)
		})
	}
}
