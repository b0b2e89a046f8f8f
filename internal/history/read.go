package history

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	// maxRows bounds what one measurement gives for one window, which shrinks until it fits.
	maxRows = 50_000
	// longestWindow is under the 72 hours or so that InfluxDB 3 Core reads at once.
	shortestWindow, longestWindow = time.Millisecond, 48 * time.Hour
	// maxNames is the most nodes or jobs that a query lists. More are picked from the answer.
	maxNames = 50
)

// Query is a part of the history, from From until To. With no Nodes and no Jobs it is the whole cluster.
type Query struct {
	Cluster     string
	From, To    time.Time
	Nodes, Jobs []string
}

// Sink takes what is read.
type Sink interface {
	Emit(event.Event)
	Problem(error)
}

// Read streams a part of the history as events, oldest first, and counts the points of each resolution.
func (c *Client) Read(ctx context.Context, q Query, sink Sink) (resolutions map[string]int, err error) {
	r := &reader{query: q, sink: sink, resolutions: map[string]int{}, opened: map[string]bool{}}
	// Each run's allocation is written at least once in every hour in which it is heard from.
	from, window := q.From.Truncate(rewriteEvery).Add(-rewriteEvery), 2*rewriteEvery
	for from.Before(q.To) {
		to := from.Add(window)
		if to.After(q.To) {
			to = q.To
		}
		rows, whole, err := c.window(ctx, q, from, to)
		switch {
		case err != nil:
			return r.resolutions, err
		case !whole && window <= shortestWindow:
			return r.resolutions, fmt.Errorf("more than %d points have the time %s: name a job or an incident", maxRows, from.Format(time.RFC3339))
		case !whole:
			window = max((to.Sub(from) / 4).Truncate(shortestWindow), shortestWindow)
			continue
		case len(rows) < maxRows/4:
			window = min(2*window, longestWindow)
		}
		r.emit(rows)
		from = to
	}
	return r.resolutions, nil
}

func (c *Client) window(ctx context.Context, q Query, from, to time.Time) (all []row, whole bool, err error) {
	measurements := []string{allocations, oneOffs}
	for _, family := range []event.Family{event.FamilyGPU, event.FamilyNetwork, event.FamilyStorage, event.FamilyNode, event.FamilyQueue, event.FamilyModel} {
		measurements = append(measurements, prefix+string(family))
	}
	for _, measurement := range measurements {
		start, only := from, ""
		if measurement != allocations && start.Before(q.From) {
			start = q.From
		}
		switch measurement {
		case allocations, prefix + string(event.FamilyModel):
			only = anyOf("job_id", q.Jobs)
		case oneOffs, prefix + string(event.FamilyQueue):
		default:
			only = anyOf("node", withShortNames(q.Nodes))
		}
		rows, partial, err := c.query(ctx, fmt.Sprintf("%s%s LIMIT %d", selection(measurement, q.Cluster, start, to), only, maxRows+1))
		if err != nil || partial || len(rows) > maxRows {
			return nil, false, err
		}
		all = append(all, ofCluster(rows, q.Cluster)...)
	}
	return all, true, nil
}

// selection cannot ask for the cluster that has no name, whose points lack the tag: on version 3 a missing tag equals nothing,
// not even the empty text. So its answer goes through ofCluster.
func selection(measurement, cluster string, from, to time.Time) string {
	statement := fmt.Sprintf(`SELECT * FROM %s WHERE time >= %s AND time < %s`, measurement, timeLiteral(from), timeLiteral(to))
	if cluster == "" {
		return statement
	}
	return statement + ` AND "cluster" = ` + textLiteral(cluster)
}

func ofCluster(rows []row, cluster string) []row {
	return slices.DeleteFunc(rows, func(r row) bool { return r.text("cluster") != cluster })
}

// withShortNames adds the names without their domains, under which exporters' samples are stored.
func withShortNames(nodes []string) []string {
	all := slices.Clone(nodes)
	for _, node := range nodes {
		if short := hostlist.Short(node); short != node {
			all = append(all, short)
		}
	}
	return all
}

func anyOf(key string, names []string) string {
	if len(names) == 0 || len(names) > maxNames {
		return ""
	}
	var terms []string
	for _, name := range names {
		terms = append(terms, fmt.Sprintf("%q = %s", key, textLiteral(name)))
	}
	return " AND (" + strings.Join(terms, " OR ") + ")"
}

type reader struct {
	query       Query
	sink        Sink
	resolutions map[string]int
	// opened has the runs whose start was emitted, and that have not ended.
	opened map[string]bool
}

func (r *reader) emit(rows []row) {
	var events []event.Event
	for i := range rows {
		found, err := r.eventsOf(&rows[i])
		if err != nil {
			r.sink.Problem(fmt.Errorf("%s at %s: %w", rows[i].measurement, rows[i].at.Format(time.RFC3339), err))
			continue
		}
		events = append(events, found...)
	}
	// The sort is stable, so that an allocation stays before the samples with the same time.
	slices.SortStableFunc(events, func(a, b event.Event) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Step, b.Step), cmp.Compare(a.Rank, b.Rank))
	})
	q, nodes := &r.query, withShortNames(r.query.Nodes)
	for _, e := range events {
		ofNode := slices.Contains(nodes, e.Node) && (e.Job == "" || e.Type == event.TypeDevice)
		if len(q.Nodes)+len(q.Jobs) == 0 || ofNode || slices.Contains(q.Jobs, e.Job) || e.Family() == event.FamilyQueue {
			r.sink.Emit(e)
		}
	}
}

