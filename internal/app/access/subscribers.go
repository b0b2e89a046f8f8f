package access

import (
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// subscribed is the addresses that users have lately subscribed through this process, by cluster. It lets a request be
// refused at once. The engine keeps the budget that binds, which also counts comments and mail users.
type subscribed struct {
	mu      sync.Mutex
	budgets map[string]*route.Budget
}

func (s *Session) affordSubscribers(run *jobs.Run, to []recipient.Recipient) error {
	var addresses []string
	for _, r := range to {
		if r != owner {
			addresses = append(addresses, r.To)
		}
	}
	if len(addresses) == 0 {
		return nil
	}
	all, cluster := &s.gate.subscribed, s.cluster.Name()
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.budgets == nil {
		all.budgets = map[string]*route.Budget{}
	}
	if all.budgets[cluster] == nil {
		all.budgets[cluster] = &route.Budget{}
	}
	chooser := route.ChooserOf(run, route.Subscription{By: s.caller.User, Operator: s.caller.Operator()})
	if err := all.budgets[cluster].Spend(chooser, addresses, 0, time.Now()); err != nil {
		return Invalid("%w", err)
	}
	return nil
}
