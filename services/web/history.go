package web

import (
	"cmp"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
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
	filter, err := filterOf(page.Filters, page.Choices)
	if err != nil {
		return err
	}
	if filter.Array = v.session.Array(v.ctx, filter.Job); filter.Array != "" {
		filter.Job = ""
	}
	number, _ := strconv.Atoi(v.r.FormValue("page")) // With no number, it is the first.
	number = min(max(number, 1), math.MaxInt32/pageLength)
	// They come oldest first, so the ids are kept from the newest back to this page's.
	var ids []string
	if err := v.session.Summaries(v.ctx, filter, func(found store.Summary) {
		page.Total++
		page.GPUHoursLost += found.GPUHoursLost
		ids = append(ids[max(len(ids)+1-number*pageLength, 0):], found.ID)
	}); err != nil {
		return err
	}
	slices.Reverse(ids)
	number = min(number, max(page.Total-1, 0)/pageLength+1)
	var shown []incident.Incident
	for _, id := range ids[(number-1)*pageLength:] {
		if view, err := v.session.Incident(id); err == nil {
			shown = append(shown, view)
		} else if connect.CodeOf(err) != connect.CodeNotFound {
			return err
		}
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

// filterOf refuses a filter that could never match, which would look like a clean history.
func filterOf(filters url.Values, choices []choice) (access.Filter, error) {
	for _, c := range choices {
		if filters.Has(c.Key) && !slices.Contains(c.Values, filters.Get(c.Key)) {
			return access.Filter{}, access.Errorf(connect.CodeInvalidArgument, "%s must be one of %s", c.Key, strings.Join(c.Values, ", "))
		}
	}
	from, badFrom := time.ParseInLocation(time.DateOnly, cmp.Or(filters.Get("from"), "0000-01-01"), time.Local)
	to, badTo := time.ParseInLocation(time.DateOnly, cmp.Or(filters.Get("to"), "9999-01-01"), time.Local)
	if badFrom != nil || badTo != nil {
		return access.Filter{}, access.Errorf(connect.CodeInvalidArgument, "from and to must be dates such as 2026-03-02")
	}
	state := filters.Get("state")
	return access.Filter{
		Text: filters.Get("q"), Job: filters.Get("job"), Node: filters.Get("node"), Account: filters.Get("account"),
		Kind: event.Kind(filters.Get("kind")), Severity: event.Severity(filters.Get("severity")), From: from, To: to.AddDate(0, 0, 1),
		OnlyOpen: state == incident.StateOpen, OnlyResolved: state == incident.StateResolved, OnlyFalseAlarms: state == falseAlarm,
	}, nil
}
