package fleet_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// passSlowly takes a second, as a real worker's probe does.
func passSlowly(_ http.ResponseWriter, request *http.Request) {
	select {
	case <-time.After(time.Second):
	case <-request.Context().Done():
	}
}

func TestStartUpDoesNotWaitForAWorkerThatIsDown(t *testing.T) {
	onFakeTime(t, func(s *site) {
		tokenizer := workertest.WriteTokenizer(s)
		down, up := s.newWorker(workertest.Options{Tokenizer: tokenizer, Down: true}), s.newWorker(workertest.Options{Tokenizer: tokenizer})
		down.Override(passSlowly, "/health")
		up.Override(passSlowly, "/health")
		f := s.run(fleet.Options{}, down, up)
		s.within(time.Second/2, "it is ready", f.isReady)
		s.equal("calls on each worker", f.spread(request{}), "[0 6]")
		s.equal("its status", f.view(down).Status, record.WorkerPending)
		s.contains("its reason", f.view(down).Reason, "refused")

		synctest.Sleep(3 * time.Minute)
		down.Restart()
		f.awaitStatus(3*time.Second/2, down, record.WorkerHealthy)
		s.equal("warnings that it is pending", f.heard.count("worker is pending"), 1)
	})
}

func TestAWorkerWithLateMetadataIsPendingThenServes(t *testing.T) {
	onFakeTime(t, func(s *site) {
		late := s.newWorker(workertest.Options{CapacityTokens: 12_345, Tokenizer: workertest.WriteTokenizer(s)})
		late.Override(workertest.Status(http.StatusInternalServerError), workertest.InfoRoutes...)
		f := s.run(fleet.Options{}, late)
		s.contains("its reason", f.view(late).Reason, "/server_info: 500")
		for range 120 {
			synctest.Sleep(time.Second)
			s.equal("its status", f.view(late).Status, record.WorkerPending)
		}
		late.Override(nil, workertest.InfoRoutes...)
		s.within(time.Second, "it has joined, with its tokenizer", func() bool {
			var snapshot record.Snapshot
			f.Snapshot(&snapshot)
			return f.isReady() && snapshot.TokenExact
		})
		s.equal("its capacity", f.view(late).CapacityTokens, 12_345)
		s.equal("its reason", f.view(late).Reason, "")
		s.equal("it is a last resort", f.place(request{}).LastResort, false)
	})
}

func TestAWorkerThatFailsItsFirstProbeIsPending(t *testing.T) {
	onFakeTime(t, func(s *site) {
		starting := s.newWorker(workertest.Options{})
		starting.Override(workertest.Status(http.StatusServiceUnavailable), "/health")
		f := s.run(fleet.Options{}, starting)
		synctest.Sleep(time.Minute)
		s.equal("its status", f.view(starting).Status, record.WorkerPending)
		s.contains("its reason", f.view(starting).Reason, "/health: 503")
		starting.Override(nil, "/health")
		f.awaitStatus(time.Second, starting, record.WorkerHealthy)
	})
}

func TestOlderAndLockedInfoRoutesStillLetAWorkerServe(t *testing.T) {
	onFakeTime(t, func(s *site) {
		older, locked := s.newWorker(workertest.Options{CapacityTokens: 12_345}), s.newWorker(workertest.Options{CapacityTokens: 12_345})
		older.Override(http.NotFound, "/server_info", "/model_info", "/v1/loads")
		locked.Override(workertest.Status(http.StatusUnauthorized), workertest.InfoRoutes...)
		f := s.run(fleet.Options{}, older, locked)
		s.equal("the statuses", f.statuses(), "[healthy healthy]")
		s.equal("the older worker's capacity", f.view(older).CapacityTokens, 12_345)
		s.contains("the locked worker's reason", f.view(locked).Reason, "401")
		s.equal("calls on each worker", f.spread(request{}), "[3 3]")

		locked.Override(nil, workertest.InfoRoutes...)
		s.within(3*time.Second, "its metadata is read", func() bool { return f.view(locked).CapacityTokens == 12_345 })
		s.equal("its reason", f.view(locked).Reason, "")
	})
}

func TestThreeFailedProbesEjectAWorkerAndTwoPassesBringItBack(t *testing.T) {
	for name, failure := range map[string]http.HandlerFunc{"refused": workertest.Status(http.StatusServiceUnavailable), "unanswered": workertest.Silence} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, func(s *site) {
				failing := s.newWorker(workertest.Options{})
				f := s.run(fleet.Options{}, failing, s.newWorker(workertest.Options{}))
				failing.Override(failure, "/health")
				f.awaitStatus(4*time.Minute, failing, record.WorkerUnhealthy)
				s.equal("failed probes", f.heard.count("probe passed: false"), 3)
				s.contains("its reason", f.view(failing).Reason, "/health")
				s.equal("calls on each worker", f.spread(request{}), "[0 6]")

				failing.Override(nil, "/health")
				probes := failing.Asked("/health")
				f.awaitStatus(2*time.Minute, failing, record.WorkerHealthy)
				s.equal("probes until it is back", failing.Asked("/health")-probes, 2)
				s.equal("calls on each worker", f.spread(request{}), "[3 3]")
			})
		})
	}
}

func TestOneRefusedConnectionEjectsAWorker(t *testing.T) {
	onFakeTime(t, func(s *site) {
		worker := s.newWorker(workertest.Options{})
		f := s.run(fleet.Options{}, worker)
		worker.Kill()
		f.awaitStatus(30*time.Second, worker, record.WorkerUnhealthy)
		s.equal("ready", f.Ready(), false)
		s.equal("it is a last resort", f.place(request{}).finish().LastResort, true)
		worker.Restart()
		f.awaitStatus(time.Second, worker, record.WorkerHealthy)
	})
}

func TestDisabledProbesAreNotSent(t *testing.T) {
	onFakeTime(t, func(s *site) {
		worker, skipped := s.newWorker(workertest.Options{}), s.newWorker(workertest.Options{})
		none, some := s.run(fleet.Options{Probe: health.ProbeOptions{Disabled: true}}, worker), s.run(fleet.Options{})
		spec := specOf(skipped)
		spec.SkipProbes = true
		some.add(spec)
		for _, f := range []*testFleet{none, some} {
			f.submit(request{})
			synctest.Sleep(5 * time.Minute)
			s.equal("the status", f.statuses(), "[healthy]")
		}
		s.equal("probes", worker.Asked("/health")+skipped.Asked("/health"), 0)
	})
}

func TestAWrongKeyEjectsAWorkerUntilItIsPutRight(t *testing.T) {
	onFakeTime(t, func(s *site) {
		worker := s.newWorker(workertest.Options{Key: "first"})
		f, spec := s.run(fleet.Options{}), specOf(worker)
		spec.Key = "first"
		id := f.add(spec)
		s.equal("the status", f.statuses(), "[healthy]")

		worker.Change(func(options *workertest.Options) { options.Key = "second" })
		f.awaitStatus(30*time.Second, worker, record.WorkerUnhealthy)
		s.contains("its reason", f.view(worker).Reason, "refuses the router's API key")
		s.equal("Update's error", f.Update(id, fleet.Changes{Key: new("second")}), nil)
		f.awaitStatus(time.Second, worker, record.WorkerHealthy)
	})
}
