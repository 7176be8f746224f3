package telemetry_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/roster"
)

func shared(tenant string, class record.Class, group string) *record.Request {
	request := served("a")
	request.Tenant, request.Class, request.Group, request.Arrived = tenant, class, group, arrival
	return request
}

func TestRequestsAreCountedByTenantClassAndGroup(t *testing.T) {
	r := newRig(t)
	r.snapshot.Workers[0].Group, r.snapshot.Workers[1].Group, r.snapshot.Workers[1].Status = "old", "new", record.WorkerCordoned
	r.Observe(shared("app", record.ClassInteractive, "new"))
	r.Observe(shared("app", record.ClassInteractive, "old"))
	r.Observe(shared("app", record.ClassBulk, "old"))
	r.Observe(shared("", record.ClassDefault, ""))
	r.Observe(&record.Request{Route: chat, Tenant: "app", Class: record.ClassBulk, Status: http.StatusTooManyRequests, Failure: record.FailureTenantLimit})
	r.expect(`
		tenant_requests_total{class="interactive",outcome="ok",tenant="app"} 2
		tenant_requests_total{class="interactive",outcome="rate_limit_exceeded",tenant="app"} 0
		tenant_requests_total{class="bulk",outcome="rate_limit_exceeded",tenant="app"} 1
		tenant_requests_total{class="default",outcome="ok",tenant=""} 1
		tenant_prompt_tokens_total{class="interactive",tenant="app"} 2000
		tenant_cached_tokens_total{class="interactive",tenant="app"} 1600
		tenant_output_tokens_total{class="bulk",tenant="app"} 9
		tenant_time_to_first_token_seconds_sum{class="interactive",tenant="app"} 1
		group_requests_total{class="interactive",group="new",outcome="ok"} 1
		group_cached_tokens_total{class="bulk",group="old"} 800
		group_time_to_first_token_seconds_count{class="interactive",group="old"} 1
		group_workers{group="old",status="healthy"} 1
		group_workers{group="new",status="healthy"} 0
		group_workers{group="new",status="cordoned"} 1
		worker_cordoned{worker="a"} 0
		worker_cordoned{worker="b"} 1`)
	if strings.Contains(r.scrape(), `group=""`) {
		t.Error("what has no group is counted as one")
	}
}

func TestBulkStaysOutOfTheFleetsLatency(t *testing.T) {
	r, bulk := newRig(t), shared("", record.ClassBulk, "")
	bulk.Queued, bulk.Hold = time.Minute, record.Hold{Duration: time.Minute, Reason: record.HeldForMemory, Forced: true}
	r.Observe(bulk)
	r.expect(`
		time_to_first_token_seconds_count 0
		time_per_output_token_seconds_count 0
		queue_wait_seconds_count 0
		holds_forced_total 0
		hold_seconds_count{reason="memory"} 0
		hold_seconds_sum{reason="higher_class"} 60
		tenant_time_to_first_token_seconds_count{class="bulk",tenant=""} 1`)
}

func TestAFloodOfTenantsLeavesTheRealOnesTheirSeries(t *testing.T) {
	r := newRig(t)
	send := func(tenant string) { r.Observe(shared(tenant, record.ClassDefault, tenant)) }
	send("early")
	send("early")
	for i := range 2000 {
		send(fmt.Sprintf("\"once\"\n%d", i))
	}
	send("\xff")
	for range 5 {
		send("late")
	}
	// The late one's third request outscores a name that has had one.
	r.expect(fmt.Sprintf(`
		tenant_requests_total{class="default",outcome="ok",tenant="early"} 2
		tenant_requests_total{class="default",outcome="ok",tenant="late"} 3
		tenant_requests_total{class="default",outcome="ok",tenant="other"} %d`, 2000-(roster.MaxTenants-1)+1+2))
	text := r.scrape()
	for label, want := range map[string]int{"tenant": roster.MaxTenants + 1, "group": roster.MaxGroups + 1} {
		if got := len(regexp.MustCompile(`\nsgl_router_`+label+`_output_tokens_total\{`).FindAllStringIndex(text, -1)); got != want {
			t.Errorf("%d values of %s, want %d", got, label, want)
		}
	}
	if r.log.Len() > 0 {
		t.Errorf("the scrape logged: %s", &r.log)
	}
}
