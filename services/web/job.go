package web

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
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
	Job     *engine.Job
	Life    lifeStory
	Outlook outlook
	// Newest is set if the id alone leads to this run, and Recent if it also has not ended long ago.
	// Current is set if the id leads to any attempt of this job.
	Newest, Recent, Current bool
	Health                  badge
	Nodes                   some[string]
	Incidents               some[summary]
	Charts                  drawing
	Model                   []plot
	Devices                 []plot
	Ranks                   some[chart.Rank]
	Witnesses               witnesses
	Told                    told
}

func (s *site) job(v *visit) error {
	life, err := v.life()
	if err != nil {
		return err
	}
	job, now := &life.Chosen.Job, time.Now()
	page := jobPage{frame: v.frame("Job "+job.KnownAs(), "jobs"), Job: job, Newest: life.Newest, Current: life.Current}
	if page.Life, err = tellLife(&life, now); err != nil {
		return err
	}
	// An id that a later job has taken, or that the engine has forgotten, can have no subscribers.
	if page.Recent = life.Newest && access.Recent(&job.Run); page.Recent {
		if page.Told, err = v.whoIsTold(job); err != nil {
			return err
		}
	}
	views := life.Incidents
	slices.Reverse(views)
	listed := first(maxRows, views)
	page.Incidents = some[summary]{v.summaries(page.frame, listed.Shown), listed.More}
	page.Health, page.Outlook, page.Live = v.healthOf(job, worstByRun(views)), outlookOf(page.Life.This, views, v.hearing().Of(job), now), true
	if page.Life.This.Ran() {
		page.addLastHour(v, listed.Shown)
	}
	page.Witnesses = v.witnessesOf(job, page.Charts)
	return v.show("job", page)
}

// State says what the badge does not: the scheduler's word, and which attempt this is.
func (p jobPage) State() string {
	this, last := p.Life.This, p.Life.Last
	parts := []string{
		words.If(this.Status.Text != p.Health.Text, "%s", spaced(this.State)), words.If(!this.Waits() && this.Reason != "None", "%s", this.Reason),
		words.If(last.Number > 1, "attempt %d of %d", this.Number, last.Number),
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " · ")
}

// addLastHour charts the end of the run from the buffer.
func (p *jobPage) addLastHour(v *visit, views []incident.Incident) {
	job := p.Job
	var findings []event.Finding
	for i := range views {
		if _, hurt := job.HurtBy(&views[i]); hurt {
			findings = append(findings, views[i].Findings...)
		}
	}
	p.Nodes = first(jobNodes, nodesToChart(job, findings))
	// All who may see a run see the same of it.
	cluster, nodes := v.cluster, p.Nodes.Shown
	key := fmt.Sprintf("job %q %q %d", cluster.Name(), job.Key, job.Started.Unix())
	p.Charts = v.drawings.get(v.ctx, key, func(ctx context.Context) (chart.Figure, error) {
		collector := chart.OfJob(&job.Run, findings)
		query := bus.Query{From: cmp.Or(job.Ended, time.Now()).Add(-jobWindow), Nodes: nodes, Jobs: append([]string{job.Job}, job.Aliases...)}
		query.Aliases = cluster.Aliases(ctx, nodes)
		err := cluster.Range(ctx, query, collector.Add)
		return collector.Figure(jobPanels), err
	})
	p.Model, p.Devices, p.Ranks = p.Charts.Of(chart.RoleModel), p.Charts.Of(chart.RoleDevices), first(maxRanks, p.Charts.Ranks)
	if !slices.ContainsFunc(p.Ranks.Shown, func(r chart.Rank) bool { return r.Compute+r.AllReduce+r.DataWait > 0 }) {
		p.Ranks = some[chart.Rank]{} // They report no times to compare.
	}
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
