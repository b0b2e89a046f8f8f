package replay

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/arrivals"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// fates is what one saved file says of each of its jobs.
type fates map[string]*account.Record

func (f fates) add(e *event.Event) {
	if e.Job == "" || !e.Arrived.IsZero() || e.Type == event.TypeDevice || e.Source == event.SourceFlightRecorder {
		return
	}
	r := f[e.Job]
	if r == nil {
		r = new(account.Record)
		f[e.Job] = r
	}
	r.Add(e)
}

// lastErrors returns the errors that only all of a job's files together show to have ended it, as explain judges them.
func lastErrors(files []fates) (fatal []event.Event) {
	var all account.Evidence
	jobs := map[string][]*account.Record{}
	for _, file := range files {
		for job, r := range file {
			jobs[job] = append(jobs[job], r)
			if len(file) == 1 {
				all.Records = append(all.Records, r)
			}
		}
	}
	// A job's only file may be its standard error, whose output goes by another name.
	noneWentOn := all.DiedOf() != nil
	for _, job := range slices.Sorted(maps.Keys(jobs)) {
		if cause := (account.Evidence{Records: jobs[job]}).DiedOf(); cause != nil && (len(jobs[job]) > 1 || noneWentOn) {
			e := *cause
			e.Bearing = ""
			fatal = append(fatal, e)
		}
	}
	return fatal
}

// placeDumps gives dumps to the one job in the files that timed out. Failing that, those of one name are a job,
// which has timed out if they show a hang.
func placeDumps(files []fates, dumped []event.Event) []event.Event {
	if len(dumped) == 0 {
		return nil
	}
	jobs := map[string][]*account.Record{}
	for _, file := range files {
		for job, r := range file {
			jobs[job] = append(jobs[job], r)
		}
	}
	timedOut := slices.DeleteFunc(slices.Collect(maps.Keys(jobs)), func(job string) bool { return !(account.Evidence{Records: jobs[job]}).TimedOut() })
	tallies, last := map[string]*arrivals.Tally{}, map[string]time.Time{}
	for i := range dumped {
		e := &dumped[i]
		if len(timedOut) == 1 {
			e.Job, e.Time = timedOut[0], time.Time{} // A log's clock may be in another zone.
			continue
		}
		tallies[e.Job] = cmp.Or(tallies[e.Job], new(arrivals.Tally))
		tallies[e.Job].Add(e)
		if e.Time.After(last[e.Job]) {
			last[e.Job] = e.Time
		}
	}
	slices.SortStableFunc(dumped, func(a, b event.Event) int { return a.Time.Compare(b.Time) })
	for _, job := range slices.Sorted(maps.Keys(tallies)) {
		if tallies[job].Judge().ShowsHang() {
			dumped = append(dumped, event.Event{Type: event.TypeError, Time: last[job], Source: event.SourceLog, Job: job, Class: event.ClassNCCLTimeout})
		}
	}
	return dumped
}
