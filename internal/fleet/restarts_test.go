package fleet_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

// warmWorker returns a fleet whose one worker holds the usual prompt.
func warmWorker(s *site) (*testFleet, *workertest.Worker) {
	s.Helper()
	worker := s.newWorker(workertest.Options{})
	f := s.run(fleet.Options{}, worker)
	f.serve()
	s.equal("the prompt matches at first", f.serve() > 900, true)
	return f, worker
}

func TestARestartEmptiesTheIndex(t *testing.T) {
	tests := []struct {
		name    string
		limit   time.Duration
		restart func(*testFleet, *workertest.Worker)
	}{
		{"seen as a refused connection", time.Second, func(f *testFleet, worker *workertest.Worker) {
			worker.Kill()
			f.submit(request{prompt: 1}).fail(true)
			worker.Restart()
		}},
		{"seen as a cut stream", 0, func(f *testFleet, worker *workertest.Worker) {
			streaming := f.place(request{prompt: 1})
			worker.Restart()
			streaming.fail(false)
		}},
		{"seen as a new start time in a load report", 2 * time.Second, func(_ *testFleet, worker *workertest.Worker) {
			worker.Override(workertest.Text(`{"process_start_time":1790000000.5,"loads":[{"num_total_tokens":0}]}`), "/v1/loads")
		}},
		{"with no request to see it", 30 * time.Second, func(_ *testFleet, worker *workertest.Worker) {
			synctest.Sleep(2 * time.Minute) // the load polls have stopped
			worker.Restart()
		}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			onFakeTime(t, func(s *site) {
				f, worker := warmWorker(s)
				test.restart(f, worker)
				s.within(test.limit, "the index is empty", func() bool { return f.view(worker).CachedTokens == 0 })
				s.equal("tokens matched after", f.serve(), 0)
				s.equal("restarts logged", f.heard.count("worker restarted"), 1)
			})
		})
	}
}

func TestABrokenConnectionAloneKeepsTheIndex(t *testing.T) {
	onFakeTime(t, func(s *site) {
		f, worker := warmWorker(s)
		for range 2 {
			asked := worker.Asked("/server_info")
			f.submit(request{prompt: 1}).fail(false)
			s.within(time.Second/4, "the worker has been asked about itself", func() bool { return worker.Asked("/server_info") > asked })
		}
		s.equal("the prompt still matches", f.serve() > 900, true)
	})
}

func TestNewWeightsClearTheIndexAndKeepTheLeases(t *testing.T) {
	onFakeTime(t, func(s *site) {
		f, worker := warmWorker(s)
		running := f.place(request{prompt: 1})
		worker.Change(func(options *workertest.Options) { options.WeightVersion = "step-2" })
		s.within(30*time.Second, "the update is noticed", func() bool { return f.heard.count("new weights") == 1 })
		s.equal("its load", f.view(worker).Open, 1)
		s.equal("tokens matched after", f.serve(), 0)
		s.equal("the running request's interruption", running.interrupted.Err(), nil)
		running.finish()
		s.equal("its load at the end", f.view(worker).Open, 0)
	})
}
