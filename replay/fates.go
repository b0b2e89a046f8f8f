package replay

import (
	"maps"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// fates is what one saved file says of each of its jobs.
type fates map[string]*account.Record

func (f fates) add(e *event.Event) {
	if e.Job == "" || !e.Arrived.IsZero() || e.Type == event.TypeDevice {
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