func (r *reader) eventsOf(from *row) ([]event.Event, error) {
	switch from.measurement {
	case allocations:
		var run jobs.Run
		if err := json.Unmarshal(from.long("run"), &run); err != nil {
			return nil, err
		}
		return r.jobEvents(&run, from.at.Truncate(time.Millisecond)), nil
	case oneOffs:
		e, err := event.ParseLine(from.long("line"))
		return []event.Event{e}, err
	}
	r.resolutions[from.text("resolution")]++
	e := sampleOf(from)
	return []event.Event{e}, e.Validate()
}

// jobEvents returns the events that rebuild a run as it was when its allocation was written.
func (r *reader) jobEvents(run *jobs.Run, at time.Time) (events []event.Event) {
	for _, e := range run.Opening() {
		if e.Type == event.TypeHolding || !r.opened[run.Key] {
			events = append(events, e)
		}
	}
	r.opened[run.Key] = !run.Started.IsZero()
	if run.Over() {
		delete(r.opened, run.Key)
	}
	if run.State != "" {
		if !run.StartStated {
			run.Started = time.Time{}
		}
		events = append(events, event.Event{
			Type: event.TypeJob, Time: cmp.Or(run.Updated, at), Source: event.SourceScheduler, Job: run.Job, Attempt: run.Attempt, Spec: &run.JobSpec,
		})
	}
	return events
}

func sampleOf(from *row) event.Event {
	e := event.Event{Type: event.TypeDevice, Time: from.at, Source: from.text("source"), Attempt: int(from.number("attempt"))}
	if from.measurement == prefix+string(event.FamilyModel) {
		e.Type, e.Rank, e.Phase = event.TypeHeartbeat, int(from.number("rank")), event.Phase(from.text("phase"))
		e.Node, e.Device = from.text("rank_node"), from.text("rank_device")
		if from.cell("step") != nil {
			e.Type, e.Step, e.PlannedSteps = event.TypeStep, int64(from.number("step")), int64(from.number("planned_steps"))
		}
	} else {
		e.Node, e.Device, e.UUID, e.Model = from.text("node"), from.text("device"), from.text("uuid"), from.text("product")
	}
	if e.Type != event.TypeDevice || from.text("share") != "" {
		e.Job, e.Time = from.text("job_id"), e.Time.Truncate(time.Millisecond)
	}
	for i, column := range from.columns {
		value, present := from.cells[i].(float64)
		if name, broken := strings.CutSuffix(column, nonFinite); broken {
			column, value = name, math.NaN()
		}
		if signal, known := event.LookupSignal(column); known && present {
			e.Values.Set(signal, value)
		}
	}
	return e
}

// An incident or a job is read with a margin: one before it, for detectors' baselines, and one after it.
const marginBefore, marginAfter = time.Hour, 10 * time.Minute

// Locate narrows a query to an incident or to a job, which it looks for between the query's times.
// With neither, the query stays as it is.
func (c *Client) Locate(ctx context.Context, within Query, incident, job string) (Query, error) {
	within.From = cmp.Or(within.From, time.Unix(0, 0))
	switch {
	case incident != "":
		return c.locateIncident(ctx, within, incident)
	case job != "":
		return c.locateJob(ctx, within, job)
	}
	return within, nil
}

func (c *Client) locateIncident(ctx context.Context, within Query, id string) (Query, error) {
	rows, _, err := c.query(ctx, selection(incidents, within.Cluster, within.From, within.To)+anyOf("id", []string{id}))
	if err != nil {
		return within, err
	}
	rows = ofCluster(rows, within.Cluster)
	for n := range rows {
		var i Incident
		if json.Unmarshal(rows[n].long("incident"), &i) != nil || i.Began.IsZero() {
			continue
		}
		q := Query{Cluster: within.Cluster, From: i.Began.Add(-marginBefore), To: cmp.Or(i.Resolved, within.To).Add(marginAfter), Jobs: i.Jobs, Nodes: i.Nodes}
		runs, err := c.runs(ctx, q)
		return withNodes(q, runs), err
	}
	return within, fmt.Errorf("the history has no incident %.80q", id)
}

func (c *Client) locateJob(ctx context.Context, q Query, job string) (Query, error) {
	q.Jobs = []string{job}
	runs, err := c.runs(ctx, q)
	if err != nil || len(runs) == 0 {
		return q, cmp.Or(err, fmt.Errorf("the history has no job %.80q", job))
	}
	first, last := runs[0], runs[len(runs)-1]
	if start := cmp.Or(first.Started, first.Updated).Add(-marginBefore); start.After(q.From) {
		q.From = start
	}
	if end := last.Ended.Add(marginAfter); !last.Ended.IsZero() && end.Before(q.To) {
		q.To = end
	}
	return withNodes(q, runs), nil
}

// runs returns every allocation of the query's jobs, oldest first.
func (c *Client) runs(ctx context.Context, q Query) ([]jobs.Run, error) {
	if len(q.Jobs) == 0 {
		return nil, nil
	}
	rows, _, err := c.query(ctx, selection(allocations, q.Cluster, q.From.Add(-2*rewriteEvery), q.To)+anyOf("job_id", q.Jobs))
	rows = ofCluster(rows, q.Cluster)
	var runs []jobs.Run
	for i := range rows {
		var run jobs.Run
		// A run that cannot be decoded is skipped here. Read reports it.
		if json.Unmarshal(rows[i].long("run"), &run) == nil && slices.Contains(q.Jobs, run.Job) {
			runs = append(runs, run)
		}
	}
	return runs, err
}

func withNodes(q Query, runs []jobs.Run) Query {
	for _, run := range runs {
		q.Nodes = append(q.Nodes, run.NodeNames()...)
	}
	q.Nodes = slices.Compact(slices.Sorted(slices.Values(q.Nodes)))
	return q
}
