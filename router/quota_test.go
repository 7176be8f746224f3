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

const roomyLimit = 200_000

func tokensSpent(r *rt.Rig) int {
	return roomyLimit - headerNumber(r.Post(rt.ChatPath, "{", rt.Bearer(rt.RedKey)...), "x-ratelimit-remaining-tokens")
}

func onRoomyLimit(t *testing.T, test func(t *testing.T, r *rt.Rig, red []string)) {
	rt.OnFakeTime(t, func(t *testing.T) {
		test(t, rt.New(t, 1, limitedTo(router.TenantPolicy{TokensPerMinute: roomyLimit})), rt.Bearer(rt.RedKey))
	})
}

// The engine prefills first, and the samples report that as a hit.
func TestSeveralSamplesDoNotMakeANewPromptCheap(t *testing.T) {
	onRoomyLimit(t, func(t *testing.T, r *rt.Rig, red []string) {
		r.Script(func(c *workertest.Call) {
			c.Reply(http.StatusOK, `{"choices":[{"index":0},{"index":1}],"usage":{"prompt_tokens":10000,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":9999}}}`)
		})
		r.Ask(rt.ChatPath, rt.With(rt.Large("new").Body(), `"n":2`), red...)
		if spent := tokensSpent(r); spent < 9000 {
			t.Errorf("a new prompt of 10,000 tokens cost %d", spent)
		}
	})
}

func TestABackgroundResponseCountsAgainstItsTenant(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r, red := rt.New(t, 1, limitedTo(router.TenantPolicy{TokensPerMinute: 1000, MaxOpen: 1})), rt.Bearer(rt.RedKey)
		r.Script(func(c *workertest.Call) {
			c.Reply(http.StatusOK, `{"id":"resp_1","object":"response","status":"queued","output":[],"usage":null}`)
		})
		taken := 0
		for range 20 {
			if r.Post("/v1/responses", `{"input":"Write a book.","background":true,"max_output_tokens":30000}`, red...).Status == http.StatusOK {
				taken++
			}
		}
		rt.Equal(t, "answers of 30,000 tokens that run at once, under 1,000 a minute and 1 open", taken, 1)
	})
}

// SGLang's reply is a list, with no usage.
func TestARerankIsChargedForItsDocuments(t *testing.T) {
	onRoomyLimit(t, func(t *testing.T, r *rt.Rig, red []string) {
		r.Script(func(c *workertest.Call) {
			c.Reply(http.StatusOK, `[{"score":0.5,"index":0,"meta_info":{"prompt_tokens":10001}}]`)
		})
		r.Ask("/v1/rerank", fmt.Sprintf(`{"query":"a","documents":[%q]}`, rt.Prose(10000)), red...)
		if spent := tokensSpent(r); spent/100 != 25 {
			t.Errorf("10,000 bytes of documents cost %d", spent)
		}
	})
}

func TestAWholeReplyThatIsCutShortCostsItsOutputSoFar(t *testing.T) {
	onRoomyLimit(t, func(t *testing.T, r *rt.Rig, _ []string) {
		r.Script((*workertest.Call).Hang)
		wire := r.Open(rt.ChatPath, rt.With(rt.Hello.Body(), `"max_tokens":30000`), "Authorization: Bearer "+rt.RedKey)
		r.AwaitOpen(1)
		r.Script(nil)
		time.Sleep(20 * time.Second)
		wire.Close()
		r.AwaitOpen(0)
		if spent := tokensSpent(r); spent < 200 {
			t.Errorf("20 s of decoding cost %d", spent)
		}
	})
}

// The first prompt is counted, and the others are judged by their bytes.
func TestABatchIsChargedForAllItsPrompts(t *testing.T) {
	long := func(name any) string { return fmt.Sprintf("%q", rt.Prose(5000, name)) }
	for name, batch := range map[string]struct {
		prompts string
		tokens  int
	}{
		"short first": {`"a",` + long(1) + "," + long(2) + "," + long(3), 15000 / 4},
		"long first":  {long(1) + strings.Repeat(`,"a"`, 99), 5100},
	} {
		t.Run(name, func(t *testing.T) {
			onRoomyLimit(t, func(t *testing.T, r *rt.Rig, _ []string) {
				r.Script(rt.HeldAtFirstToken(make(workertest.Gate)))
				wire := r.Open("/v1/completions", `{"stream":true,"prompt":[`+batch.prompts+`]}`, "Authorization: Bearer "+rt.RedKey)
				r.AwaitOpen(1)
				r.Script(nil)
				wire.Close()
				r.AwaitOpen(0)
				if spent := tokensSpent(r); spent < batch.tokens*9/10 || spent > batch.tokens*11/10 {
					t.Errorf("about %d tokens cost %d", batch.tokens, spent)
				}
			})
		})
	}
}
