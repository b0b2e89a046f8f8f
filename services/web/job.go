package web

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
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
	Witnesses []witness
	Routes    []route.Route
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
	page := jobPage{frame: v.frame("Job "+job.Job, ""), Job: &job}
	if page.Routes, err = v.session.Routes(v.ctx, job.Job); err != nil {
		return err
	}
	slices.Reverse(views)
	listed := first(maxRows, views)
	page.Incidents = some[summary]{v.summaries(page.frame, listed.Shown), listed.More}
	page.Health = healthOf(&job, worstByRun(views))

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
	page.Ranks, page.Witnesses, page.Live = first(maxRanks, page.Charts.Ranks), witnessesOf(&job, page.Charts), true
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

// worstByRun gives the severity of each run's worst open incident.
func worstByRun(views []incident.Incident) map[string]event.Severity {
	worst := map[string]event.Severity{}
	for i := range views {
		for _, job := range views[i].Jobs {
			if views[i].State == incident.StateOpen && views[i].Severity.Level() > worst[job.Run].Level() {
				worst[job.Run] = views[i].Severity
			}
		}
	}
	return worst
}

// healthOf calls a job well only when something has been heard from it.
func healthOf(job *engine.Job, worst map[string]event.Severity) badge {
	switch p := job.Progress; {
	case worst[job.Key].Level() > event.Info.Level():
		return severityBadge(worst[job.Key])
	case job.State != "" && job.State != event.StateRunning:
		return badge{neutral, strings.TrimSuffix(sentence(strings.ReplaceAll(string(job.State), "_", " ")), ".")}
	case !p.SDK && !p.Log && !p.GPUs:
		return badge{unknown, "Not watched"}
	case !p.SDK && p.LastStep == nil:
		return badge{unknown, "Partly watched"}
	}
	return badge{good, "No fault found"}
}

// witness is one way of watching a job.
type witness struct {
	Name  string
	State badge
	// Text says what it gives or, when it is missing, how to get it.
	Text string
}

func witnessesOf(job *engine.Job, charts drawing) []witness {
	const agent = "Ask the operators to run jobwatch agent on this job's nodes, or to point jobwatch at their exporters."
	of := func(name string, heard bool, gives, advice string) witness {
		if heard {
			return witness{name, badge{good, "Watched"}, gives}
		}
		return witness{name, badge{unknown, "Not watched"}, advice}
	}
	recently := func(name string, family event.Family, gives string) witness {
		w := of(name, charts.Heard[family], gives, "Nothing was heard in the time that is charted. "+agent)
		if charts.Pending || charts.Failed {
			w.State.Text, w.Text = "Not known", "The samples have not been read yet."
		}
		return w
	}
	logAdvice := "The scheduler names no log. Send the job's output to a shared file system, or start it with jobwatch run -- COMMAND."
	if job.LogProblem != "" {
		logAdvice = sentence(job.LogProblem)
	} else if job.Stdout != "" {
		logAdvice = "Nothing has been read from " + job.Stdout + " yet."
	}
	logGives := "Errors, and the steps and loss that the job prints."
	if job.Progress.LastStep == nil {
		logGives = "Errors only: no step has been recognised. Print a line such as “step 10 loss 2.31”, and flush it."
	}
	return []witness{
		of("Scheduler", job.State != "", "The owner, the nodes, the wait in the queue, and how the job ends.", "No scheduler has reported this job, so its owner is not known."),
		of("Log", job.Progress.Log && job.LogProblem == "", logGives, logAdvice),
		of("Processes", job.Progress.Processes, "Hangs within a minute, with the guilty rank and its line.",
			"Ask the operators to run jobwatch agent on this job's nodes, or start it with jobwatch run -- COMMAND."),
		of("SDK", job.Progress.SDK, "Each rank's steps and phases, and the slow rank.",
			"To find the slow rank, add run = jobwatch.init() and, in the loop, run.log(step, loss=loss)."),
		of("GPUs", job.Progress.GPUs, "Throttling, Xids, memory errors and idle GPUs.", agent),
		recently("Links", event.FamilyNetwork, "Retransmits, congestion and link faults."),
		recently("File systems", event.FamilyStorage, "Metadata stalls, slow reads and writes, and full disks."),
	}
}

func (*site) subscribe(v *visit) error {
	to := recipient.Recipient{Channel: recipient.ChannelEmail, To: strings.TrimSpace(v.r.PostFormValue("to"))}
	if !strings.Contains(to.To, "@") {
		to.Channel = recipient.ChannelSlack
	}
	return v.backToJob(v.session.Subscribe(v.ctx, v.r.PathValue("id"), []recipient.Recipient{to}, event.Severity(v.r.PostFormValue("severity")), nil, false))
}

func (*site) unsubscribe(v *visit) error {
	to := recipient.Recipient{Channel: v.r.PostFormValue("channel"), To: v.r.PostFormValue("to")}
	return v.backToJob(v.session.Unsubscribe(v.ctx, v.r.PathValue("id"), []recipient.Recipient{to}))
}

func (v *visit) backToJob(err error) error {
	if err != nil {
		return err
	}
	return v.redirect(v.frame("", "").To("jobs", v.r.PathValue("id")) + "#told")
}
