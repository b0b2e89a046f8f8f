package web

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

const pageLength = 50

type historyPage struct {
	frame
	// Filters are the keys of the query that are set.
	Filters      url.Values
	Choices      []choice
	Incidents    []summary
	Total        int
	GPUHoursLost float64
	Newer, Older string
}

// choice is a filter with a fixed set of values.
type choice struct {
	Key, Label string
	Values     []string
}

const falseAlarm = "false_alarm"

func choices(known kind.Catalog) []choice {
	var kinds []string
	for _, name := range known.Names() {
		kinds = append(kinds, string(name))
	}
	return []choice{
		{"state", "State", []string{incident.StateOpen, incident.StateResolved, falseAlarm}},
		{"severity", "Severity", []string{string(event.Critical), string(event.Warning), string(event.Info)}},
		{"kind", "Kind", slices.Sorted(slices.Values(kinds))},
	}
}

func (s *site) history(v *visit) error {
	page := historyPage{frame: v.frame("History", "history"), Filters: url.Values{}, Choices: choices(s.kinds())}
	for _, key := range []string{"q", "state", "severity", "kind", "job", "node", "account", "from", "to"} {
		if value := strings.TrimSpace(v.r.FormValue(key)); value != "" {
			page.Filters.Set(key, value)
		}
	}
	matches, err := matcher(page.Filters, page.Choices)
	if err != nil {
		return err
	}
	// Views are filtered, never whole incidents, so that a filter tells nothing of another account.
	views, err := v.session.Incidents(v.ctx, access.Filter{Job: page.Filters.Get("job")})
	if err != nil {
		return err
	}
	number, _ := strconv.Atoi(v.r.FormValue("page")) // With no number, it is the first.
	number = min(max(number, 1), len(views)/pageLength+1)
	var shown []incident.Incident
	for i := len(views) - 1; i >= 0; i-- {
		if !matches(&views[i]) {
			continue
		}
		if page.Total/pageLength == number-1 {
			shown = append(shown, views[i])
		}
		page.Total++
		page.GPUHoursLost += views[i].GPUHoursLost
	}
	turn := func(to int) string {
		query, _ := url.ParseQuery(page.Filters.Encode()) // It was just encoded.
		query.Set("page", strconv.Itoa(to))
		return page.with(query, "incidents")
	}
	if number > 1 {
		page.Newer = turn(number - 1)
	}
	if number*pageLength < page.Total {
		page.Older = turn(number + 1)
	}
	page.Incidents, page.Live = v.summaries(page.frame, shown), true
	return v.show("history", page)
}

// matcher refuses a filter that could never match, which would look like a clean history.
func matcher(filters url.Values, choices []choice) (func(*incident.Incident) bool, error) {
	for _, c := range choices {
		if filters.Has(c.Key) && !slices.Contains(c.Values, filters.Get(c.Key)) {
			return nil, access.Errorf(connect.CodeInvalidArgument, "%s must be one of %s", c.Key, strings.Join(c.Values, ", "))
		}
	}
	from, badFrom := time.ParseInLocation(time.DateOnly, cmp.Or(filters.Get("from"), "0000-01-01"), time.Local)
	to, badTo := time.ParseInLocation(time.DateOnly, cmp.Or(filters.Get("to"), "9999-01-01"), time.Local)
	if badFrom != nil || badTo != nil {
		return nil, access.Errorf(connect.CodeInvalidArgument, "from and to must be dates such as 2026-03-02")
	}
	to = to.AddDate(0, 0, 1)
	text, state, severity, kind := filters.Get("q"), filters.Get("state"), filters.Get("severity"), filters.Get("kind")
	node, account := filters.Get("node"), filters.Get("account")
	return func(i *incident.Incident) bool {
		return !i.Opened.Before(from) && i.Opened.Before(to) &&
			(state == "" || state == i.State || state == falseAlarm && i.FalseAlarm != nil) &&
			(severity == "" || severity == string(i.Severity)) &&
			(kind == "" || slices.ContainsFunc(i.Findings, func(f event.Finding) bool { return string(f.Kind) == kind })) &&
			(node == "" || slices.ContainsFunc(i.Findings, func(f event.Finding) bool { return f.Node == node })) &&
			(account == "" || slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return j.Account == account })) &&
			(text == "" || containsFold(text, i.ID, i.Title, i.Cause.Device) ||
				slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return containsFold(text, j.Name, j.User) }))
	}, nil
}
