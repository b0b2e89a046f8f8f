package recorder

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

const (
	// lead is how long before the onset a recording has everything: a device's baseline is 30 minutes.
	lead = 45 * time.Minute
	// stepsLead is how far back a job's earlier steps are looked for, and backlog how long the
	// events of an incident can have taken to arrive.
	stepsLead, backlog = 6 * time.Hour, 24 * time.Hour
	// trail is how long after its end the recording of an incident that was not saved goes on.
	trail = 5 * time.Minute
	// enoughSteps is how many a job's detectors look back on.
	enoughSteps = 600
	// storeLag is how long an incident's jobs can take to follow it into the store.
	storeLag = 3 * time.Second
	// maxJobs is the most jobs that an incident's recording follows.
	maxJobs = 200
)

// budget is how much of a large incident is taken. Zero is no limit.
type budget struct {
	nodes, ranks int
	// steps is how many are kept from before the lead.
	steps int64
	// byOwnTime compares events' own times with the start, not their arrival. That trims a backlog that arrived all at once.
	byOwnTime bool
}

// budgets are tried in order, until the recording fits.
func budgets() []budget {
	return []budget{{nodes: 64, steps: 2000}, {nodes: 8, ranks: 64, steps: 500, byOwnTime: true}, {nodes: 3, ranks: 8, steps: 300, byOwnTime: true}}
}

// scope is what one recording is of.
type scope struct {
	incident *incident.Incident
	// everything is set for a time range of the whole cluster.
	everything bool
	runs       []engine.Job
	// nodes has those with a finding first. named has all that were added.
	nodes []string
	named map[string]bool
	// All events of the runs and nodes are taken from start, up to end if that is set.
	start, end time.Time
	// onsetSteps is where each job was when the incident began.
	onsetSteps map[string]int64
	budget     budget
	omitted    []string
}

func (r *Recorder) incidentScope(ctx context.Context, incident *incident.Incident) (scope, error) {
	s := scope{incident: incident, start: time.Now(), onsetSteps: map[string]int64{}}
	var ids []string
	named, owners := map[string]bool{}, map[string][]owner{}
	for _, f := range incident.Findings {
		s.addNodes(f.Node)
		ids = appendNew(ids, named, f.Job, f.Suspect)
		if !f.Onset.IsZero() && f.Onset.Before(s.start) {
			s.start = f.Onset
		}
		s.noteStep(f.Job, f.OnsetStep)
	}
	s.start = s.start.Add(-lead)
	for _, job := range incident.Jobs {
		ids, owners[job.Job] = appendNew(ids, named, job.Job), append(owners[job.Job], owner{job.Attempt, job.User})
		s.noteStep(job.Job, job.LastStep)
	}
	patience := time.Now().Add(storeLag)
	for n, id := range ids {
		runs, err := r.options.Store.Runs(ctx, id)
		for err == nil && !hasOwners(runs, owners[id]) && time.Now().Before(patience) {
			time.Sleep(storeLag / 100)
			runs, err = r.options.Store.Runs(ctx, id)
		}
		if err != nil {
			return s, err
		}
		s.addRuns(runs, n < maxJobs)
	}
	if len(ids) > maxJobs {
		s.omitted = append(s.omitted, fmt.Sprintf("the devices of all but the first %d jobs", maxJobs))
	}
	return s, nil
}

// owner is whose one attempt of a job is.
type owner struct {
	attempt int
	user    string
}

// hasOwners reports whether the stored runs include each attempt and user that the incident lists for the job.
func hasOwners(runs []engine.Job, owners []owner) bool {
	return !slices.ContainsFunc(owners, func(o owner) bool {
		return !slices.ContainsFunc(runs, func(run engine.Job) bool { return o == owner{run.Attempt, run.User} })
	})
}

func (s *scope) addNodes(names ...string) {
	if s.named == nil {
		s.named = map[string]bool{}
	}
	s.nodes = appendNew(s.nodes, s.named, names...)
}

