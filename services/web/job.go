package web

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/web/chart"
)

const (
	// jobWindow is how much of a job's end is charted, and jobNodes from how many nodes.
	jobWindow = time.Hour
	jobNodes  = 8
	jobPanels = 13
	maxRanks  = 16
)

type jobPage struct {
	frame
	Job       *engine.Job
	Health    badge
	Nodes     some[string]
	Incidents some[summary]
	Charts    drawing
	Model     []plot
	Devices   []plot
	Ranks     some[chart.Rank]
	Witnesses witnesses
	Told      told
}

func (s *site) job(v *visit) error {
	job, err := v.session.Job(v.ctx, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	views, err := v.session.Incidents(v.ctx, access.Filter{Job: job.Job})
	if err != nil {
		return err
	}
	page := jobPage{frame: v.frame("Job "+job.KnownAs(), "jobs"), Job: &job}
	if page.Told, err = v.whoIsTold(&job); err != nil {
		return err
	}
	slices.Reverse(views)
	listed := first(maxRows, views)
	page.Incidents = some[summary]{v.summaries(page.frame, listed.Shown), listed.More}
	page.Health = v.healthOf(&job, worstByRun(views))

	var findings []event.Finding
	for _, view := range listed.Shown {
		if slices.ContainsFunc(view.Jobs, func(j incident.Job) bool { return j.Run == job.Key }) {
			findings = append(findings, view.Findings...)
		}
	}
	page.Nodes = first(jobNodes, nodesToChart(&job, findings))
	// All who may see a run see the same of it.
	cluster, nodes := v.cluster, page.Nodes.Shown
	page.Charts = s.drawings.get(v.ctx, fmt.Sprintf("job %q %q", cluster.Name(), job.Key), func(ctx context.Context) (chart.Figure, error) {
		collector := chart.OfJob(&job.Run, findings)
		query := bus.Query{From: cmp.Or(job.Ended, time.Now()).Add(-jobWindow), Nodes: nodes, Jobs: append([]string{job.Job}, job.Aliases...)}
		query.Aliases = cluster.Aliases(ctx, nodes)
		err := cluster.Range(ctx, query, collector.Add)
		return collector.Figure(jobPanels), err
	})
	page.Model, page.Devices = page.Charts.Of(chart.RoleModel), page.Charts.Of(chart.RoleDevices)
	page.Ranks, page.Witnesses, page.Live = first(maxRanks, page.Charts.Ranks), v.witnessesOf(&job, page.Charts), true
	return v.show("job", page)
}

// nodesToChart lists a job's nodes: the first, which has rank 0, then those with a finding, then the rest.
func nodesToChart(job *engine.Job, findings []event.Finding) []string {
	nodes, faulty := job.NodeNames(), map[string]int{}
	for _, f := range findings {
		faulty[f.Node] = 1
	}
	slices.SortStableFunc(nodes[min(1, len(nodes)):], func(a, b string) int { return faulty[b] - faulty[a] })
	return nodes
}
