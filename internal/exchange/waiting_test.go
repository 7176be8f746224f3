package exchange_test

import (
	"net/http"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

func TestATargetWorkerIsJudgedWhenTheRequestLeavesTheQueue(t *testing.T) {
	limited := setup{workers: 2, policy: "consistent_hashing", limits: dispatch.Limits{MaxOpen: 1, QueueSize: 1}}
	to := func(position string) request {
		return request{route: chatRoute, body: hello.body, targetWorker: position}
	}
	t.Run("it has become unhealthy", func(t *testing.T) {
		play(t, limited, func(f *fixture) {
			gate, target := make(workertest.Gate), f.workers[1]
			f.workers[0].follow(heldInPrefill(gate))
			f.start(to("0"))
			queued := f.start(to("1"))
			target.change(func() { target.proxyStatus = http.StatusServiceUnavailable })
			f.within(4*time.Minute, "it is unhealthy", func() bool { return f.view(target).Status == record.WorkerUnhealthy })
			gate.Open()
			queued.fails(http.StatusServiceUnavailable, record.FailureNoWorkers)
			f.contains("the message", queued.message, "X-SMG-Target-Worker")
		})
	})
	t.Run("it has come back", func(t *testing.T) {
		play(t, limited, func(f *fixture) {
			gate, target := make(workertest.Gate), f.workers[1]
			target.kill()
			f.start(to("1")).wait()
			f.workers[0].follow(heldInPrefill(gate))
			f.start(to("0"))
			queued := f.start(to("1"))
			target.restart()
			f.within(2*time.Second, "it is back", func() bool { return f.view(target).Status == record.WorkerHealthy })
			gate.Open()
			f.equal("its worker", queued.gets(http.StatusOK).worker, target)
		})
	})
}

func TestACrashHistoryKeepsNoFinishedCallInMemory(t *testing.T) {
	play(t, setup{workers: 2}, func(f *fixture) {
		var leg weak.Pointer[exchange.Leg]
		f.workers[0].follow(killedByPoison(0, answer))
		f.workers[1].follow(func(c *call) relay.Outcome {
			leg = weak.Make(c.leg)
			return replyWith(http.StatusBadRequest)(c)
		})
		f.start(poison).gets(http.StatusBadRequest)
		f.workers[1].follow(nil)
		f.ask(hello)
		runtime.GC()
		runtime.GC()
		if kept := leg.Value(); kept != nil {
			f.Errorf("the call is still in memory, with the body %q", kept.Request.Body)
		}
	})
}

func TestARequestThatWaitedGoesToTheModelThatItsNameNowMeans(t *testing.T) {
	a, b := &worker{modelInfo: `{"served_model_name":"a"}`}, &worker{modelInfo: `{"served_model_name":"b"}`, proxyStatus: http.StatusBadGateway}
	play(t, setup{listed: []*worker{a, b}, limits: dispatch.Limits{MaxOpen: 1, QueueSize: 1}}, func(f *fixture) {
		gate := make(workertest.Gate)
		a.follow(heldInPrefill(gate))
		f.start(hello.with(`"model":"a"`))
		queued := f.start(hello.with(`"model":"b"`)) // so far, the one model answers to any name
		b.change(func() { b.proxyStatus = 0 })
		f.within(2*time.Second, "b has joined", func() bool { return f.view(b).Status == record.WorkerHealthy })
		gate.Open()
		f.equal("its worker", queued.gets(http.StatusOK).worker, b)
	})
}
