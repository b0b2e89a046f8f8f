package report

import (
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxWeeklyUsers keeps a weekly mail within one message of the bus.
const maxWeeklyUsers = 2000

// Week gathers the incidents of one week, by account, for the weekly mails.
type Week struct {
	Routing  *route.Settings
	Cluster  string
	From, To time.Time

	views map[string][]incident.Incident
}

// Add takes an incident, and keeps what each account that has a weekly mail may see of it.
func (w *Week) Add(i incident.Incident) {
	if i.Opened.After(w.To) || !i.Resolved.IsZero() && i.Resolved.Before(w.From) {
		return
	}
	seen := map[string]bool{"": true}
	for _, job := range i.Jobs {
		if seen[job.Account] {
			continue
		}
		if seen[job.Account] = true; !w.Routing.SendsWeekly(job.Account) {
			continue
		}
		if view, ok := i.For(incident.Viewer{Accounts: []string{job.Account}}); ok {
			if w.views == nil {
				w.views = map[string][]incident.Incident{}
			}
			view.Findings, view.Recipients = nil, nil
			w.views[job.Account] = append(w.views[job.Account], view)
		}
	}
}

// Mails returns those of the accounts that lost something. people is given an account and the key of its
// latest run, and finds its coordinators. A mail's id depends only on its week, its account and its address.
func (w *Week) Mails(people func(account, run string) event.Answers) (mails []notify.Delivery) {
	for _, account := range slices.Sorted(maps.Keys(w.views)) {
		views := w.views[account]
		sums := Sum(views, w.From, w.To)
		if sums.Total.Incidents == sums.Total.FalseAlarms {
			continue
		}
		weekly := &notify.Weekly{
			Account: account, From: w.From, To: w.To, Total: losses([]Row{sums.Total})[0],
			Causes: losses(sums.Kinds), Users: losses(sums.Users[:min(len(sums.Users), maxWeeklyUsers)]),
		}
		latest := slices.MaxFunc(views, func(a, b incident.Incident) int { return a.Opened.Compare(b.Opened) })
		for _, to := range w.Routing.WeeklyRoutes(account, people(account, latest.Jobs[0].Run)) {
			mails = append(mails, notify.Delivery{
				ID: incident.Hash(notify.ReasonWeekly, w.Cluster, account, w.To.Unix(), to.To), Cluster: w.Cluster, Created: w.To,
				Recipient: to.Recipient, Why: []string{to.Why},
				Viewer: incident.Viewer{Accounts: []string{account}}, Reason: notify.ReasonWeekly, Weekly: weekly,
			})
		}
	}
	return mails
}

// losses leaves out the false alarms.
func losses(rows []Row) (all []notify.Loss) {
	for _, row := range rows {
		if n := row.Incidents - row.FalseAlarms; n > 0 {
			all = append(all, notify.Loss{Name: row.Name, Incidents: n, GPUHours: row.GPUHoursLost})
		}
	}
	return all
}
