package exchange_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// rareProbes leaves a silence to be found by the requests that wait.
var rareProbes = health.ProbeOptions{Interval: time.Hour}

func (f *fixture) silent() (count int) {
	for _, view := range f.fleet.Workers() {
		if view.Silent {
			count++
		}
	}
	return count
}

func (f *fixture) awaitSilent(count int) {
	f.Helper()
	f.within(15*time.Second, "the workers are found silent", func() bool { return f.silent() == count })
}

func TestAFrozenWorkerLosesItsRequestsWithin30SecondsByDefault(t *testing.T) {
	play(t, setup{workers: 2}, func(f *fixture) {
		frozen, peer := f.workers[0], f.workers[1]
		frozen.follow(heldAtFirstToken(nil))
		begun := f.start(hello.streamed())
		thaw, began := frozen.freeze(), time.Now()
		waiting := []*client{f.start(chat(prose(3000, 0))), f.start(post(generateRoute, `{"text":"a"}`).streamed())}

		f.awaitSilent(1)
		f.contains("its reason", f.view(frozen).Reason, "new requests avoid it")
		f.equal("a new request's worker", f.ask(hello).worker, peer)
		f.equal("its calls, which have yet to move", frozen.openCalls(), 3)

		begun.fails(http.StatusBadGateway, record.FailureStreamCut)
		for _, c := range waiting {
			f.equal("a waiting request's worker", c.gets(http.StatusOK).worker, peer)
		}
		if took := time.Since(began); took > 30*time.Second {
			f.Errorf("its requests left it after %v", took)
		}
		f.equal("its status", f.view(frozen).Status, record.WorkerUnhealthy)
		thaw.Open()
		f.within(2*time.Second, "it is healthy", func() bool { return f.view(frozen).Status == record.WorkerHealthy })
		f.equal("its reason afterwards", f.view(frozen).Reason, "")
	})
}

func TestALongPrefillIsNotTakenForAFreeze(t *testing.T) {
	play(t, setup{workers: 2, probe: rareProbes}, func(f *fixture) {
		busy, gate := f.workers[0], make(workertest.Gate)
		busy.answerProbes(neverAnswered)
		busy.follow(heldInPrefill(gate))
		long, behind := f.start(chat(prose(100_000, 0)).streamed()), f.start(hello)
		synctest.Sleep(25 * time.Second)
		f.equal("workers found silent", f.silent(), 0)
		synctest.Sleep(70 * time.Second)
		gate.Open()
		long.gets(http.StatusOK)
		behind.gets(http.StatusOK)
		f.equal("calls on each worker", f.shares(), "[2 0]")
	})
}

func TestAFirstPrefillOnACPUIsNotTakenForAFreeze(t *testing.T) {
	for device, answerer := range map[string]int{"cpu": 0, "cuda": 1} {
		info := map[string]any{"device": device}
		play(t, setup{listed: []*worker{{serverInfo: info}, {serverInfo: info}}, probe: rareProbes}, func(f *fixture) {
			gate := make(workertest.Gate)
			f.workers[0].follow(heldInPrefill(gate))
			c := f.start(chat(prose(1000, 0)))
			synctest.Sleep(5 * time.Second) // in the engine's queue
			f.workers[0].answerProbes(neverAnswered)
			synctest.Sleep(45 * time.Second)
			gate.Open()
			f.equal("its worker on "+device, c.gets(http.StatusOK).worker, f.workers[answerer])
		})
	}
}

func TestALongAnswerWithoutAStreamIsNotTakenForAFreeze(t *testing.T) {
	for name, probe := range map[string]func(context.Context) int{
		"its probes are slow": func(ctx context.Context) int {
			_ = wait.Sleep(ctx, 2*defaults.ProbeTimeout)
			return http.StatusOK
		},
		"it is draining": func(context.Context) int { return http.StatusServiceUnavailable },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, setup{workers: 2, probe: rareProbes}, func(f *fixture) {
				gate := make(workertest.Gate)
				f.workers[0].answerProbes(probe)
				f.workers[0].follow(heldInPrefill(gate))
				c := f.start(hello)
				synctest.Sleep(2 * time.Minute)
				gate.Open()
				f.equal("its worker", c.gets(http.StatusOK).worker, f.workers[0])
			})
		})
	}
}

func TestAPausedFleetKeepsItsWork(t *testing.T) {
	// Two of the workers are idle, so only asking shows that they are paused too.
	play(t, setup{workers: 3, probe: rareProbes}, func(f *fixture) {
		gate := make(workertest.Gate)
		f.script(heldAtFirstToken(gate))
		begun, waiting := f.start(hello.streamed()), f.start(chat("Another?"))
		thaws := []workertest.Gate{f.workers[0].freeze(), f.workers[1].freeze(), f.workers[2].freeze()}
		f.awaitSilent(3)
		synctest.Sleep(time.Minute)
		f.equal("ready", f.fleet.Ready(), true)

		// The others go on first.
		thaws[1].Open()
		thaws[2].Open()
		f.awaitSilent(1)
		synctest.Sleep(10 * time.Second)
		thaws[0].Open()
		gate.Open()
		begun.gets(http.StatusOK)
		waiting.gets(http.StatusOK)
		f.equal("calls on each worker", f.shares(), "[2 0 0]")
	})
}

func TestWorkMovesOnlyToAWorkerThatHasShownLife(t *testing.T) {
	// With many peers, not all are asked. The policy would take the last, which is frozen too.
	play(t, setup{workers: 12, policy: last, probe: rareProbes}, func(f *fixture) {
		f.workers[10].freeze()
		f.workers[11].freeze()
		gate := make(workertest.Gate)
		f.script(heldInPrefill(gate))
		// They outnumber the peers that are asked, so they cannot be quarantined on separate workers.
		clients := f.startMany(10, func(i int) request { return chat(prose(10, i)) })
		f.within(time.Minute, "all have moved", func() bool { return f.calls() == 20 })
		gate.Open()
		for _, c := range clients {
			c.gets(http.StatusOK)
		}
		f.equal("calls on the worker that was not asked", len(f.workers[10].calls()), 0)
		f.equal("calls on the first frozen worker", len(f.workers[11].calls()), 10)
	})
}

func TestWithoutHealthChecksSilenceMovesAndEndsNothing(t *testing.T) {
	play(t, setup{workers: 2, probe: health.ProbeOptions{Disabled: true}}, func(f *fixture) {
		silent, gate := f.workers[0], make(workertest.Gate)
		silent.follow(heldAtFirstToken(gate))
		begun := f.start(hello.streamed())
		thaw, waiting := silent.freeze(), f.start(hello)
		f.equal("the error of its removal", f.fleet.Remove(silent.url), nil)
		for range 60 {
			f.ask(hello)
			synctest.Sleep(time.Second)
		}
		f.equal("workers found silent", f.silent(), 0)
		thaw.Open()
		gate.Open()
		begun.gets(http.StatusOK)
		f.equal("the waiting request's worker", waiting.gets(http.StatusOK).worker, silent)
		silent.change(func() { f.equal("probes", silent.probes, 0) })
	})
}
