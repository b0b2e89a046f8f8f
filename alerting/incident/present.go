package incident

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Some figures of an open incident change with time alone: how long it has lasted, what it has cost, and its jobs' steps.
// They are renewed every RefreshEvery, and every slowRefresh while more than fewOpen findings are open.
const (
	// RefreshEvery is how often Refresh is to be called, in step with the clock.
	RefreshEvery = 10 * time.Second
	slowRefresh  = time.Minute
	fewOpen      = 8
)

// Refresh has the incidents worked out again that only time has changed: those whose figures have aged, and those due to retire.
// last is the time of the call before.
func (c *Correlator) Refresh(last, now time.Time, cluster Cluster) {
	c.ensureIndex(cluster)
	open := 0
	for _, r := range c.Records {
		if !r.AsOf.IsZero() {
			open++
		}
	}
	if open > fewOpen && !now.Truncate(slowRefresh).After(last) {
		return
	}
	for _, r := range c.Records {
		waiting := !r.WaitingSince.IsZero() && !r.clock(cluster).IsZero()
		if waiting {
			r.Waited = now.Sub(r.WaitingSince)
		}
		if waiting || r.aged(cluster) || r.expired(now) {
			c.touch(r)
		}
	}
}

func (r *record) aged(cluster Cluster) bool {
	if r.Finding.Closed {
		return false
	}
	if !r.clock(cluster).Equal(r.AsOf) {
		return true
	}
	// A job may step on while the node of its finding is silent.
	for run, noted := range r.Steps {
		if step, ok := r.stepOf(run, cluster); ok && step != noted {
			return true
		}
	}
	return false
}

// trackNow brings a finding up to the present, and places it on the timeline.
func (r *record) trackNow(now time.Time, cluster Cluster) *tracked {
	r.AsOf = r.clock(cluster)
	t := r.track(cluster)
	if t.spec.Waits && r.Run != "" {
		r.WaitingSince = cmp.Or(r.WaitingSince, now)
	}
	if !r.Finding.Closed {
		r.noteSteps(t.runs, cluster)
	}
	return t
}

// noteSteps records how far the runs have come. One whose detectors are gone keeps its last figure.
func (r *record) noteSteps(runs []*jobs.Run, cluster Cluster) {
	for _, run := range runs {
		if step, ok := r.stepOf(run.Key, cluster); ok {
			if r.Steps == nil {
				r.Steps = map[string]int64{}
			}
			r.Steps[run.Key] = step
		}
	}
	if len(r.Steps) > len(runs) {
		touched := make(map[string]bool, len(runs))
		for _, run := range runs {
			touched[run.Key] = true
		}
		maps.DeleteFunc(r.Steps, func(key string, _ int64) bool { return !touched[key] })
	}
}

func (r *record) stepOf(run string, cluster Cluster) (int64, bool) {
	step, ok := cluster.LastStep(run)
	if f := &r.Finding; ok && !f.Closed && f.Effect == event.Stalled && f.OnsetStep != nil {
		step = *f.OnsetStep // In a backlog, the step that ends a stall may be the one that shows it.
	}
	return step, ok
}

// lastStep is the step that was noted last, which is not the highest where a later stage counts from 0 again.
func lastStep(run string, findings []*tracked) (last *int64) {
	var noted int64
	for _, t := range findings {
		// An open finding's is newer than that of any which has closed.
		at := cmp.Or(t.record.Closed, math.MaxInt64)
		if step, ok := t.record.Steps[run]; ok && (last == nil || cmp.Or(cmp.Compare(at, noted), cmp.Compare(step, *last)) > 0) {
			last, noted = &step, at
		}
	}
	return last
}

// updateHeadline says how long the finding has lasted by now, if its kind's headline tells that.
func (t *tracked) updateHeadline() {
	if t.spec.Lasting == nil || t.Onset.IsZero() {
		return
	}
	atDetection, length := t.Detected.Sub(t.Onset), t.until.Sub(t.Onset)
	if t.spec.Waits && !t.Closed {
		length = atDetection + t.record.Waited
	}
	headline := func(length time.Duration) string {
		return shorten(event.Printable(t.spec.Lasting(&t.Finding, max(length, atDetection))), MaxHeadlineBytes)
	}
	if !t.Closed {
		length = length.Truncate(RefreshEvery)
	}
	if lasting := headline(length); lasting != "" {
		if t.Headline = lasting; !t.Closed {
			t.SteadyHeadline = headline(length.Truncate(max(5*time.Minute, length.Truncate(time.Hour))))
		}
	}
}

// SteadyTitle is the title with any length in strides: five minutes, and after the first hour whole hours. A post is edited only when it changes.
func (i *Incident) SteadyTitle() string {
	title, symptom := i.Title, i.Symptom()
	for n := range i.Findings {
		if f := &i.Findings[n]; f.SteadyHeadline != "" && (n == 0 || f == symptom) {
			title = strings.Replace(title, f.Headline, f.SteadyHeadline, 1)
		}
	}
	return title
}

// Ageless returns the incident without what changes with time alone, for a reader who is to be told only of news.
func (i Incident) Ageless() Incident {
	i.Title, i.GPUHoursLost, i.Jobs, i.Findings = "", 0, slices.Clone(i.Jobs), slices.Clone(i.Findings)
	for n := range i.Jobs {
		i.Jobs[n].LastStep, i.Jobs[n].GPUHoursLost = nil, 0
	}
	for n := range i.Findings {
		i.Findings[n].Headline = ""
	}
	return i
}
