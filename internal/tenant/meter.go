package tenant

import (
	"sync"
	"time"
)

const (
	// cachedShare is what a cached token counts for. It takes memory and is read by every decode step, but is not computed.
	cachedShare = 0.1
	// One absurd count from a worker must not shut a tenant out for good.
	maxChargeTokens = 1 << 24

	// maxAccounts bounds the tenants that have used their limits lately. Any more share one account.
	maxAccounts = 1 << 16
	overflowID  = "\x00"
	// Accounts with nothing to remember are dropped this often.
	sweepInterval = 10 * time.Second
)

// Cost is a request's, in tokens.
func Cost(promptTokens, cachedTokens, outputTokens int) float64 {
	cached := min(max(0, cachedTokens), promptTokens)
	return min(maxChargeTokens, max(0, float64(promptTokens-cached+outputTokens)+cachedShare*float64(cached)))
}

// A Meter holds tenants to their limits. The zero value works.
type Meter struct {
	mu       sync.Mutex
	accounts map[string]*account
	sweptAt  time.Time
	// peers has the other routers' latest reports, by router and tenant.
	peers map[string]peer
}

// An account's debts are paid off at the rates of its limits. A minute's worth of debt stops new requests.
type account struct {
	limits Limits
	debt   usage
	at     time.Time
	// open counts this router's requests, and othersOpen those of its peers.
	open, othersOpen int64

	// spent sums this router's charges since born. untold says that its peers have yet to hear of some.
	born   time.Time
	spent  usage
	untold bool
}

type usage struct {
	Tokens   float64 `json:"tokens"`
	Requests float64 `json:"requests"`
}

func (a *account) catchUp(now time.Time) {
	if minutes := now.Sub(a.at).Minutes(); minutes > 0 {
		a.at = now
		a.owe(usage{-minutes * float64(a.limits.TokensPerMinute), -minutes * float64(a.limits.RequestsPerMinute)})
	}
}

// owe keeps no debt without a limit, which nothing would pay off.
func (a *account) owe(more usage) {
	a.debt = usage{max(0, a.debt.Tokens+more.Tokens), max(0, a.debt.Requests+more.Requests)}
	if a.limits.TokensPerMinute == 0 {
		a.debt.Tokens = 0
	}
	if a.limits.RequestsPerMinute == 0 {
		a.debt.Requests = 0
	}
}

func (a *account) spend(more usage) {
	a.owe(more)
	a.spent, a.untold = usage{a.spent.Tokens + more.Tokens, a.spent.Requests + more.Requests}, true
}

func (m *Meter) account(now time.Time, id string, limits Limits) *account {
	m.sweep(now)
	a := m.accounts[id]
	if a == nil && len(m.accounts) >= maxAccounts {
		id, a = overflowID, m.accounts[overflowID]
	}
	if a == nil {
		if m.accounts == nil {
			m.accounts = map[string]*account{}
		}
		a = &account{at: now, born: now}
		m.accounts[id] = a
	}
	a.catchUp(now)
	a.limits = limits
	return a
}

func (m *Meter) sweep(now time.Time) {
	if now.Sub(m.sweptAt) < sweepInterval {
		return
	}
	m.sweptAt = now
	for id, a := range m.accounts {
		if a.catchUp(now); a.debt == (usage{}) && a.open+a.othersOpen == 0 {
			delete(m.accounts, id)
		}
	}
}

// A Limit names one of a tenant's Limits.
type Limit uint8

// The zero Limit is none of them.
const (
	Tokens Limit = iota + 1
	Requests
	Open
)

// Standing is where a tenant stands as a request comes.
type Standing struct {
	Tokens, Requests Allowance
	// Exceeded is the limit that refuses the request, and RetryAfter when it will no longer.
	Exceeded   Limit
	RetryAfter time.Duration
}

// An Allowance is zero without a limit.
type Allowance struct {
	PerMinute, Remaining int64
	// Reset is when all of it will be there again.
	Reset time.Duration
}

func allowance(perMinute int64, debt float64) Allowance {
	if perMinute == 0 {
		return Allowance{}
	}
	return Allowance{perMinute, max(0, int64(float64(perMinute)-debt)), timeToPay(debt, perMinute)}
}

func timeToPay(debt float64, perMinute int64) time.Duration {
	const longest = 1e6 // minutes, short of an overflow
	return time.Duration(min(longest, debt/float64(perMinute)) * float64(time.Minute))
}

// A Tab is one admitted request's. The zero value counts nothing. One goroutine uses it.
type Tab struct {
	meter   *Meter
	account *account
	tokens  float64
}

// Admit opens a tab with a first guess at the request's cost, unless the tenant is over a limit.
// Any allowance that is left admits a request of any size, since its cost is known only at its end.
func (m *Meter) Admit(now time.Time, id string, limits Limits, tokens float64) (tab Tab, standing Standing) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.account(now, id, limits)
	exceeds := func(limit Limit, debt float64, perMinute int64) {
		if over := debt + 1 - float64(perMinute); perMinute > 0 && over > 0 && timeToPay(over, perMinute) >= standing.RetryAfter {
			standing.Exceeded, standing.RetryAfter = limit, timeToPay(over, perMinute)
		}
	}
	if limits.MaxOpen > 0 && a.open+a.othersOpen >= limits.MaxOpen {
		standing.Exceeded = Open
	}
	exceeds(Requests, a.debt.Requests, limits.RequestsPerMinute)
	exceeds(Tokens, a.debt.Tokens, limits.TokensPerMinute)
	if standing.Exceeded == 0 {
		a.open++
		a.spend(usage{tokens, 1})
		tab = Tab{m, a, tokens}
	}
	standing.Tokens, standing.Requests = allowance(limits.TokensPerMinute, a.debt.Tokens), allowance(limits.RequestsPerMinute, a.debt.Requests)
	return tab, standing
}

// Correct replaces the request's cost with a better figure.
func (t *Tab) Correct(now time.Time, tokens float64) { t.settle(now, tokens, 0) }

// Close frees the request's place. Only the first call has any effect.
func (t *Tab) Close(now time.Time) {
	t.settle(now, t.tokens, 1)
	*t = Tab{}
}

func (t *Tab) settle(now time.Time, tokens float64, closed int64) {
	if t.meter == nil {
		return
	}
	t.meter.mu.Lock()
	defer t.meter.mu.Unlock()
	t.account.catchUp(now)
	t.account.spend(usage{Tokens: tokens - t.tokens})
	t.account.open -= closed
	t.tokens = tokens
}
