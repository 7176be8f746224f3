package router_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const priorityHeader = "x-smg-priority"

func TestBulkWaitsInTheRouterAndOthersPassIt(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 1, limitedTo(router.TenantPolicy{Class: "bulk"}))
		key, gate := rt.Bearer(rt.APIKey), make(workertest.Gate)
		r.Script(rt.HeldInPrefill(gate))
		r.Open(rt.ChatPath, rt.Large("first").Streamed(), "Authorization: Bearer "+rt.APIKey, priorityHeader+": bulk")
		r.AwaitOpen(1)
		r.Script(nil)

		flex := rt.With(rt.Large("flex").Body(), `"service_tier":"flex","priority":7`)
		held := []<-chan rt.Reply{
			r.Start(rt.ChatPath, flex, key...),
			r.Start(rt.ChatPath, rt.Large("header").Body(), append(key, priorityHeader, "BULK")...),
			r.Start(rt.ChatPath, rt.Large("tenant").Body(), append(rt.Bearer(rt.RedKey), priorityHeader, "interactive")...),
		}
		r.AwaitHeld(len(held))
		for _, class := range []string{"system", "interactive"} {
			rt.Equal(t, class+"'s hold", heldFor(r.Ask(rt.ChatPath, rt.Large(class).Body(), append(key, priorityHeader, class)...)), 0)
		}
		r.ForgetCalls()
		gate.Open()
		for _, reply := range held {
			rt.Receive(t, reply).Is(t, http.StatusOK)
		}
		sent := ""
		for _, call := range r.Calls() {
			sent += string(call.Body)
		}
		rt.Contains(t, "what the worker got", sent, `"service_tier":"flex","priority":7`)
	})
}

func TestAHigherClassTakesAPlaceInAQueueThatBulkHasFilled(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 1, router.Options{Admission: router.AdmissionOptions{MaxOpen: 1, QueueSize: 2}})
		gate := r.Crowd(1)
		start := func(body string, headers ...string) <-chan rt.Reply {
			defer time.Sleep(time.Second)
			return r.Start(rt.ChatPath, body, headers...)
		}
		older, newer := start(rt.Hello.Body(), priorityHeader, "bulk"), start(rt.Hello.Body(), priorityHeader, "bulk")
		urgent := start(rt.With(rt.Hello.Body(), `"service_tier":"priority"`))
		rt.Receive(t, newer).IsError(t, http.StatusTooManyRequests, "queue_full")
		r.ForgetCalls()
		gate.Open()
		rt.Receive(t, urgent).Is(t, http.StatusOK)
		rt.Receive(t, older).Is(t, http.StatusOK)
		rt.Contains(t, "the next request", string(r.Calls()[0].Body), "service_tier")
	})
}
