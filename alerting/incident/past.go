package incident

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	// leastShelved is how many jobs are shelved at a time, at the least, so that an ordinary incident has no Past.
	leastShelved = 12
	// keepListed is how long a shelved job stays listed for certain. After that only maxJobs are, and the rest are counted.
	keepListed = 7 * 24 * time.Hour
)

// Past is the jobs that came to a lasting fault and have been over for longer than late news can correct.
// They are shelved with their own findings, so that a fault which meets job after job costs no more for each.
// They count in the incident's totals and are listed where it is stored, but nobody is told of them again.
type Past struct {
	Jobs []pastJob `cbor:"jobs,omitzero"`
	// The totals include the jobs that are no longer listed.
	JobCount     int            `cbor:"job_count,omitzero"`
	FindingCount int            `cbor:"finding_count,omitzero"`
	GPUHoursLost float64        `cbor:"gpu_hours_lost,omitzero"`
	Severity     event.Severity `cbor:"severity,omitzero"`
	// Places are those of the devices' findings in the incident, by their records' ids.
	Places map[string]int `cbor:"places,omitzero"`
}

type pastJob struct {
	Job   Job       `cbor:"job"`
	Ended time.Time `cbor:"ended,omitzero"`
	// Findings stand for the job's, in the same order.
	Findings []pastFinding `cbor:"findings,omitzero"`
}

// pastFinding is the id of a device's record, or else a finding of the job's own.
type pastFinding struct {
	Record string         `cbor:"record,omitzero"`
	Own    *event.Finding `cbor:"own,omitzero"`
}

// pastOf puts together what a group of findings has shelved, or returns nil.
func pastOf(findings []*tracked) (past *Past) {
	for _, t := range findings {
		switch more := t.record.Past; {
		case more == nil:
		case past == nil:
			past = new(*more)
		default:
			past.Jobs = slices.Concat(past.Jobs, more.Jobs)
			past.add(more.JobCount, more.FindingCount, more.GPUHoursLost, more.Severity)
		}
	}
	if past != nil {
		past.Places = map[string]int{}
		for _, t := range findings {
			if t.Job == "" {
				past.Places[t.record.ID] = t.place
			}
		}
	}
	return past
}

func (p *Past) add(jobs, findings int, hours float64, severity event.Severity) {
	p.JobCount, p.FindingCount, p.GPUHoursLost = p.JobCount+jobs, p.FindingCount+findings, hundredths(p.GPUHoursLost+hours)
	if severity.Level() > p.Severity.Level() {
		p.Severity = severity
	}
}

// countIn adds the shelved jobs to an incident's totals.
func (p *Past) countIn(i *Incident) {
	if p == nil {
		return
	}
	i.MoreJobs, i.MoreFindings, i.GPUHoursLost = p.JobCount, p.FindingCount, hundredths(i.GPUHoursLost+p.GPUHoursLost)
	if p.Severity.Level() > i.Severity.Level() {
		i.Severity = p.Severity
	}
	i.retitle()
}

// retitle counts MoreJobs in the title, unless too few jobs are listed to name any.
func (i *Incident) retitle() {
	if len(i.Jobs) >= 3 || i.MoreJobs == 0 {
		i.Title = i.title()
	}
}

// ListIn returns the incident with the shelved jobs listed, and no longer only counted. A nil Past has none.
func (p *Past) ListIn(i Incident) Incident {
	if p == nil {
		return i
	}
	i.Jobs, i.Findings = slices.Grow(slices.Clip(i.Jobs), len(p.Jobs)), slices.Clip(i.Findings)
	for n := range p.Jobs {
		job := p.Jobs[n].Job
		job.Findings = make([]int, len(p.Jobs[n].Findings))
		for k, f := range p.Jobs[n].Findings {
			if job.Findings[k] = p.Places[f.Record]; f.Own != nil {
				job.Findings[k], i.Findings = len(i.Findings), append(i.Findings, *f.Own)
				i.MoreFindings--
			}
		}
		i.Jobs = append(i.Jobs, job)
		i.MoreJobs--
	}
	slices.SortStableFunc(i.Jobs, func(a, b Job) int {
		return cmp.Or(cmp.Compare(len(a.Job), len(b.Job)), cmp.Compare(a.Job, b.Job), cmp.Compare(a.Attempt, b.Attempt))
	})
	i.retitle()
	return i
}

