package incident

import (
	"slices"
	"sync"
)

// leastIndexed is the number of jobs from which looking one up beats going through them all.
const leastIndexed = 32

// index leads from a viewer to their part of a large incident. Its values are places in jobs and recipients.
type index struct {
	jobs       []Job
	recipients []Told

	build                          sync.Once
	byRun, byID, byUser, byAccount map[string][]int
	// toldOfRun has the recipients who see single runs, and toldOfMore those who see a user's or an account's.
	toldOfRun  map[string][]int
	toldOfMore []int
}

// Index prepares the incident, and its copies, for being cut to many viewers. Each cut then takes time by the size
// of the viewer's part. It holds until Jobs or Recipients are replaced. An incident read from JSON has one already.
func (i *Incident) Index() {
	if len(i.Jobs) >= leastIndexed {
		i.index = &index{jobs: i.Jobs, recipients: i.Recipients}
	}
}

// indexed returns the index, or nil if there is none that holds.
func (i *Incident) indexed() *index {
	x := i.index
	if x == nil || !sameSlice(x.jobs, i.Jobs) || !sameSlice(x.recipients, i.Recipients) {
		return nil
	}
	x.build.Do(func() {
		x.byRun, x.byID, x.byUser, x.byAccount, x.toldOfRun = map[string][]int{}, map[string][]int{}, map[string][]int{}, map[string][]int{}, map[string][]int{}
		file := func(under map[string][]int, key string, place int) { under[key] = append(under[key], place) }
		for n := range x.jobs {
			job := &x.jobs[n]
			file(x.byRun, job.Run, n)
			file(x.byID, job.Job, n)
			file(x.byUser, job.User, n)
			file(x.byAccount, job.Account, n)
		}
		delete(x.byAccount, "")
		for n := range x.recipients {
			v := &x.recipients[n].Viewer
			for _, run := range v.Runs {
				file(x.toldOfRun, run, n)
			}
			if v.User != "" || len(v.Accounts) > 0 {
				x.toldOfMore = append(x.toldOfMore, n)
			}
		}
	})
	return x
}

func sameSlice[T any](a, b []T) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

// jobsOf returns a copy of the jobs that a viewer who is no operator may see.
func (i *Incident) jobsOf(v Viewer) (theirs []Job) {
	x := i.indexed()
	if x == nil {
		for _, job := range i.Jobs {
			if v.seesJob(job) {
				theirs = append(theirs, job)
			}
		}
		return theirs
	}
	var places []int
	if v.User != "" {
		places = append(places, x.byUser[v.User]...)
	}
	for _, account := range v.Accounts {
		places = append(places, x.byAccount[account]...)
	}
	for _, run := range v.Runs {
		places = append(places, x.byRun[run]...)
	}
	return pick(i.Jobs, places)
}

// toldOf returns a copy of the recipients, other than operators, who see one of some jobs.
func (i *Incident) toldOf(jobs []Job) []Told {
	sees := func(told *Told) bool { return slices.ContainsFunc(jobs, told.Viewer.seesJob) }
	var places []int
	if x := i.indexed(); x != nil {
		for n := range jobs {
			places = append(places, x.toldOfRun[jobs[n].Run]...)
		}
		for _, n := range x.toldOfMore {
			if sees(&i.Recipients[n]) {
				places = append(places, n)
			}
		}
	} else {
		for n := range i.Recipients {
			if sees(&i.Recipients[n]) {
				places = append(places, n)
			}
		}
	}
	return pick(i.Recipients, slices.DeleteFunc(places, func(n int) bool { return i.Recipients[n].Viewer.Operator }))
}

// pick copies the items at some places, each once and in their own order. It sorts places.
func pick[T any](items []T, places []int) (picked []T) {
	slices.Sort(places)
	places = slices.Compact(places)
	picked = slices.Grow(picked, len(places))
	for _, n := range places {
		picked = append(picked, items[n])
	}
	return picked
}

// Job returns the job of the run with a key, if the incident lists it.
func (i *Incident) Job(run string) (Job, bool) {
	if theirs := i.jobsOf(Viewer{Runs: []string{run}}); len(theirs) > 0 {
		return theirs[0], true
	}
	return Job{}, false
}

// Hurts reports whether the incident lists a run of the job with an id.
func (i *Incident) Hurts(id string) bool {
	if x := i.indexed(); x != nil {
		return len(x.byID[id]) > 0
	}
	return slices.ContainsFunc(i.Jobs, func(job Job) bool { return job.Job == id })
}

// SpeaksFor reports whether a user who may see the incident belongs with one of its jobs.
func (i *Incident) SpeaksFor(user string, job Job) bool {
	sameTenant := func(other Job) bool {
		return other.User == job.User || other.Account != "" && other.Account == job.Account
	}
	stranger := func(other Job) bool { return !sameTenant(other) }
	x := i.indexed()
	if x == nil {
		return !slices.ContainsFunc(i.Jobs, stranger) ||
			slices.ContainsFunc(i.Jobs, func(other Job) bool { return other.User == user && sameTenant(other) })
	}
	return len(x.byUser[job.User]) == len(i.Jobs) || len(x.byAccount[job.Account]) == len(i.Jobs) ||
		slices.ContainsFunc(x.byUser[user], func(n int) bool { return sameTenant(i.Jobs[n]) }) || !slices.ContainsFunc(i.Jobs, stranger)
}
