package web

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/period"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

const pageLength = 50

var historyKeys = []string{"q", "state", "severity", "kind", "job", "node", "account", "from", "to"}

type historyPage struct {
	frame
	// Filters are the keys of the query that are set.
	Filters url.Values
	Choices []choice
	// Zone is that of the dates.
	Zone string
	// Problem says why there is no list.
	Problem string

	Incidents []summary
	// Sum is as `jobwatch report` has it. Of the Listed, it leaves out those ForTheRecord and those whose cause is Elsewhere than the filter's kind or node.
	Sum                             report.Row
	Listed, ForTheRecord, Elsewhere int
	Newer, Older, Last              string
}

// choice is a filter with a fixed set of values.
type choice struct {
	Key, Label string
	Values     []string
}

const falseAlarm = "false_alarm"

// choices has a kind that was asked for too, since a job's own rule, or one that has been removed, is in no catalog.
func choices(known kind.Catalog, asked string) []choice {
	var kinds []string
	for _, name := range known.Names() {
		kinds = append(kinds, string(name))
	}
	if asked != "" && !slices.Contains(kinds, asked) {
		kinds = append(kinds, asked)
	}
	return []choice{
		{"state", "State", []string{incident.StateOpen, incident.StateResolved, falseAlarm}},
		{"severity", "Severity", []string{string(event.Critical), string(event.Warning), string(event.Info)}},
		{"kind", "Kind", slices.Sorted(slices.Values(kinds))},
	}
}

func (s *site) history(v *visit) error {
	now, query := time.Now(), v.r.URL.Query()
	page := historyPage{frame: v.frame("History", "history"), Filters: url.Values{}, Zone: now.Format("MST")}
	for _, key := range historyKeys {
		if value := strings.TrimSpace(query.Get(key)); value != "" {
			page.Filters.Set(key, value)
		}
	}
	page.Choices = choices(s.kinds(), page.Filters.Get("kind"))
	// What can match nothing must not look like a clean history.
	refuse := func(status int, problem error) error {
		page.Problem = sentence(problem.Error())
		return v.answer(status, "history", page)
	}
	filter, badFilter := filterOf(page.Filters, page.Choices, now)
	number, badNumber := historyNumber(query.Get("page"))
	if problem := cmp.Or(checkHistoryKeys(query), badFilter, badNumber); problem != nil {
		return refuse(http.StatusBadRequest, problem)
	}
	if filter.Array = v.session.Array(v.ctx, filter.Job); filter.Array != "" {
		filter.Job = ""
	}
	found, err := page.sum(v, filter, number)
	if err != nil {
		return err
	}
	if page.Listed == 0 && filter.Kind != "" && !slices.Contains(s.kinds().Names(), filter.Kind) {
		return refuse(http.StatusBadRequest, fmt.Errorf("there is no kind %.40q: choose one from the list", filter.Kind))
	}
	turn := func(to int) string {
		query := maps.Clone(page.Filters)
		query.Set("page", strconv.Itoa(to))
		return page.with(query, "incidents")
	}
	last := max(page.Listed-1, 0)/pageLength + 1
	if number > last {
		page.Last = turn(last)
		return refuse(http.StatusNotFound, fmt.Errorf("there is no page %.20s: the list ends on page %d", query.Get("page"), last))
	}
	if number > 1 {
		page.Newer = turn(number - 1)
	}
	if number < last {
		page.Older = turn(number + 1)
	}
	for _, one := range found[(number-1)*pageLength:] {
		view, err := v.session.Incident(one.ID)
		if connect.CodeOf(err) == connect.CodeNotFound {
			continue
		} else if err != nil {
			return err
		}
		line := v.summaries(page.frame, []incident.Incident{view})[0]
		line.share = &one.Share
		page.Incidents = append(page.Incidents, line)
	}
	page.Live = true
	return v.show("history", page)
}

// sum fills in the totals, and returns what was found from the newest back to the end of a page.
func (p *historyPage) sum(v *visit, filter access.Filter, number int) (newest []store.Summary, err error) {
	err = v.session.Summaries(v.ctx, filter, func(found store.Summary) {
		p.Listed++
		p.Sum.Add(found.Share)
		if int(found.Level) == event.Info.Level() {
			p.ForTheRecord++
		} else if !found.Counted {
			p.Elsewhere++
		}
		newest = append(newest[max(len(newest)+1-number*pageLength, 0):], found)
	})
	p.Sum = p.Sum.Rounded()
	slices.Reverse(newest)
	return newest, err
}

// DateType is the type of a date's field. A browser would blank a date field that holds anything else, such as 7d or a mistake.
func (p historyPage) DateType(key string) string {
	if _, err := time.Parse(time.DateOnly, p.Filters.Get(key)); err != nil && p.Filters.Has(key) {
		return "text"
	}
	return "date"
}

func checkHistoryKeys(query url.Values) error {
	for _, key := range slices.Sorted(maps.Keys(query)) {
		if !slices.Contains(historyKeys, key) && key != "page" && key != clusterKey {
			return fmt.Errorf("there is no filter %.40q: use %s", key, strings.Join(historyKeys, ", "))
		} else if len(query[key]) > 1 {
			return fmt.Errorf("the address gives %q more than once, and it takes one value", key)
		}
	}
	return nil
}

func historyNumber(text string) (int, error) {
	number, err := strconv.Atoi(cmp.Or(text, "1"))
	if number < 1 || err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("the page must be a number from 1, and %.20q is not", text)
	}
	return min(number, math.MaxInt32/pageLength), nil
}

func filterOf(filters url.Values, choices []choice, now time.Time) (access.Filter, error) {
	for _, c := range choices {
		if filters.Has(c.Key) && !slices.Contains(c.Values, filters.Get(c.Key)) {
			return access.Filter{}, fmt.Errorf("there is no %s %.40q: use one of %s", c.Key, filters.Get(c.Key), strings.Join(c.Values, ", "))
		}
	}
	var ends [2]time.Time
	for n, key := range []string{"from", "to"} {
		var err error
		if ends[n], err = period.Time(filters.Get(key), now); err != nil && filters.Has(key) {
			return access.Filter{}, fmt.Errorf("%.40q is no date: %w", filters.Get(key), err)
		}
	}
	from, to := ends[0], period.End(ends[0], ends[1])
	switch {
	case !period.Empty(from, to, now):
	case to.IsZero():
		return access.Filter{}, errors.New("the period begins in the future")
	default:
		return access.Filter{}, errors.New("the dates are reversed: the period must begin before it ends")
	}
	state := filters.Get("state")
	return access.Filter{
		Text: filters.Get("q"), Job: filters.Get("job"), Node: filters.Get("node"), Account: filters.Get("account"),
		Kind: event.Kind(filters.Get("kind")), Severity: event.Severity(filters.Get("severity")), From: from, To: to,
		OnlyOpen: state == incident.StateOpen, OnlyResolved: state == incident.StateResolved, OnlyFalseAlarms: state == falseAlarm,
	}, nil
}