// leaveOutShelved takes the shelved runs off a device's finding.
func (t *tracked) leaveOutShelved() {
	r := t.record
	if len(r.Shelved) == 0 {
		return
	}
	known, left, missed := r.shelved, t.runs[:0:0], false
	isShelved := func(run *jobs.Run) bool {
		// A later run may have the key of one that is forgotten.
		ended, shelved := r.Shelved[run.Key]
		return shelved && !run.Started.After(ended)
	}
	for _, run := range t.runs {
		switch {
		case len(known) > 0 && known[0] == run:
			known = known[1:]
		case isShelved(run):
			missed = true
		default:
			left = append(left, run)
		}
	}
	if missed {
		r.shelved = slices.DeleteFunc(t.runs, func(run *jobs.Run) bool { return !isShelved(run) })
	}
	t.runs = left
}

// shelvable returns the runs that started after all of a group's devices were found sick, and that are long over, with all their own findings.
func shelvable(findings []*tracked, now time.Time) map[string]*jobs.Run {
	var found time.Time
	touched := 0
	for _, t := range findings {
		if t.Job == "" {
			found, touched = event.Later(found, t.Detected), touched+len(t.runs)
		}
	}
	if touched < leastShelved {
		return nil
	}
	runs := map[string]*jobs.Run{}
	for _, t := range findings {
		for _, run := range t.runs {
			if t.Job == "" && run.Started.After(found) && !run.Ended.IsZero() && now.Sub(run.Ended) > retention {
				runs[run.Key] = run
			}
		}
	}
	for n, t := range findings {
		if n == 0 || !t.Closed {
			delete(runs, t.record.Run)
		}
	}
	return runs
}

// shelve moves the runs of an open incident that are long over to its Past. It returns the records of their own findings, which must be retired.
func (c *Correlator) shelve(findings []*tracked, incident *Incident, now time.Time, cluster Cluster) (own []*record) {
	runs := shelvable(findings, now)
	if len(runs) < leastShelved || !holdsWithout(findings, runs, cluster) {
		return nil
	}
	byPlace := make([]*tracked, len(findings))
	for _, t := range findings {
		r := t.record
		if byPlace[t.place] = t; runs[r.Run] != nil {
			own = append(own, r)
		}
		maps.DeleteFunc(r.Shelved, func(key string, _ time.Time) bool { return cluster.Timeline().Run(key) == nil })
		for _, run := range t.runs {
			if t.Job == "" && runs[run.Key] != nil {
				if r.Shelved == nil {
					r.Shelved = map[string]time.Time{}
				}
				r.Shelved[run.Key] = run.Ended
			}
		}
	}
	// A device's finding keeps the Past, since it is the last to leave the incident.
	keeper := findings[slices.IndexFunc(findings, func(t *tracked) bool { return t.Job == "" })].record
	keeper.Past = cmp.Or(keeper.Past, &Past{})
	past := keeper.Past
	for _, job := range incident.Jobs {
		if runs[job.Run] == nil {
			continue
		}
		shelved := pastJob{Job: job, Ended: runs[job.Run].Ended}
		past.add(1, 0, job.GPUHoursLost, "")
		for _, place := range job.Findings {
			f := pastFinding{Record: byPlace[place].record.ID}
			if byPlace[place].Job != "" {
				f = pastFinding{Own: new(incident.Findings[place])}
				past.add(0, 1, 0, f.Own.Severity)
			}
			shelved.Findings = append(shelved.Findings, f)
		}
		shelved.Job.Findings, past.Jobs = nil, append(past.Jobs, shelved)
	}
	for len(past.Jobs) > maxJobs && now.Sub(past.Jobs[0].Ended) > keepListed {
		past.Jobs = past.Jobs[1:]
	}
	c.touch(keeper)
	return own
}

// holdsWithout reports whether the findings stay one incident without some runs, as they may not where a job is all that joins two devices.
func holdsWithout(findings []*tracked, runs map[string]*jobs.Run, cluster Cluster) bool {
	var rest []*tracked
	for _, t := range findings {
		if runs[t.record.Run] == nil {
			t = t.record.track(cluster)
			t.runs = slices.DeleteFunc(t.runs, func(run *jobs.Run) bool { return runs[run.Key] != nil })
			rest = append(rest, t)
		}
	}
	return len(group(rest, cluster.Kinds())) == 1
}
