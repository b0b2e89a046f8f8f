package report

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Cost is all that a sum needs of one view of an incident. Every total, on a page, in a report or in a mail, adds up its Share.
type Cost struct {
	// Kind and Nodes are those of the cause.
	Kind  event.Kind
	Nodes []string
	Jobs  []JobCost
	// whole includes the jobs that are no longer listed.
	whole Share
}

// JobCost is what one run lost.
type JobCost struct {
	Run, User, Account string

	id, alias, array string
	lost             float64
	falseAlarm       bool
}

// Share is what one incident adds to a sum.
type Share struct {
	// GPUHoursLost leaves out the jobs for which it is a false alarm.
	GPUHoursLost float64
	// Counted is false for an incident that is only for the record, or whose cause is not in the Part.
	Counted bool
	// FalseAlarm is set if it is one for the whole Part.
	FalseAlarm bool
}

// Part narrows a sum to what one of a report's rows has, or to one job. Its zero value is the whole.
type Part struct {
	Whose
	Node string
	Kind event.Kind
}

// Whose picks jobs. Its zero value picks them all.
type Whose struct {
	Account string
	// Job is an id or an alias, and Array a jobs.ArrayName. Where both are set, either will do.
	Job, Array string
}

// CostOf takes a view.
func CostOf(i *incident.Incident) Cost {
	c := Cost{Kind: i.Cause.Kind, Nodes: i.Nodes(), Jobs: make([]JobCost, len(i.Jobs))}
	c.whole = Share{i.CountedLoss(), i.MergedInto == "" && i.Severity != event.Info, i.FalseAlarm != nil}
	for n, job := range i.Jobs {
		c.Jobs[n] = jobCost(&job)
		c.Jobs[n].falseAlarm = i.FalseAlarmFor(job)
	}
	return c
}

func jobCost(job *incident.Job) JobCost {
	return JobCost{Run: job.Run, User: job.User, Account: job.Account, id: job.Job, alias: job.Alias, array: jobs.ArrayName(job.Array), lost: job.GPUHoursLost}
}

// Share is the incident's in a part: its jobs' own loss, of which each of the cause's nodes has as much.
func (c *Cost) Share(p Part) Share {
	s := c.whole
	if p.Whose != (Whose{}) {
		s = Share{}
		for n := range c.Jobs {
			if job := &c.Jobs[n]; p.has(job) {
				s.add(job)
			}
		}
		s.Counted = s.Counted && c.whole.Counted
	}
	if p.Node != "" {
		matching := 0
		for _, node := range c.Nodes {
			if hostlist.Alike(node, p.Node) {
				matching++
			}
		}
		s = s.on(matching, len(c.Nodes))
	}
	if s.Counted = s.Counted && (p.Kind == "" || p.Kind == c.Kind); !s.Counted {
		s.GPUHoursLost = 0
	}
	return s
}

// Marked reports whether the incident is a false alarm for any of some jobs, though it may not count as one for them all.
func (c *Cost) Marked(w Whose) bool {
	return c.whole.FalseAlarm || slices.ContainsFunc(c.Jobs, func(job JobCost) bool { return job.falseAlarm && w.has(&job) })
}

// sharesBy splits some jobs' Share among the names that they have.
func (c *Cost) sharesBy(p Whose, nameOf func(*JobCost) string) map[string]Share {
	if len(c.Jobs) == 0 {
		return map[string]Share{unnamedRow: c.whole}
	}
	shares := map[string]Share{}
	for n := range c.Jobs {
		if job := &c.Jobs[n]; p.has(job) {
			name := cmp.Or(nameOf(job), unnamedRow)
			s := shares[name]
			s.add(job)
			shares[name] = s
		}
	}
	return shares
}

// on is the share of some of the cause's nodes.
func (s Share) on(nodes, of int) Share {
	s.Counted, s.GPUHoursLost = s.Counted && nodes > 0, s.GPUHoursLost*float64(nodes)/float64(max(of, 1))
	return s
}

func (s *Share) add(job *JobCost) {
	s.FalseAlarm = job.falseAlarm && (s.FalseAlarm || !s.Counted)
	if s.Counted = true; !job.falseAlarm {
		s.GPUHoursLost += job.lost
	}
}

// Has reports whether a job is one of those picked.
func (w Whose) Has(job incident.Job) bool { return w.has(new(jobCost(&job))) }

func (w Whose) has(job *JobCost) bool {
	named := w.Job != "" && (job.id == w.Job || job.alias == w.Job) || w.Array != "" && job.array == w.Array
	return (named || w.Job == "" && w.Array == "") && (w.Account == "" || strings.EqualFold(job.Account, w.Account))
}

// Add counts one incident, if its share says so.
func (r *Row) Add(s Share) {
	if !s.Counted {
		return
	}
	r.Incidents, r.GPUHoursLost = r.Incidents+1, r.GPUHoursLost+s.GPUHoursLost
	if s.FalseAlarm {
		r.FalseAlarms++
	}
}

// Rounded returns the row as it is shown.
func (r Row) Rounded() Row {
	r.GPUHoursLost, r.GPUHoursSaved = math.Round(r.GPUHoursLost*1000)/1000, math.Round(r.GPUHoursSaved*1000)/1000
	return r
}

// Within reports whether an incident that opened at a time counts in a period, whose end is not included. A zero time leaves that end open.
func Within(opened, from, to time.Time) bool {
	return !opened.Before(from) && (to.IsZero() || opened.Before(to))
}
