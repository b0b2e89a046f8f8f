package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// JobQuery asks for a page of a list of jobs.
type JobQuery struct {
	// Each word of Text is looked for, in any case, in a job's ids, name, user, account and nodes.
	Text string
	// Array keeps the tasks of one array, by its jobs.ArrayName.
	Array string
	// States keeps the jobs that are in one of them, if there are any.
	States      []event.State
	OnlyCurrent bool
	// Trouble has the severity of each run's worst open incident, by its key.
	Trouble       map[string]event.Severity
	Offset, Limit int
}

// JobList is a page of jobs, each as its newest attempt.
type JobList struct {
	Jobs []engine.Job
	// Total counts all pages. ByState counts the jobs that would match whatever their state.
	Total   int
	ByState map[event.State]int
	// Loading is set while some ended jobs have yet to be read. Before Since, unless it is zero, some are left out.
	Loading bool
	Since   time.Time
}

// found is a job that matches: a whole one, or else the key under which it is stored.
type found struct {
	whole           *engine.Job
	stored, knownAs string
}

// The weights of what moves a job down the list. Each outweighs all that follow it.
const (
	notNamed, notOwn, notCritical, notWarning, notCurrent, notStarted = 32, 16, 8, 4, 2, 1
	ranks                                                             = 64
)

// listing gathers the matches of a query, each rank's in the order offered.
type listing struct {
	JobQuery
	JobList
	viewer incident.Viewer
	words  []string
	byRank [ranks][]found
}

func (l *listing) offer(c *jobCard, whole *engine.Job) {
	if l.Array != "" && c.array != l.Array || !l.viewer.Sees(c.key, c.user, c.account) {
		return
	}
	text := c.text
	if whole != nil && len(l.words) > 0 {
		text = searchText(&whole.Run)
	}
	for _, word := range l.words {
		if !strings.Contains(text, word) {
			return
		}
	}
	l.ByState[c.state]++
	if len(l.States) > 0 && !slices.Contains(l.States, c.state) {
		return
	}
	l.Total++
	// An array's tasks are put in order once all are known.
	if rank := l.rank(c); l.Array != "" || len(l.byRank[rank]) < l.Offset+l.Limit {
		l.byRank[rank] = append(l.byRank[rank], found{whole, c.stored, c.knownAs})
	}
}

func (l *listing) rank(c *jobCard) (rank int) {
	unless := func(so bool, weight int) {
		if !so {
			rank += weight
		}
	}
	var trouble event.Severity
	if !c.state.Ended() {
		trouble = l.Trouble[c.key]
	}
	unless(l.Text != "" && (l.Text == c.id || l.Text == c.knownAs || l.Text == c.array), notNamed)
	unless(c.user == l.viewer.User, notOwn)
	unless(trouble == event.Critical, notCritical)
	unless(trouble == event.Warning, notWarning)
	unless(!c.state.Ended(), notCurrent)
	unless(c.state != event.StatePending, notStarted)
	return rank
}

// List gives a page of the jobs that a viewer may see. One that Text names exactly comes first, and then the viewer's own.
// Among those and among the rest, the order is: in trouble, running, waiting, ended; the newest first. An array's tasks go by number.
//
// lookUp gives the runs, newest first, of the ids that the query names. It is called only if the index may lack them.
func (x *JobIndex) List(ctx context.Context, v incident.Viewer, q JobQuery, lookUp func() []engine.Job) (JobList, error) {
	l := &listing{JobQuery: q, viewer: v, words: strings.Fields(strings.ToLower(q.Text))}
	l.ByState = map[event.State]int{}
	var named []engine.Job
	if !q.OnlyCurrent {
		if l.Loading, l.Since = x.gaps(v); l.Loading || !l.Since.IsZero() {
			named = lookUp()
		}
	}
	x.offer(l, x.current(), named)
	matches := slices.Concat(l.byRank[:]...)
	if q.Array != "" {
		slices.SortFunc(matches, func(a, b found) int {
			return cmp.Or(len(a.knownAs)-len(b.knownAs), strings.Compare(a.knownAs, b.knownAs), strings.Compare(b.stored, a.stored))
		})
	}
	var err error
	l.Jobs, err = x.read(ctx, matches[min(q.Offset, len(matches)):min(q.Offset+q.Limit, len(matches))])
	return l.JobList, err
}

// loadPatience lets a small bucket be read through just after a start.
const loadPatience = 50 * time.Millisecond

// gaps says what a viewer's list lacks. It tells nothing of other tenants' jobs.
func (x *JobIndex) gaps(v incident.Viewer) (loading bool, since time.Time) {
	select {
	case <-x.loaded:
	case <-time.After(loadPatience):
		loading = true
	}
	x.mu.RLock()
	defer x.mu.RUnlock()
	for o, ended := range x.dropped {
		if v.Sees("", o.user, o.account) {
			since = event.Later(since, ended)
		}
	}
	return loading, since
}

// offer offers each job's newest attempt.
func (x *JobIndex) offer(l *listing, current []*engine.Job, named []engine.Job) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	outdated := map[*jobCard]bool{}
	for _, job := range slices.Backward(current) {
		c := cardOf(&job.Run)
		l.offer(&c, job)
		// A run that has just ended may still be among the current ones.
		if runs := x.byID[c.id]; len(runs) > 0 && (runs[len(runs)-1].stored == c.key || c.continues(runs[len(runs)-1])) {
			outdated[runs[len(runs)-1]] = true
		}
	}
	if l.OnlyCurrent {
		return
	}
	for _, c := range slices.Backward(x.listed) {
		if !c.continued && !outdated[c] {
			l.offer(c, nil)
		}
	}
	for n := range named {
		c := cardOf(&named[n].Run)
		isIndexed := func(other *jobCard) bool { return other.key == c.key && other.ended == c.ended }
		standsForIt := func(later engine.Job) bool {
			return later.Key == c.key && later.Ended.Equal(named[n].Ended) || later.Continues(&named[n].Run)
		}
		if c.state.Ended() && !slices.ContainsFunc(x.byID[c.id], isIndexed) && !slices.ContainsFunc(named[:n], standsForIt) {
			l.offer(&c, &named[n])
		}
	}
}

// read leaves out a run that has expired or is damaged.
func (x *JobIndex) read(ctx context.Context, page []found) ([]engine.Job, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	runs := make([]engine.Job, len(page))
	var reading errgroup.Group
	reading.SetLimit(readers)
	for n, f := range page {
		if f.whole != nil {
			runs[n] = *f.whole
			continue
		}
		reading.Go(func() error {
			entry, err := x.bucket.Get(ctx, f.stored)
			if runs[n] = entry.Value; errors.Is(err, bus.ErrDamaged) {
				return nil
			}
			return ignoreNotFound(err)
		})
	}
	err := reading.Wait()
	return slices.DeleteFunc(runs, func(run engine.Job) bool { return run.Key == "" }), err
}
