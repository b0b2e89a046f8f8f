package web

import (
	"cmp"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// anyEnding is the filter for all the states that end a run.
const anyEnding = "ended"

type jobsPage struct {
	frame
	jobTable
	// Here is the list's address with no filter.
	Here, Array, Search, State string
	States                     []stateLink
	// From and Through number the rows that are shown.
	From, Through     int
	Previous, Further string
}

// stateLink narrows the list to a state.
type stateLink struct {
	State, Link string
	Count       int
}

// jobTable is a page of jobs, here or in the overview.
type jobTable struct {
	store.JobList
	Rows []jobRow
}

type jobRow struct {
	*engine.Job
	Link   string
	Health badge
	// Remainder marks the scheduler's one entry for all the tasks of an array that have not started.
	Remainder bool
	// Detail is what the badge leaves out: the state of a job in trouble, why one waits, or how it ended.
	Detail string
}

// jobTable lists what a query finds. open are the visitor's open incidents.
func (v *visit) jobTable(f frame, q store.JobQuery, open []incident.Incident) (table jobTable, err error) {
	worst := worstByRun(open)
	q.Trouble = map[string]event.Severity{}
	for run, t := range worst {
		q.Trouble[run] = t.Severity
	}
	table.JobList, err = v.session.ListJobs(v.ctx, q)
	for n := range table.Jobs {
		job := &table.Jobs[n]
		row := jobRow{Job: job, Link: f.To("jobs", job.KnownAs()), Health: v.healthOf(job, worst)}
		row.Remainder = job.Array != "" && jobs.ArrayName(job.KnownAs()) == jobs.ArrayName(job.Array)
		// Finding out whether an id has been reused reads every attempt, so a job that had several names its run anyway.
		if row.Remainder || job.State.Ended() && (job.Attempt > 0 || !v.session.IsNewest(v.ctx, &job.Run)) {
			row.Link = f.ToRun(job.KnownAs(), job.Key, job.Ended)
		}
		row.Detail = detailOf(job, row.Health)
		table.Rows = append(table.Rows, row)
	}
	return table, err
}

// Lasted is how long an ended job ran.
func (r jobRow) Lasted() string {
	return words.Duration(max(r.Ended.Sub(r.Started), 0).Round(time.Second))
}

func detailOf(job *engine.Job, health badge) string {
	state := strings.ReplaceAll(string(job.State), "_", " ")
	details := []string{
		words.If(!strings.EqualFold(state, health.Text), "%s", state), words.If(job.State != event.StateRunning, "%s", job.Reason),
		words.If(job.ExitCode != 0, "exit code %d", job.ExitCode), words.If(job.Attempt > 0, "%s", words.Count(job.Attempt, "restart")),
	}
	return strings.Join(slices.DeleteFunc(details, func(detail string) bool { return detail == "" }), " · ")
}

func (*site) jobs(v *visit) error { return v.listJobs("") }

// jobOrArray shows a job or, at an array's id, its tasks.
func (s *site) jobOrArray(v *visit) error {
	if !v.r.Form.Has(runKey) {
		if array := v.session.Array(v.ctx, v.r.PathValue("id")); array != "" {
			return v.listJobs(array)
		}
	}
	return s.job(v)
}

func (v *visit) listJobs(array string) error {
	page := jobsPage{frame: v.frame("Jobs", "jobs"), Array: array, Search: strings.TrimSpace(v.r.FormValue("q")), State: v.r.FormValue("state")}
	path := []string{"jobs"}
	if array != "" {
		page.Title, path = "Array "+array, append(path, v.r.PathValue("id"))
	}
	address := func(state string, number int) string {
		query := url.Values{"q": {page.Search}, "state": {state}, "page": {words.If(number > 1, "%d", number)}}
		maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
		return page.with(query, path...)
	}
	states, err := statesOf(page.State)
	if err != nil {
		return err
	}
	number, err := strconv.Atoi(cmp.Or(v.r.FormValue("page"), "1"))
	if err != nil || number < 1 || number > math.MaxInt32/pageLength {
		return access.Invalid("page must be a number from 1 to that of the last page")
	}
	open, err := v.session.Incidents(v.ctx, access.Filter{OnlyOpen: true})
	if err != nil {
		return err
	}
	query := store.JobQuery{Text: page.Search, Array: array, States: states, Offset: (number - 1) * pageLength, Limit: pageLength}
	if page.jobTable, err = v.jobTable(page.frame, query, open); err != nil {
		return err
	}
	if number > 1 && query.Offset >= page.Total && !page.Loading {
		return access.Errorf(connect.CodeNotFound, "page %d is past the end: this list has %s, and ends on page %d",
			number, words.Count(page.Total, "job"), max(page.Total-1, 0)/pageLength+1)
	}
	page.Here, page.From, page.Through = page.To(path...), query.Offset+1, min(query.Offset+pageLength, page.Total)
	if number > 1 {
		page.Previous = address(page.State, number-1)
	}
	if page.Through < page.Total {
		page.Further = address(page.State, number+1)
	}
	for _, state := range stateFilters() {
		link := stateLink{State: state, Link: address(state, 1)}
		among, _ := statesOf(state) // It is one of those listed.
		for _, each := range among {
			link.Count += page.ByState[each]
		}
		page.States = append(page.States, link)
	}
	page.Live = true
	return v.show("jobs", page)
}

// stateFilters lists the states, with anyEnding before the first that it covers.
func stateFilters() (filters []string) {
	for _, state := range event.States() {
		filters = append(filters, string(state))
	}
	return slices.Insert(filters, slices.IndexFunc(event.States(), event.State.Ended), anyEnding)
}

// statesOf refuses a filter that could never match, which would look like an empty list.
func statesOf(filter string) ([]event.State, error) {
	states := slices.DeleteFunc(event.States(), func(s event.State) bool { return string(s) != filter && (filter != anyEnding || !s.Ended()) })
	if filter != "" && len(states) == 0 {
		return nil, access.Invalid("state must be one of %s", strings.Join(stateFilters(), ", "))
	}
	return states, nil
}
