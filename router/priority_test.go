package router_test

import (
	"fmt"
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
			sent += call.Body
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
		rt.Contains(t, "the next request", r.Calls()[0].Body, "service_tier")
	})
}

func TestBulkOfEveryFormWaitsInTheRouter(t *testing.T) {
	for name, form := range map[string]struct {
		path, body string
	}{
		"plain":      {rt.ChatPath, `{"messages":[{"role":"user","content":%q}]}`},
		"batch":      {"/v1/completions", `{"prompt":["a",%q]}`},
		"embeddings": {"/v1/embeddings", `{"input":%q}`},
		"rerank":     {"/v1/rerank", `{"query":"a","documents":[%q]}`},
		"score":      {"/v1/score", `{"query":"a","items":[%q]}`},
		"responses":  {"/v1/responses", `{"input":%q}`},
		"image":      {rt.ChatPath, `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:,"}},{"type":"text","text":%q}]}]}`},
	} {
		t.Run(name, func(t *testing.T) {
			rt.OnFakeTime(t, func(t *testing.T) {
				r, gate := rt.New(t, 1, router.Options{}), make(workertest.Gate)
				r.Script(func(c *workertest.Call) { c.Wait(gate); c.Reply(http.StatusOK, "{}") })
				for i := range 20 {
					r.Start(form.path, fmt.Sprintf(form.body, rt.Prose(20000, i)), priorityHeader, "bulk")
					time.Sleep(time.Millisecond)
				}
				if sent := len(r.Calls()); sent > 3 {
					t.Errorf("%d of 20 are on the worker", sent)
				}
				gate.Open()
				time.Sleep(time.Minute)
			})
		})
	}
}

func TestABulkJobInTheBackgroundWaitsInTheRouter(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 1, router.Options{})
		r.Script(func(c *workertest.Call) {
			c.Reply(http.StatusOK, `{"id":"resp_1","object":"response","status":"queued","output":[],"usage":null}`)
		})
		for i := range 20 {
			r.Start("/v1/responses", fmt.Sprintf(`{"input":%q,"background":true,"service_tier":"flex"}`, rt.Prose(5000, i)))
			time.Sleep(time.Millisecond)
		}
		if sent := len(r.Calls()); sent > 3 {
			t.Errorf("%d of 20 are on the worker", sent)
		}
		time.Sleep(time.Minute)
	})
}
