package nats_test

import (
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

func TestAReplicaHoldsARequestForTheLoadOfAnother(t *testing.T) {
	rt.Meanwhile(t)
	replicas := serveReplicas(t, 2, joinedTo(Start(t), router.Options{}), rt.NewWorkers(t, 1, rt.SmallPool))
	first, second := replicas[0], replicas[1]

	gate := first.Crowd(1)
	awaitOthersLoad(second, 1)
	held := second.Start(rt.ChatPath, rt.Large("new").Body())
	second.AwaitHeld(1)
	gate.Open()
	rt.Equal(t, "the reason", rt.Receive(t, held).Is(t, http.StatusOK).Header.Get("X-Warmpath-Hold-Reason"), "memory")
}

func TestAReplicaKeepsRoomForTheSessionOfAnotherUntilItEnds(t *testing.T) {
	rt.Meanwhile(t)
	// Room is kept only for pauses that are short beside the time to fill the pool. This one allows for a slow machine's.
	workers := rt.NewWorkers(t, 1, workertest.Options{CapacityTokens: 512 << 10})
	replicas := serveReplicas(t, 2, joinedTo(Start(t), router.Options{}), workers)
	first, second := replicas[0], replicas[1]
	// A session this quick loses its room within a second, but only a request or a scrape makes a router see that.
	reserved := func() int { return second.View(workers[0]).ReservedTokens }

	opening := rt.Prose(6000, "session")
	first.LeaveIdleSession(opening, "x-session-id", "a")
	rt.Eventually(t, "the other router keeps room", func() bool { return reserved() > 0 })

	// Only the hint ties the last turn, whose history is rewritten, to the session.
	first.Ask(rt.ChatPath, rt.NewChat(opening[:100]+rt.Prose(5000)).Body(), "x-session-id", "a", "x-dynamo-session-final", "true")
	rt.Eventually(t, "it has seen the last turn, and keeps no room", func() bool {
		return indexedTokens(second) > 11000 && othersLoad(second) == 0 && reserved() == 0
	})
}
