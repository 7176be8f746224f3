package tenant

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/base/bus"
	"github.com/warmpath/warmpath/internal/base/wait"
)

// Routers tell one another their totals, not increments, so a lost message costs only time.
const (
	topic         = "tenants"
	shareVersion  = 1
	shareInterval = 100 * time.Millisecond
	// Accounts that have not changed are told again this often, and what a peer has not told again is forgotten.
	repeatInterval, reportLifetime = time.Second, 5 * time.Second

	reportsPerMessage = 512
	maxPeers          = 256
)

type message struct {
	Version int      `json:"version"`
	Reports []report `json:"reports"`
}

// A report is one router's account of one tenant.
type report struct {
	ID     []byte `json:"id"`
	Limits Limits `json:"limits"`
	// Born tells an account from the tenant's earlier ones. It is never compared with another clock.
	Born  int64 `json:"born"`
	Young bool  `json:"young"`
	Spent usage `json:"spent"`
	Debt  usage `json:"debt"`
	Open  int64 `json:"open"`
}

type peer map[string]*heard

type heard struct {
	report
	at      time.Time
	account *account
}

// Share has the meter count the other routers' requests too. Call it before the bus runs, and then run the task.
func (m *Meter) Share(others bus.Bus) (task func(context.Context)) {
	others.Listen(topic, func(from string, payload []byte) { m.receive(time.Now(), from, payload) })
	return func(ctx context.Context) {
		for round := time.Duration(0); wait.Sleep(ctx, shareInterval) == nil; round += shareInterval {
			for reports := range slices.Chunk(m.reports(time.Now(), round%repeatInterval == 0), reportsPerMessage) {
				payload, _ := json.Marshal(message{shareVersion, reports}) // its numbers are finite
				others.Broadcast(topic, payload)
			}
		}
	}
}

// reports lists the accounts that have changed, or all.
func (m *Meter) reports(now time.Time, all bool) (reports []report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if all {
		m.sweep(now)
		m.forgetPeers(now)
	}
	for id, a := range m.accounts {
		if all || a.untold {
			a.catchUp(now)
			a.untold = false
			reports = append(reports, report{[]byte(id), a.limits, a.born.UnixNano(), now.Sub(a.born) < reportLifetime/2, a.spent, a.debt, a.open})
		}
	}
	return reports
}

func (m *Meter) forgetPeers(now time.Time) {
	for router, p := range m.peers {
		for id, last := range p {
			if now.Sub(last.at) > reportLifetime {
				last.account.othersOpen -= last.Open
				delete(p, id)
			}
		}
		if len(p) == 0 {
			delete(m.peers, router)
		}
	}
}

func (m *Meter) receive(now time.Time, from string, payload []byte) {
	var got message
	if json.Unmarshal(payload, &got) != nil || got.Version != shareVersion || len(got.Reports) == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.peers == nil {
		m.peers = map[string]peer{}
	}
	if m.peers[from] == nil && len(m.peers) < maxPeers {
		m.peers[from] = peer{}
	}
	for _, r := range got.Reports {
		if p := m.peers[from]; p != nil && r.isSound() && (len(p) < maxAccounts || p[string(r.ID)] != nil) {
			m.apply(now, p, r)
		}
	}
}

func (r *report) isSound() bool {
	const most = 1e18
	return min(r.Open, r.Limits.TokensPerMinute, r.Limits.RequestsPerMinute) >= 0 && r.Open <= MaxLimit &&
		!slices.ContainsFunc([]float64{r.Spent.Tokens, r.Spent.Requests, r.Debt.Tokens, r.Debt.Requests}, func(x float64) bool { return x < -most || x > most })
}

func (m *Meter) apply(now time.Time, p peer, r report) {
	id := string(r.ID)
	last, a := p[id], m.accounts[id]
	if last != nil {
		last.account.othersOpen -= last.Open
	}
	var more usage
	follows := last != nil && last.Born == r.Born
	if follows {
		more = usage{r.Spent.Tokens - last.Spent.Tokens, r.Spent.Requests - last.Spent.Requests}
	} else if r.Young {
		more = r.Spent
	}
	limits := r.Limits
	if a != nil && more == (usage{}) {
		limits = a.limits // a repeat may be older than a reload here
	}
	if a == nil && r.Open == 0 && more == (usage{}) && (follows || r.Debt == usage{}) {
		// Routers would otherwise keep an idle account alive between them.
		p[id] = &heard{r, now, new(account)}
		return
	}
	a = m.account(now, id, limits)
	a.owe(more)
	if !follows {
		// One of the two routers may be new, or back from an outage.
		a.owe(usage{max(0, r.Debt.Tokens-a.debt.Tokens), max(0, r.Debt.Requests-a.debt.Requests)})
	}
	a.othersOpen += r.Open
	p[id] = &heard{r, now, a}
}
