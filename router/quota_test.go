package router_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func limitedTo(policy router.TenantPolicy) router.Options {
	options := tenanted
	options.Tenants = router.TenantOptions{ByID: map[string]router.TenantPolicy{tenants[rt.RedKey]: policy}}
	return options
}

func headerNumber(got rt.Reply, name string) int { return rt.Must(strconv.Atoi(got.Header.Get(name))) }

func TestATenantOverItsTokensWaitsAsLongAsItIsTold(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, red := rt.New(t, 1, limitedTo(router.TenantPolicy{TokensPerMinute: 600})), rt.Bearer(rt.RedKey)
		body := rt.NewChat(rt.Prose(900)).Body()
		first := r.Ask(rt.ChatPath, body, red...)
		rt.Equal(t, "the limit on an answer", headerNumber(first, "x-ratelimit-limit-tokens"), 600)
		usage := r.OnlyCall().Usage()

		refused := r.Post(rt.ChatPath, body, red...)
		rt.Contains(t, "the message", refused.IsError(t, http.StatusTooManyRequests, "rate_limit_exceeded"), "600 tokens a minute")
		rt.Equal(t, "what remains", headerNumber(refused, "x-ratelimit-remaining-tokens"), 0)
		reset := rt.Must(time.ParseDuration(refused.Header.Get("x-ratelimit-reset-tokens")))
		rt.Equal(t, "the tokens that it owes", int(reset/(100*time.Millisecond)), usage.PromptTokens+usage.OutputTokens)
		rt.Equal(t, "a limit that it does not have", refused.Header.Get("x-ratelimit-limit-requests"), "")
		r.Ask(rt.ChatPath, body, rt.Bearer(rt.BlueKey)...)
		r.Ask("/tokenize", `{"prompt":"a"}`, red...)

		time.Sleep(time.Duration(headerNumber(refused, "Retry-After")-1) * time.Second)
		r.Post(rt.ChatPath, body, red...).Is(t, http.StatusTooManyRequests)
		time.Sleep(time.Second)
		r.Ask(rt.ChatPath, body, red...)
	})
}

func TestWhatARequestCostsItsTenant(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, red := rt.New(t, 1, limitedTo(router.TenantPolicy{TokensPerMinute: 100_000})), rt.Bearer(rt.RedKey)
		hundredsFor := func(body string) int {
			left := func() int { return headerNumber(r.Post(rt.ChatPath, "{", red...), "x-ratelimit-remaining-tokens") }
			time.Sleep(time.Minute)
			r.Post(rt.ChatPath, body, red...)
			return (100_000 - left() + 50) / 100
		}
		body := rt.NewChat(rt.Prose(2000)).Body()
		cold := hundredsFor(body)
		rt.Equal(t, "a new prompt", cold, (r.OnlyCall().Usage().PromptTokens+50)/100)
		rt.Equal(t, "a cached one", hundredsFor(body), (cold+5)/10)
		r.Script(func(call *workertest.Call) { call.Fail(http.StatusBadRequest, "no") })
		rt.Equal(t, "one that is refused", hundredsFor(rt.NewChat(rt.Prose(2000, "other")).Body()), 0)
	})
}

func TestLimitsOnOpenRequestsAndOnTheirRateFollowAReload(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, red := rt.New(t, 1, limitedTo(router.TenantPolicy{MaxOpen: 1})), rt.Bearer(rt.RedKey)
		gate := make(workertest.Gate)
		r.Script(rt.HeldInPrefill(gate))
		open := r.Start(rt.ChatPath, rt.Hello.Body(), red...)
		r.AwaitOpen(1)
		r.Script(nil)
		refusal := func() string {
			return r.Post(rt.ChatPath, rt.Hello.Body(), red...).IsError(t, http.StatusTooManyRequests, "rate_limit_exceeded")
		}
		rt.Contains(t, "the message", refusal(), "1 open requests")

		r.Reload(func(o *router.Options) { *o = withTenants(*o, router.TenantPolicy{MaxOpen: 2, RequestsPerMinute: 2}) })
		r.Ask(rt.ChatPath, rt.Hello.Body(), red...)
		gate.Open()
		rt.Receive(t, open).Is(t, http.StatusOK)
		rt.Equal(t, "what remains", headerNumber(r.Ask(rt.ChatPath, rt.Hello.Body(), red...), "x-ratelimit-remaining-requests"), 0)
		rt.Contains(t, "the message", refusal(), "2 requests a minute")

		rt.Contains(t, "a class that is none", fmt.Sprint(r.Router.Reload(withTenants(tenanted, router.TenantPolicy{Class: "vip"}))), "is not a class")
		refusal()
	})
}

func withTenants(options router.Options, policy router.TenantPolicy) router.Options {
	options.Tenants = limitedTo(policy).Tenants
	return options
}

func TestAHeaderNamesATenantOnlyIfItIsTrustedAndTheKeyNamesNone(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		options := tenanted
		options.Tenants.Default.RequestsPerMinute = 1
		r := rt.New(t, 1, options)
		statuses := func(key string, ids ...string) (got []int) {
			for _, id := range ids {
				got = append(got, r.Post(rt.ChatPath, rt.Hello.Body(), append(rt.Bearer(key), "x-team", id)...).Status)
			}
			return got
		}
		rt.Equal(t, "while it is not trusted", fmt.Sprint(statuses(rt.APIKey, "a", "b")), "[200 429]")
		r.Reload(func(o *router.Options) { o.Tenants.Header = "x-team" })
		long := strings.Repeat("x", 500)
		rt.Equal(t, "once it is", fmt.Sprint(statuses(rt.APIKey, "a", "b", "a", long+"1", long+"2")), "[200 200 429 200 200]")
		rt.Equal(t, "under a tenant's key", fmt.Sprint(statuses(rt.RedKey, "c", "d")), "[200 429]")
		rt.Equal(t, "under a wrong key", fmt.Sprint(statuses("wrong", "e")), "[401]")
	})
}
