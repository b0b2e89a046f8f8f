package history

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// An incident or a job is read from lead before it, for the baselines, until trail after it.
const lead, trail = time.Hour, 10 * time.Minute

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
	for n := range rows {
		var i Incident
		if json.Unmarshal(rows[n].long("incident"), &i) != nil || i.Began.IsZero() {
			continue
		}
		q := Query{Cluster: within.Cluster, From: i.Began.Add(-lead), To: cmp.Or(i.Resolved, within.To).Add(trail), Jobs: i.Jobs, Nodes: i.Nodes}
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
	if start := cmp.Or(first.Started, first.Updated).Add(-lead); start.After(q.From) {
		q.From = start
	}
	if end := last.Ended.Add(trail); !last.Ended.IsZero() && end.Before(q.To) {
		q.To = end
	}
	return withNodes(q, runs), nil
}

// runs returns every allocation of the query's jobs, oldest first.
func (c *Client) runs(ctx context.Context, q Query) ([]jobs.Run, error) {
	if len(q.Jobs) == 0 {
		return nil, nil
	}
	rows, _, err := c.query(ctx, selection(allocations, q.Cluster, q.From.Add(-2*restate), q.To)+anyOf("job_id", q.Jobs))
	var runs []jobs.Run
	for i := range rows {
		var run jobs.Run
		// One that cannot be read is named when the range is.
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
	slices.Sort(q.Nodes)
	q.Nodes = slices.Compact(q.Nodes)
	return q
}
