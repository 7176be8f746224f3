package exchange_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/observe/record"
)

var openAtOneFault = health.BreakerOptions{FailureThreshold: 1}

func TestARequestThatFailsEverywhereEjectsNobody(t *testing.T) {
	play(t, setup{workers: 2, breaker: openAtOneFault}, func(f *fixture) {
		f.script(failWith(http.StatusInternalServerError, "It cannot be done."))
		for _, r := range []request{hello, hello.streamed()} {
			f.equal("the message", f.start(r).gets(http.StatusInternalServerError).message, "It cannot be done.")
		}
		f.requireNoFaults()
	})
}

func TestWorkersThatFailedARequestAreBlamedOnceAnotherBeginsItsAnswer(t *testing.T) {
	play(t, setup{workers: 3, breaker: openAtOneFault}, func(f *fixture) {
		f.script(replyWith(http.StatusInternalServerError))
		f.workers[2].follow(heldAtFirstToken(nil))
		f.start(hello.streamed())
		for i, want := range []record.BreakerState{record.BreakerOpen, record.BreakerOpen, record.BreakerClosed} {
			f.equal("a breaker", f.view(f.workers[i]).Breaker, want)
		}
	})
}

func TestOneRequestIsOneFaultHoweverOftenItsWorkerFailsIt(t *testing.T) {
	play(t, setup{workers: 1}, func(f *fixture) {
		f.script(replyWith(http.StatusInternalServerError))
		f.start(hello).gets(http.StatusInternalServerError)
		f.equal("attempts", f.calls(), 5)
		f.equal("faults in the record", f.faults(), 1)
		f.equal("faults in the breaker", f.view(f.workers[0]).Faults, 1)
	})
}

func TestConnectionsCutOneAfterAnotherOpenTheBreaker(t *testing.T) {
	play(t, setup{workers: 1, breaker: health.BreakerOptions{FailureThreshold: 5}}, func(f *fixture) {
		f.script(drop)
		f.start(hello).fails(http.StatusBadGateway, record.FailureUnreachable)
		f.equal("the breaker", f.view(f.workers[0]).Breaker, record.BreakerOpen)
	})
}

func TestAWorkerWithAFixedSeedComesBackEmptyAndTrusted(t *testing.T) {
	w := &worker{serverInfo: map[string]any{"random_seed": 42}}
	play(t, setup{listed: []*worker{w}, breaker: openAtOneFault}, func(f *fixture) {
		long := chat(prose(1000, 0))
		f.ask(long)
		f.equal("the prompt is matched at first", f.ask(long).MatchedTokens > 900, true)
		w.kill()
		f.start(hello).wait()
		f.equal("the breaker while it is down", f.view(w).Breaker, record.BreakerOpen)
		w.restart()
		f.within(2*time.Second, "it is back", func() bool { return f.view(w).Status == record.WorkerHealthy })
		f.equal("the breaker when it is back", f.view(w).Breaker, record.BreakerClosed)
		f.equal("tokens matched", f.ask(long).MatchedTokens, 0)
	})
}
