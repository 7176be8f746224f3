package exchange_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/relay"
)

var roomMember = regexp.MustCompile(`"bootstrap_room":\d+`)

// linked returns a script under which each leg waits for the other of its room, as SGLang's do.
func linked(f *fixture) script {
	rooms := map[string]chan struct{}{}
	return func(c *call) relay.Outcome {
		name := roomMember.FindString(c.body)
		f.mu.Lock()
		if rooms[name] == nil {
			rooms[name] = make(chan struct{})
		} else {
			close(rooms[name])
		}
		met := rooms[name]
		f.mu.Unlock()
		return heldInPrefill(met)(c)
	}
}

func TestALegThatFailsIsReplacedAndItsPeerIsNotBlamed(t *testing.T) {
	for name, fail := range map[string]func(*worker){
		"full":    func(w *worker) { w.follow(queueFull) },
		"failing": func(w *worker) { w.follow(replyWith(http.StatusInternalServerError)) },
		"dropped": func(w *worker) { w.follow(drop) },
		"dead":    (*worker).kill,
		"frozen":  func(w *worker) { w.freeze() },
	} {
		for role, roleName := range []string{"prefill", "decode"} {
			t.Run(name+" "+roleName, func(t *testing.T) {
				workers := []*worker{{role: record.Prefill}, {role: record.Prefill}, {role: record.Decode}, {role: record.Decode}}
				play(t, setup{listed: workers}, func(f *fixture) {
					failing, spare, peer := workers[2*role], workers[2*role+1], workers[2-2*role]
					f.script(linked(f))
					fail(failing)
					for _, c := range []*client{f.start(hello), f.start(hello.streamed())} {
						f.equal("the role of the worker that answered", c.gets(http.StatusOK).worker.role, record.Decode)
					}
					f.equal("the load", f.load(), 0)
					f.equal("calls on the other of its kind", len(spare.calls()), 2)
					rooms := map[string]bool{}
					for _, body := range peer.calls() {
						rooms[roomMember.FindString(body)] = true
					}
					f.equal("rooms on its peer", len(rooms), len(peer.calls()))
					faults := f.countLegs(func(leg *record.Attempt) bool { return leg.Worker == failing.url && leg.Verdict == record.VerdictFault })
					f.equal("it was blamed", faults > 0, name != "full")
					f.equal("faults in all", f.faults(), faults)
				})
			})
		}
	}
}

func TestAReplyIsNotSentWithoutTheLogProbabilitiesThatItAskedFor(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"text":"a","meta_info":{"input_token_logprobs":[]}}`)
	}))
	defer server.Close()
	// Time passes only once the router has read the decode worker's reply.
	dropLate := func(c *call) relay.Outcome {
		c.sleep(100 * time.Millisecond)
		return drop(c)
	}
	workers := []*worker{{role: record.Prefill, script: dropLate}, {role: record.Decode, url: server.URL, script: overSocket}}
	play(t, setup{listed: workers, retry: noRetries}, func(f *fixture) {
		f.start(post(generateRoute, `{"text":"a","return_logprob":true}`)).fails(http.StatusBadGateway, record.FailureUnreachable)
		f.ask(post(generateRoute, `{"text":"a"}`))
	})
}
