package dashboard

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/roster"
)

func overviewOf(traffic *Traffic, at time.Duration, snapshot record.Snapshot) overview {
	return Overview{Traffic: traffic}.describe(&snapshot, start.Add(at), time.Hour)
}

func (t *Traffic) stream(tenant string, class record.Class, group string, wait time.Duration) {
	request := served(0, "w", 100, 50, 40)
	request.Tenant, request.Class, request.Group, request.Usage.OutputTokens = tenant, class, group, 7
	request.Hold = record.Hold{Duration: wait - time.Second, Reason: record.HeldForMemory, Forced: wait > time.Second}
	request.TimeToFirstToken, request.Duration = wait, wait
	t.ObserveFirstToken(request)
	t.Observe(request)
}

// p95 is to the nearest 10 s above 10 s, since the histogram is within 4%.
func p95(p *percentiles) float64 {
	if p == nil {
		return 0
	}
	if p.P95 > 10 {
		return 10 * math.Round(p.P95/10)
	}
	return math.Round(p.P95)
}

func (s share) spell() string {
	return fmt.Sprintf("%s: %d, %d failed, %d limited, tokens %d %d %d, %v s", s.Name, s.Requests, s.Failed, s.Limited, s.PromptTokens, s.CachedTokens, s.OutputTokens, p95(s.FirstToken))
}

func TestTrafficIsDividedByClassTenantAndGroup(t *testing.T) {
	traffic := NewTraffic(start)
	traffic.stream("app", record.ClassInteractive, "new", time.Second)
	traffic.stream("batch", record.ClassBulk, "new", time.Minute)
	traffic.Observe(&record.Request{Arrived: start, Tenant: "batch", Class: record.ClassBulk, Failure: record.FailureTenantLimit})
	traffic.Observe(&record.Request{Arrived: start, Failure: record.FailureNoWorkers})
	snapshot := record.Snapshot{Workers: []record.Worker{{Group: "new", Status: record.WorkerHealthy}, {Group: "new", Status: record.WorkerCordoned}, {Group: "idle"}, {}}}
	snapshot.Waiting[record.ClassSystem.Index()] = 3

	spell := func(o overview) (text string) {
		for _, class := range o.Classes {
			text += fmt.Sprintf("class %s, %d wait\n", class.spell(), class.Waiting)
		}
		for _, tenant := range o.Tenants {
			text += fmt.Sprintf("tenant %s\n", tenant.spell())
		}
		for _, group := range o.Groups {
			text += fmt.Sprintf("group %s, %d of %d\n", group.spell(), group.Healthy, group.Workers)
		}
		return text
	}
	want := `class system: 0, 0 failed, 0 limited, tokens 0 0 0, 0 s, 3 wait
class interactive: 1, 0 failed, 0 limited, tokens 100 40 7, 1 s, 0 wait
class default: 1, 1 failed, 0 limited, tokens 0 0 0, 0 s, 0 wait
class bulk: 2, 0 failed, 1 limited, tokens 100 40 7, 60 s, 0 wait
tenant batch: 2, 0 failed, 1 limited, tokens 100 40 7, 0 s
tenant : 1, 1 failed, 0 limited, tokens 0 0 0, 0 s
tenant app: 1, 0 failed, 0 limited, tokens 100 40 7, 1 s
group new: 2, 0 failed, 0 limited, tokens 200 80 14, 1 s, 1 of 2
group idle: 0, 0 failed, 0 limited, tokens 0 0 0, 0 s, 0 of 1
`
	recent := overviewOf(traffic, 4*time.Minute, snapshot)
	if got := spell(recent); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if total := recent.Total; total.Requests != 4 || total.Failed != 1 || total.Limited != 1 || total.Bulk != 2 ||
		p95(total.FirstToken) != 1 || p95(total.Latency) != 1 || total.Held+total.Forced > 0 {
		t.Errorf("bulk or a tenant's limit shows in the fleet's figures: %+v", total)
	}
	if got := spell(overviewOf(traffic, 6*time.Minute, record.Snapshot{})); got != "" {
		t.Errorf("five minutes later: %s", got)
	}
}

func TestTenantsBeyondTheBoundAreSummed(t *testing.T) {
	traffic := NewTraffic(start)
	for i := range 1000 {
		traffic.stream(fmt.Sprint("once-", i), record.ClassDefault, "", time.Second)
	}
	tenants := overviewOf(traffic, time.Second, record.Snapshot{}).Tenants
	if len(tenants) != roster.MaxTenants+1 || tenants[0].Name != roster.Other || tenants[0].Requests != 1000-roster.MaxTenants {
		t.Errorf("%d tenants, of which the busiest is %+v", len(tenants), tenants[0])
	}
}
