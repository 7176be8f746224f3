package nats_test

import (
	"net/http"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestReplicasShareATenantsCount(t *testing.T) {
	rt.Meanwhile(t)
	options := router.Options{Tenants: router.TenantOptions{Header: "x-team", ByID: map[string]router.TenantPolicy{
		"metered": {TokensPerMinute: 1000}, "capped": {MaxOpen: 1},
	}}}
	replicas := serveReplicas(t, 2, joinedTo(Start(t), options), rt.NewWorkers(t, 1, workertest.Options{}))
	first, second := replicas[0], replicas[1]
	awaitRefusal := func(team string, want bool) {
		rt.Eventually(t, "the other router knows of "+team, func() bool {
			return second.Post(rt.ChatPath, "{", "x-team", team).Status == http.StatusTooManyRequests == want
		})
	}
	first.Ask(rt.ChatPath, rt.NewChat(rt.Prose(3000)).Body(), "x-team", "metered")
	awaitRefusal("metered", true)

	gate := make(workertest.Gate)
	first.Script(rt.HeldInPrefill(gate))
	open := first.Start(rt.ChatPath, rt.Hello.Body(), "x-team", "capped")
	first.AwaitOpen(1)
	awaitRefusal("capped", true)
	gate.Open()
	rt.Receive(t, open).Is(t, http.StatusOK)
	awaitRefusal("capped", false)
}
