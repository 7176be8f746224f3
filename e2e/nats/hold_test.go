package nats_test

import (
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestReplicasHoldRequestsAndKeepRoomForEachOthersSessions(t *testing.T) {
	rt.Meanwhile(t)
	replicas := serveReplicas(t, 2, joinedTo(Start(t), router.Options{}), rt.NewWorkers(t, 1, rt.SmallPool))
	first, second := replicas[0], replicas[1]

	gate := first.Crowd(1)
	awaitOthersLoad(second, 1)
	held := second.Start(rt.ChatPath, rt.Large("new").Body())
	second.AwaitHeld(1)
	gate.Open()
	rt.Equal(t, "the reason", rt.Receive(t, held).Is(t, http.StatusOK).Header.Get("X-Warmpath-Hold-Reason"), "memory")

	// Only the hint ties the last turn, whose history is rewritten, to the session.
	opening := rt.Prose(6000, "session")
	first.LeaveIdleSession(opening, "x-session-id", "a")
	reserved := func() float64 { return second.Metric("worker_reserved_tokens") }
	rt.Eventually(t, "the other router keeps room", func() bool {
		second.Ask(rt.ChatPath, rt.Hello.Body()) // a router weighs idle sessions as it places
		return othersLoad(second) == 0 && reserved() > 0
	})
	before := reserved()
	first.Ask(rt.ChatPath, rt.NewChat(opening[:100]+rt.Prose(1000)).Body(), "x-session-id", "a", "x-dynamo-session-final", "true")
	rt.Eventually(t, "it has freed the session's room", func() bool { return reserved() < before-1000 })
}
