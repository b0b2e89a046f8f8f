package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// tenantOf is whose budgets a caller uses. The site's own callers have none.
func tenantOf(c auth.Caller) (tenant string, limited bool) {
	tenant = cmp.Or(c.User, "\x00"+c.Node+strings.Join(c.Runs, " "))
	return tenant, !c.Operator() && c.Role != auth.RolePrometheus
}

// OverBudget turns a ledger's refusal into the API's. The SDKs keep what was refused, and try again a few seconds later.
func OverBudget(err error) error {
	over, ok := errors.AsType[*budget.Exceeded](err)
	if !ok {
		return err
	}
	refusal := connect.NewError(connect.CodeResourceExhausted, err)
	refusal.Meta().Set("Retry-After", fmt.Sprint(max(1, int(math.Ceil(over.Wait.Seconds())))))
	return refusal
}

func (g *Gate) refuse(err error) error {
	if over, ok := errors.AsType[*budget.Exceeded](err); ok {
		g.overBudget.WithLabelValues(over.Budget.Of).Inc()
	}
	return OverBudget(err)
}

// Spend takes an amount from a caller's budget, or refuses it.
func (g *Gate) Spend(caller auth.Caller, of budget.Budget, amount int) error {
	if tenant, limited := tenantOf(caller); limited {
		return g.refuse(g.ledger.Spend(tenant, time.Now(), budget.Cost{Budget: of, Amount: amount}))
	}
	return nil
}

// Turn waits until the caller has room for one more of something. Nobody else waits behind them.
func (g *Gate) Turn(ctx context.Context, caller auth.Caller, of budget.Budget) (release func(), err error) {
	tenant, limited := tenantOf(caller)
	if !limited {
		return func() {}, nil
	}
	if of == budget.Reads {
		tenant = atNode(caller) // Each of a large job's nodes asks whose job it is.
	}
	release, err = g.ledger.Hold(ctx, tenant, budget.Cost{Budget: of, Amount: 1})
	return release, g.refuse(err)
}

// atNode tells a user on one node from the same user on another, since agents pass their ranks' calls on.
func atNode(c auth.Caller) string {
	tenant, _ := tenantOf(c)
	return tenant + "\x00" + c.Node
}

// requests is the budget that api.requests_per_second sets.
func (g *Gate) requests(amount int) budget.Cost {
	return budget.Cost{Budget: budget.Budget{Of: "requests", Size: 2 * g.options.Settings.RequestsPerSecond, Per: 2 * time.Second}, Amount: amount}
}

// Entry is a request's hold on its caller's budgets.
type Entry struct{ open, decoding, turn func() }

// Leave ends the request.
func (e *Entry) Leave() {
	e.turn()
	e.decoding()
	e.open()
}

func emptyEntry() *Entry { return &Entry{func() {}, func() {}, func() {}} }

// Enter lets a request in before its body is read. It waits while the tenant's other requests take up their room.
func Enter(ledger *budget.Ledger, tenant string, r *http.Request) (*Entry, error) {
	size := min(r.ContentLength, MaxRequestBytes)
	const mostInflated = 1032 // the best that deflate can do
	if size < 0 {
		size = MaxRequestBytes
	} else if cmp.Or(r.Header.Get("Content-Encoding"), r.Header.Get("Connect-Content-Encoding"), r.Header.Get("Grpc-Encoding")) != "" {
		size = min(size*mostInflated, MaxRequestBytes)
	}
	sent := budget.Cost{Budget: budget.Sent, Amount: int(r.ContentLength)}
	if r.ContentLength < 0 {
		sent.Amount = 64 << 10 // What it turns out to hold is counted as it is stored.
	}
	e := emptyEntry()
	err := ledger.Spend(tenant, time.Now(), sent)
	if err == nil {
		e.open, err = ledger.TryHold(tenant, budget.Cost{Budget: budget.Open, Amount: 1})
	}
	if err != nil {
		return nil, err
	}
	if e.decoding, err = ledger.Hold(r.Context(), tenant, budget.Cost{Budget: budget.Decoding, Amount: int(size)}); err != nil {
		e.open()
		return nil, err
	}
	return e, nil
}

// Enter lets a call or a page in, within its caller's budgets.
func (g *Gate) Enter(r *http.Request, caller auth.Caller) (*Entry, error) {
	tenant, limited := tenantOf(caller)
	if !limited {
		return emptyEntry(), nil
	}
	var e *Entry
	err := g.ledger.Spend(atNode(caller), time.Now(), g.requests(1))
	if err == nil {
		e, err = Enter(&g.ledger, tenant, r)
	}
	method := path.Base(r.URL.Path)
	if err != nil {
		if method == "Report" || method == "Send" {
			g.missed.note(tenant, time.Now())
		}
		return nil, g.refuse(err)
	}
	reads := func(verb string) bool { return strings.HasPrefix(method, verb) }
	if r.Method == http.MethodGet || slices.ContainsFunc([]string{"List", "Get", "Explain", "Route"}, reads) {
		turn, err := g.Turn(r.Context(), caller, budget.Reads)
		if err != nil {
			e.Leave()
			return nil, err
		}
		e.turn = turn
	}
	return e, nil
}

var errMissed = errors.New("some of its user's requests were over their budget")

// afford spends what the caller's events cost. It tells the engine of the runs whose reports it may be missing.
func (s *Session) afford(ctx context.Context, events []event.Event) error {
	tenant, limited := tenantOf(s.caller)
	if !limited {
		return nil
	}
	g, now := s.gate, time.Now()
	err := g.ledger.Admit(tenant, now, InCluster(events, s.cluster))
	// A request that was refused unread may have held the steps of a job whose heartbeats get through.
	if err != nil || g.missed.recent(tenant, now) {
		if failed := s.publish(ctx, s.cluster.Store, g.ledger.Notices(now, events, cmp.Or(err, errMissed))); failed != nil {
			return failed
		}
	}
	return g.refuse(err)
}

// excuse gives back the request of a rank that reports no more often than an SDK does, so that a job of any size can.
func (s *Session) excuse(e *event.Event) {
	now, usual := time.Now(), budget.Cost{Budget: budget.Budget{Of: "reports", Size: 1, Per: time.Second}, Amount: 1}
	if _, limited := tenantOf(s.caller); limited && s.gate.ledger.Spend(fmt.Sprint(e.Cluster, "\x00", e.Job, "\x00", e.Rank), now, usual) == nil {
		_ = s.gate.ledger.Spend(atNode(s.caller), now, s.gate.requests(-1)) // Giving back cannot fail.
	}
}

// missed remembers when each tenant last had a report refused unread.
type missed struct{ byTenant sync.Map }

func (m *missed) note(tenant string, now time.Time) { m.byTenant.Store(tenant, now) }

func (m *missed) recent(tenant string, now time.Time) bool {
	last, ok := m.byTenant.Load(tenant)
	return ok && now.Sub(last.(time.Time)) < event.RefusalLasts/3
}
