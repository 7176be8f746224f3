package router_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestEveryObserverKnowsARequestsTenantClassAndGroup(t *testing.T) {
	var log rt.LogBuffer
	r := rt.New(t, 1, router.Options{
		AccessLog: &log, ShutdownDelay: -1, DebugHeaders: true,
		Tenants: router.TenantOptions{Header: "X-Tenant", ByID: map[string]router.TenantPolicy{"batch": {Class: "bulk", RequestsPerMinute: 1}}},
	})
	r.Operate(http.MethodPatch, "/workers/"+url.PathEscape(r.Workers[0].URL), `{"labels":{"version":"new"}}`).Is(t, http.StatusAccepted)
	r.Operate(http.MethodPut, "/warmpath/split", `{"label":"version","weights":{"old":0,"new":1}}`).Is(t, http.StatusOK)

	served := r.Ask(rt.ChatPath, rt.Hello.Streamed(), "X-Tenant", "app", "X-Smg-Priority", "interactive", "X-Request-Id", "urgent")
	r.Ask(rt.ChatPath, rt.Hello.Streamed(), "X-Tenant", "batch")
	r.Post(rt.ChatPath, rt.Hello.Streamed(), "X-Tenant", "batch").Is(t, http.StatusTooManyRequests)

	scrape := r.Scrape()
	for series, want := range map[string]int{
		"tenant_requests_total app interactive ok":                1,
		"tenant_requests_total batch bulk rate_limit_exceeded":    1,
		"tenant_prompt_tokens_total app":                          served.PromptTokens(),
		"tenant_time_to_first_token_seconds_count batch bulk":     1,
		"time_to_first_token_seconds_count":                       1,
		"group_requests_total new":                                2,
		"group_time_to_first_token_seconds_count new interactive": 1,
		"group_workers new healthy":                               1,
	} {
		words := strings.Fields(series)
		rt.Equal(t, series, int(scrape.Sum(words[0], words[1:]...)), want)
	}
	overview := r.Operate(http.MethodGet, "/warmpath/overview", "").Body
	rt.Equal(t, "failed and limited", rt.JSONAt(overview, "total", "failed")+" "+rt.JSONAt(overview, "total", "limited"), "0 1")
	rt.Equal(t, "the group's requests", rt.JSONAt(overview, "groups", 0, "requests"), "2")
	explanation := r.Operate(http.MethodGet, "/warmpath/requests/urgent", "").Body
	rt.Equal(t, "the explanation", rt.JSONAt(explanation, "class")+rt.JSONAt(explanation, "group"), `"interactive""new"`)
	flush(r)
	rt.Contains(t, "the access log", log.String(), `"tenant":"app","class":"interactive","group":"new"`)
}