func (s *scope) noteStep(job string, step *int64) {
	if known, ok := s.onsetSteps[job]; step != nil && (!ok || *step < known) {
		s.onsetSteps[job] = *step
	}
}

// addRuns takes the runs of one id, newest first. One that ended before the start is kept to show who owned the id, but not its nodes.
func (s *scope) addRuns(runs []engine.Job, withNodes bool) {
	for _, run := range slices.Backward(runs) {
		s.runs = append(s.runs, run)
		if withNodes && s.concerns(&run.Run) {
			s.addNodes(run.NodeNames()...)
		}
	}
}

func (s *scope) concerns(run *jobs.Run) bool {
	return (run.Ended.IsZero() || run.Ended.After(s.start)) && (s.end.IsZero() || run.Started.Before(s.end))
}

func (r *Recorder) rangeScope(ctx context.Context, job string, from, to time.Time) (scope, error) {
	s := scope{everything: job == "", start: from, end: to}
	if job != "" {
		runs, err := r.options.Store.Runs(ctx, job)
		s.addRuns(runs, true)
		if len(runs) > 0 && from.IsZero() && !s.runs[0].Started.IsZero() && s.runs[0].Started.Before(time.Now()) {
			s.start = s.runs[0].Started.Add(-lead)
		}
		return s, err
	}
	entries, err := r.options.Store.Jobs.List(ctx)
	if s.start.IsZero() {
		s.start = time.Now().Add(-backlog)
	}
	for _, entry := range entries {
		if s.concerns(&entry.Value.Run) {
			s.runs = append(s.runs, entry.Value)
		}
	}
	s.start = from
	return s, err
}

func appendNew(names []string, named map[string]bool, more ...string) []string {
	for _, name := range more {
		if name != "" && !named[name] {
			names, named[name] = append(names, name), true
		}
	}
	return names
}

// beyond reports whether the scope has a job or a node that a recording lacks.
func (s scope) beyond(h *recording.Header) bool {
	recorded := map[string]bool{}
	for n := range h.Runs {
		recorded[h.Runs[n].Key] = true
	}
	newRun := func(run engine.Job) bool { return !recorded[run.Key] }
	newNode := func(node string) bool { return !slices.Contains(h.Nodes, node) }
	return slices.ContainsFunc(s.runs, newRun) || slices.ContainsFunc(s.nodes[:min(len(s.nodes), max(len(h.Nodes), 1))], newNode) ||
		len(h.Omitted) == 0 && len(s.nodes) > len(h.Nodes)
}

// within cuts the scope to a budget, and says what that leaves out.
func (s scope) within(b budget) scope {
	s.budget, s.omitted = b, slices.Clone(s.omitted)
	if len(s.nodes) > b.nodes {
		s.omitted = append(s.omitted, fmt.Sprintf("the devices and ranks of %d of its %d nodes", len(s.nodes)-b.nodes, len(s.nodes)))
		s.nodes = s.nodes[:b.nodes]
	}
	if b.ranks > 0 {
		s.omitted = append(s.omitted, fmt.Sprintf("ranks from %d up that no finding names, and all but %d steps before the last %.0f minutes to the onset", b.ranks, b.steps, lead.Minutes()))
	}
	return s
}

// narrowed returns the scope that a saved recording had, when it had to leave something out.
func (s scope) narrowed(nodes []string) scope {
	for _, b := range budgets() {
		if len(nodes) < len(s.nodes) && b.nodes == len(nodes) {
			s.budget = b
		}
	}
	s.nodes = nodes
	return s
}

// scanFrom is the earliest time of arrival to read, going back that far before the start.
func (s scope) scanFrom(back time.Duration) time.Time {
	from := s.start.Add(-back)
	// Info incidents are never saved, so they are read at their own time. Any other is read from the last day only.
	if oldest := time.Now().Add(-backlog); from.Before(oldest) && s.incident.Severity != event.Info {
		return oldest
	}
	return from
}

func (s scope) blames(rank int) bool {
	return slices.ContainsFunc(s.incident.Findings, func(f event.Finding) bool { return f.Rank != nil && *f.Rank == rank })
}
