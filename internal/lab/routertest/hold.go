package routertest

import (
	"fmt"

	"github.com/warmpath/warmpath/internal/lab/workertest"
)

// SmallPool has room for one Large prompt, and not for two.
var SmallPool = workertest.Options{CapacityTokens: 16 << 10}

// Large returns a chat that starts like no other name's.
func Large(name any) Chat { return NewChat(Prose(10000, name)) }

// Crowd starts this many Large streams, which stay in prefill until the gate opens. Later calls are answered at once.
func (r *Rig) Crowd(count int) workertest.Gate {
	r.T.Helper()
	gate := make(workertest.Gate)
	r.Script(HeldInPrefill(gate))
	for i := range count {
		r.Open(ChatPath, Large(fmt.Sprint("crowd ", i)).Streamed())
		r.AwaitOpen(i + 1)
	}
	r.Script(nil)
	return gate
}

// AwaitHeld waits until the router holds this many requests.
func (r *Rig) AwaitHeld(want int) {
	r.T.Helper()
	Eventually(r.T, fmt.Sprint(want, " requests are held"), func() bool { return r.Metric("held_requests") == float64(want) })
}

// LeaveIdleSession plays enough turns of one session for the router to expect another.
func (r *Rig) LeaveIdleSession(opening string, headers ...string) {
	r.T.Helper()
	chat := NewChat(opening)
	for range 4 {
		r.Ask(ChatPath, chat.Body(), headers...)
		chat = chat.Then("Go on.")
	}
}
