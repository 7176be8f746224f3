package memory

import (
	"sync"
)

const (
	// A client may hold this many times what is still free: alone, seven eighths of
	// the budget. However many fill their shares, a newcomer finds some room.
	clientFactor = 7
)

// MinBudget is the least in which a few requests fit.
const MinBudget = 256 << 10

// DefaultBudget takes the container's limit, or zero. Requests may make the process
// grow by twice the budget, and half the container is left for the index and the caches.
func DefaultBudget(containerBytes, maxBodyBytes int64) int64 {
	if containerBytes > 0 {
		return max(MinBudget, containerBytes/4)
	}
	return max(2<<30, 2*maxBodyBytes)
}

// A Budget bounds what all requests hold together. It is safe for concurrent use.
type Budget struct {
	limit int64

	mu       sync.Mutex
	used     int64
	byClient map[uint64]int64
	// debtor is the one account that may be over the budget, by its debt.
	debtor *Account
	debt   int64
	// scratch is the part of used that is reserved for work in progress.
	scratch int64
	// garbage is what has been let go since the last forced collection, and not used again.
	garbage int64
	// blocks holds the buffers that can be, by the logarithm of their size.
	blocks [maxPooledShift + 1]sync.Pool
}

// NewBudget returns a budget of which nothing is used.
func NewBudget(limit int64) *Budget {
	return &Budget{limit: limit, byClient: make(map[uint64]int64)}
}

// ClientLimit returns the most that one client can hold.
func (b *Budget) ClientLimit() int64 { return b.limit / (clientFactor + 1) * clientFactor }

// Used returns what is held now.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used + b.debt
}

// IsOverrun reports whether what could not be refused has gone a quarter beyond the budget.
func (b *Budget) IsOverrun() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used > b.limit+b.limit/4
}

// An Account is one request's part of a budget. It is safe for concurrent use.
type Account struct {
	budget *Budget
	client uint64
	held   int64
}

// Open returns an empty account. Who counts as one client is the caller's choice.
func (b *Budget) Open(client uint64) Account { return Account{budget: b, client: client} }

// Take never waits: uploads that each held a part could wait on one another for ever.
func (a *Account) Take(bytes int64) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byClient[a.client]+bytes > clientFactor*(b.limit-b.used-bytes) {
		return false
	}
	a.add(bytes)
	return true
}

// Give returns bytes that were taken.
func (a *Account) Give(bytes int64) { a.Force(-bytes) }

// Close returns all that is still held.
func (a *Account) Close() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.add(-a.held)
	if b := a.budget; b.debtor == a {
		b.debtor, b.debt = nil, 0
	}
}

// borrow lets one request at a time go over the budget, by up to half of it.
// Replies that each held a part of an event could otherwise wait on one another for ever.
func (a *Account) borrow(bytes int64) (bool, error) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.debtor != nil && b.debtor != a:
		return false, nil
	case b.debt+bytes > b.limit/2:
		return false, ErrFull
	}
	b.debtor, b.debt = a, b.debt+bytes
	return true, nil
}

func (a *Account) repay(bytes int64) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.debt -= bytes
	if b.debt == 0 {
		b.debtor = nil
	}
}

// Force takes bytes that cannot be refused, and reports whether the budget still has room.
func (a *Account) Force(bytes int64) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.add(bytes)
	return b.used < b.ClientLimit()
}

func (a *Account) add(bytes int64) {
	b := a.budget
	a.held += bytes
	b.used += bytes
	b.byClient[a.client] += bytes
	if b.byClient[a.client] == 0 {
		delete(b.byClient, a.client)
	}
}
