package budget

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Ledger counts what each tenant uses in one process. Its zero value is ready, and it is safe for concurrent use.
type Ledger struct {
	mu       sync.Mutex
	balances map[account]Balance
	holdings map[account]*holding
	swept    time.Time
	ranks    knownRanks
}

type account struct {
	tenant string
	budget Budget
}

type holding struct {
	room *semaphore.Weighted
	// users counts those who hold some of it, or wait to.
	users int
}

// Cost is an amount of one budget.
type Cost struct {
	Budget Budget
	Amount int
}

// Spend takes all of the costs, or none. Its error is an *Exceeded.
func (l *Ledger) Spend(tenant string, now time.Time, costs ...Cost) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.spend(tenant, now, costs)
}

func (l *Ledger) spend(tenant string, now time.Time, costs []Cost) error {
	if l.balances == nil {
		l.balances = map[account]Balance{}
	}
	if now.Sub(l.swept) > time.Minute {
		l.swept = now
		maps.DeleteFunc(l.balances, func(a account, b Balance) bool { return now.Sub(b.At) > a.budget.Per })
	}
	for _, keep := range [...]bool{false, true} {
		for _, c := range costs {
			if c.Amount == 0 {
				continue
			}
			a := account{tenant, c.Budget}
			after, err := l.balances[a].Spend(c.Budget, c.Amount, now)
			if err != nil {
				return err
			}
			if keep {
				l.balances[a] = after
			}
		}
	}
	return nil
}

// Hold takes some of a budget until release is called, which it may be twice. It waits for room in the tenant's own
// queue, until ctx ends. Its error is an *Exceeded.
func (l *Ledger) Hold(ctx context.Context, tenant string, c Cost) (release func(), err error) {
	return l.hold(tenant, c, func(room *semaphore.Weighted, n int64) bool { return room.Acquire(ctx, n) == nil })
}

// TryHold is Hold without the wait.
func (l *Ledger) TryHold(tenant string, c Cost) (release func(), err error) {
	return l.hold(tenant, c, (*semaphore.Weighted).TryAcquire)
}

func (l *Ledger) hold(tenant string, c Cost, acquire func(*semaphore.Weighted, int64) bool) (func(), error) {
	a := account{tenant, c.Budget}
	l.mu.Lock()
	if l.holdings == nil {
		l.holdings = map[account]*holding{}
	}
	h := l.holdings[a]
	if h == nil {
		h = &holding{room: semaphore.NewWeighted(int64(c.Budget.Size))}
		l.holdings[a] = h
	}
	h.users++
	l.mu.Unlock()
	leave := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if h.users--; h.users == 0 {
			delete(l.holdings, a)
		}
	}
	if !acquire(h.room, int64(c.Amount)) {
		leave()
		return nil, &Exceeded{Budget: c.Budget}
	}
	return sync.OnceFunc(func() {
		h.room.Release(int64(c.Amount))
		leave()
	}), nil
}
