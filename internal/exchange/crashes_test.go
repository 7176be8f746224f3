package exchange_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/exchange"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

const poisonText, poisonLogLine = "divide by zero", "a request has killed its workers"

var poison = chat(poisonText)

// killedByPoison has a call with poisonText kill its worker after a delay. The other calls go to otherwise.
func killedByPoison(delay time.Duration, otherwise script) script {
	return func(c *call) relay.Outcome {
		if !strings.Contains(c.body, poisonText) {
			return otherwise(c)
		}
		if c.sleep(delay) {
			c.worker.kill()
		}
		return drop(c)
	}
}

func (c *client) isRefusedAsPoison() {
	c.f.Helper()
	c.fails(http.StatusUnprocessableEntity, record.FailureFatal)
}

func (f *fixture) deaths() (count int) {
	for _, w := range f.workers {
		if w.isDead() {
			count++
		}
	}
	return count
}

func (f *fixture) startMany(count int, r func(i int) request) (clients []*client) {
	for i := range count {
		clients = append(clients, f.start(r(i)))
	}
	return clients
}

func TestPoisonKillsTwoWorkersAtMostAndTheRequestsBesideItAreServed(t *testing.T) {
	for _, test := range []struct {
		name             string
		delay            time.Duration
		copies, harmless int
	}{
		{"at its start", 50 * time.Millisecond, 1, 5},
		{"in several copies", 300 * time.Millisecond, 4, 2},
		{"after a while", 6 * time.Second, 1, 3},
		{"after a minute", time.Minute, 1, 3},
	} {
		t.Run(test.name, func(t *testing.T) {
			// The policy would keep them all together.
			play(t, setup{workers: 6}, func(f *fixture) {
				gate := make(workertest.Gate)
				f.script(killedByPoison(test.delay, heldInPrefill(gate)))
				harmless := f.startMany(test.harmless, func(i int) request { return chat(prose(100, i)) })
				for _, c := range f.startMany(test.copies, func(int) request { return poison }) {
					c.isRefusedAsPoison()
				}
				f.start(poison).isRefusedAsPoison()
				gate.Open()
				for _, c := range harmless {
					c.gets(http.StatusOK)
				}
				f.equal("workers killed", f.deaths(), 2)
				f.contains("the log", f.log(), poisonLogLine)
			})
		})
	}
}

func TestPoisonIsKnownWhenOnlyItsClientRetries(t *testing.T) {
	for name, test := range map[string]struct {
		retry  exchange.Retry
		script script
	}{
		"without retries": {noRetries, killedByPoison(0, answer)},
		"after its first token": {script: func(c *call) relay.Outcome {
			c.firstToken()
			return killedByPoison(100*time.Millisecond, answer)(c)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, setup{workers: 5, policy: "cache_aware", retry: test.retry}, func(f *fixture) {
				f.script(test.script)
				f.start(poison.streamed()).gets(http.StatusBadGateway)
				for range 4 {
					f.start(poison.streamed()).isRefusedAsPoison()
				}
				f.equal("workers killed", f.deaths(), 2)
			})
		})
	}
}

func TestPoisonIsKnownWhenItsClientsRetryOverlapsIt(t *testing.T) {
	// The policy would send the copy to a third worker.
	play(t, setup{workers: 6, policy: "round_robin"}, func(f *fixture) {
		f.script(killedByPoison(2*time.Second, answer))
		earlier := f.start(poison)
		f.within(3*time.Second, "it has moved", func() bool { return f.calls() == 2 })
		later := f.start(poison)
		f.equal("both copies are on one worker", slices.ContainsFunc(f.workers, func(w *worker) bool { return w.openCalls() == 2 }), true)
		earlier.leave()
		later.isRefusedAsPoison()
		f.equal("workers killed", f.deaths(), 2)
	})
}

func TestARequestThatFreezesWorkersIsKnownThoughItsClientGivesUp(t *testing.T) {
	play(t, setup{workers: 5, policy: "cache_aware"}, func(f *fixture) {
		f.script(func(c *call) relay.Outcome {
			c.worker.freeze()
			return hang(c)
		})
		for frozen := range 2 {
			c := f.start(hello.streamed())
			f.awaitSilent(frozen + 1)
			synctest.Sleep(5 * time.Second) // for its peers to be heard
			c.leave()
			c.gets(record.StatusClientGone)
			f.equal("the load", f.load(), 0)
		}
		f.contains("the log", f.log(), poisonLogLine)
		f.start(hello.streamed()).isRefusedAsPoison()
		f.equal("calls on the workers", f.calls(), 2)
	})
}

func TestARequestThatOnlyStallsWorkersIsServedOnceTheyGoOn(t *testing.T) {
	play(t, setup{workers: 3, policy: "cache_aware"}, func(f *fixture) {
		thaws := make(chan workertest.Gate, 3)
		f.script(func(c *call) relay.Outcome {
			thaws <- c.worker.freeze()
			return hang(c)
		})
		f.start(hello).isRefusedAsPoison()
		f.script(nil) // what a worker has compiled, it keeps
		(<-thaws).Open()
		f.within(10*time.Second, "it is served", func() bool { return f.start(hello).wait().Status == http.StatusOK })
	})
}

func TestWorkersThatWereDeadBehindTheirProxiesAreNotTheRequestsDoing(t *testing.T) {
	play(t, setup{workers: 4}, func(f *fixture) {
		for _, w := range f.workers[:3] {
			w.change(func() { w.script, w.proxyStatus = replyWith(http.StatusBadGateway), http.StatusBadGateway })
		}
		f.equal("its worker", f.ask(hello).worker, f.workers[3])
	})
}

func TestBrokenConnectionsToLivingWorkersAreNotDeaths(t *testing.T) {
	play(t, setup{workers: 4}, func(f *fixture) {
		f.script(drop)
		f.workers[3].follow(nil)
		got := f.ask(hello)
		f.equal("its worker", got.worker, f.workers[3])
		f.equal("its time in quarantine", got.Duration, 0)
	})
}

func TestWithOneWorkerLeftQuarantinedRequestsDoNotWait(t *testing.T) {
	const requests = 12
	play(t, setup{workers: 2}, func(f *fixture) {
		gate := make(workertest.Gate)
		f.script(heldInPrefill(gate))
		clients := f.startMany(requests, func(i int) request { return chat(prose(50, i)).streamed() })
		f.workers[0].kill()
		f.within(time.Second, "all have moved", func() bool { return f.workers[1].openCalls() == requests })
		gate.Open()
		for _, c := range clients {
			c.gets(http.StatusOK)
		}
	})
}
