package tenant

import (
	"encoding/json"
	"fmt"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/observe/record"
)

var epoch = time.Unix(1e9, 0)

func TestWhichClassARequestGets(t *testing.T) {
	policies, err := NewPolicies(Spec{}, map[string]Spec{
		"jobs": {Class: "Bulk"}, "mixed": {Class: "bulk", MaxClass: "interactive"}, "ops": {MaxClass: "system"}, "low": {MaxClass: "bulk"},
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range [][4]string{
		{"", "", "", "default"}, {"", " Interactive", "", "interactive"}, {"", "system", "", "interactive"}, {"", "urgent", "flex", "default"},
		{"", "", "flex", "bulk"}, {"", "", "priority", "interactive"}, {"", "", "auto", "default"}, {"", "bulk", "priority", "bulk"},
		{"jobs", "", "", "bulk"}, {"jobs", "interactive", "", "bulk"}, {"jobs", "urgent", "", "bulk"}, {"jobs", "", "priority", "bulk"},
		{"mixed", "", "auto", "bulk"}, {"mixed", "", "priority", "interactive"}, {"ops", "system", "", "system"}, {"low", "", "", "bulk"},
	} {
		policy := policies.Of(test[0])
		if want, _ := record.ParseClass(test[3]); policy.ClassOf(test[1], test[2]) != want {
			t.Errorf("%q: got %v", test, policy.ClassOf(test[1], test[2]))
		}
	}
}

func TestATenantTakesTheDefaultsThatItLeavesOut(t *testing.T) {
	policies, _ := NewPolicies(Spec{TokensPerMinute: 1, RequestsPerMinute: 2, MaxOpen: 3}, map[string]Spec{"a": {TokensPerMinute: 9, MaxOpen: -1}})
	if got := policies.Of("a").Limits; got != (Limits{9, 2, 0}) {
		t.Errorf("got %+v", got)
	}
}

// routers is a group of meters that tell one another everything at each round.
type routers struct {
	meters []*Meter
	now    time.Time
	round  time.Duration
}

func newRouters(count int) *routers {
	r := &routers{now: epoch}
	for range count {
		r.meters = append(r.meters, new(Meter))
	}
	return r
}

func (r *routers) pass(span time.Duration, lost func() bool) {
	for range span / shareInterval {
		r.now, r.round = r.now.Add(shareInterval), r.round+shareInterval
		for _, from := range r.meters {
			payload, _ := json.Marshal(message{shareVersion, from.reports(r.now, r.round%repeatInterval == 0)})
			for _, to := range r.meters {
				if to != from && !lost() {
					to.receive(r.now, fmt.Sprintf("%p", from), payload)
				}
			}
		}
	}
}

func never() bool { return false }

func TestRoutersTogetherServeATenantItsRate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const minutes = 2
		limits, r := Limits{TokensPerMinute: 60_000}, newRouters(rapid.IntRange(1, 3).Draw(t, "routers"))
		cost, guess := rapid.Float64Range(700, 2000).Draw(t, "cost"), rapid.Float64Range(0, 3000).Draw(t, "guess")
		losesOneIn, messages, served := rapid.SampledFrom([]int{math.MaxInt, 7}).Draw(t, "loss"), 0, 0.0
		for i := 0; r.now.Sub(epoch) < minutes*time.Minute; i++ {
			tab, standing := r.meters[i%len(r.meters)].Admit(r.now, "a", limits, guess)
			r.pass(2*shareInterval, func() bool { messages++; return messages%losesOneIn == 0 })
			if standing.Exceeded == 0 {
				tab.Correct(r.now, cost)
				tab.Close(r.now)
				served += cost
			}
		}
		if want := float64((1 + minutes) * limits.TokensPerMinute); math.Abs(served-want) > 0.05*want {
			t.Fatalf("%.0f tokens were served, want a minute's worth and then the rate, %.0f", served, want)
		}
	})
}

func TestANewRouterLearnsTheDebtAndADeadOneFreesItsPlaces(t *testing.T) {
	limits, r := Limits{TokensPerMinute: 600, MaxOpen: 1}, newRouters(1)
	r.meters[0].Admit(r.now, "a", limits, 900)
	r.pass(10*time.Second, never)
	r.meters = append(r.meters, new(Meter))
	r.pass(repeatInterval, never)
	_, standing := r.meters[1].Admit(r.now, "a", limits, 1)
	if standing.Exceeded != Tokens || standing.RetryAfter.Round(time.Second) != 19*time.Second {
		t.Errorf("the new router says %+v", standing)
	}
	r.pass(time.Minute, never)
	if _, standing = r.meters[1].Admit(r.now, "a", limits, 1); standing.Exceeded != Open {
		t.Errorf("beside an open request it says %+v", standing)
	}
	r.meters = r.meters[1:]
	r.pass(reportLifetime+2*repeatInterval, never)
	if _, standing = r.meters[0].Admit(r.now, "a", limits, 1); standing.Exceeded != 0 {
		t.Errorf("after its peer's death it says %+v", standing)
	}
}

func TestIdleTenantsAreForgottenByEveryRouter(t *testing.T) {
	r := newRouters(3)
	tab, _ := r.meters[0].Admit(r.now, "a", Limits{TokensPerMinute: 600, MaxOpen: 5}, 100)
	r.pass(time.Second, never)
	tab.Close(r.now)
	r.pass(time.Minute, never)
	for _, m := range r.meters {
		if len(m.accounts)+len(m.peers) > 0 {
			t.Errorf("%d accounts and %d peers are left", len(m.accounts), len(m.peers))
		}
	}
}

func TestTenantsBeyondTheBoundShareAnAccount(t *testing.T) {
	var m Meter
	for i := range maxAccounts + 10 {
		_, standing := m.Admit(epoch, fmt.Sprint(i), Limits{RequestsPerMinute: 5}, 1)
		if refused := standing.Exceeded != 0; refused != (i >= maxAccounts+5) {
			t.Fatalf("tenant %d: %+v", i, standing)
		}
	}
}

func FuzzReceive(f *testing.F) {
	f.Add([]byte(`{"version":1,"reports":[{"id":"YQ==","limits":{"TokensPerMinute":5},"young":true,"spent":{"tokens":1e17},"open":1}]}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		var m Meter
		m.receive(epoch, "peer", payload)
		m.receive(epoch, "peer", payload)
		if _, standing := m.Admit(epoch, "a", Limits{5, 5, 5}, 1); standing.RetryAfter < 0 || standing.Tokens.Reset < 0 {
			t.Errorf("got %+v", standing)
		}
		if _, err := json.Marshal(m.reports(epoch, true)); err != nil {
			t.Error(err)
		}
	})
}
