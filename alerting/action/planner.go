package action

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const (
	// settle is how long an act on a job waits for the finding's cause, and for word that would withdraw it.
	settle = 5 * time.Second
	// catchUp is how long after an outage the sources get to send what they have kept.
	catchUp = 15 * time.Second
	// stale is the age at which a finding is part of a backlog, and may be long over.
	stale = 3 * time.Minute
	// again is how soon after an act another finding of the same kind is the same occasion.
	again = time.Minute
	// answerWait is how long an act may go without word of how it turned out.
	answerWait = 5 * time.Minute
	// maxIncidents bounds those that list one act.
	maxIncidents = 16
)

// Cluster is what the engine knows around the incidents.
type Cluster interface {
	Timeline() *jobs.Timeline
	Choices(run *jobs.Run) event.Choices
	Reached(run *jobs.Run) Reached
	// Incident returns the one that an id now leads to, or nil.
	Incident(id string) *incident.Incident
	// Forbids says why nothing may be done to a run, or with none to a node: shadow mode or a silence. Otherwise it is empty.
	Forbids(inc *incident.Incident, kinds []event.Kind, run *jobs.Run, node string) string
	// NoteAction takes each change of an act. A record with no Act takes it back.
	NoteAction(incidents []string, record event.ActRecord)
}

// Planner decides which acts are due, and remembers each so that none is repeated. It is plain data, and its zero value is ready.
type Planner struct {
	// Acts are in the order first called for.
	Acts []*act `cbor:"acts,omitzero"`
	// Tries are by job id.
	Tries map[string]Tries `cbor:"tries,omitzero"`

	// byTarget goes by a run's key, and has the drains under the empty one. byNode has them by short names.
	byTarget, byNode map[string][]*act
	// open are the acts without an outcome.
	open []*act
}

// act answers the findings of one kind on a run, or of any on a node, that were detected from Found to Through.
type act struct {
	event.ActRecord
	Through time.Time `cbor:"through,omitzero"`
	// Incidents are those that list it.
	Incidents []string `cbor:"incidents,omitzero"`
	// Seen is when it was first called for, and Due when it is decided. Due is zero once it has been.
	Seen time.Time `cbor:"seen,omitzero"`
	Due  time.Time `cbor:"due,omitzero"`
	// Late is how old the finding was when it was seen.
	Late time.Duration `cbor:"late,omitzero"`
	// Saving becomes GPUHoursSaved if the act is done.
	Saving float64 `cbor:"saving,omitzero"`
	// Answered is set by the first word of how it turned out, and Done if that was that it was done. A replay shows neither.
	Answered bool `cbor:"answered,omitzero"`
	Done     bool `cbor:"done,omitzero"`
}

func (a *act) decided() bool { return a.Due.IsZero() }

func (a *act) covers(f *event.Finding) bool {
	return !f.Detected.Before(a.Found) && !f.Detected.After(a.Through)
}

// Round is the planner at one moment.
type Round struct {
	*Planner
	Cluster
	event.Tick
	Settings *Settings
	// Name is the cluster's.
	Name string
	// Replay is set where nothing can be done, so that every act is a dry run.
	Replay bool
}

func (p *Planner) of(target string) []*act {
	if p.byTarget == nil {
		p.byTarget, p.byNode, p.open = map[string][]*act{}, map[string][]*act{}, nil
		for _, a := range p.Acts {
			p.index(a)
		}
	}
	return p.byTarget[target]
}

func (p *Planner) index(a *act) {
	p.byTarget[a.Run] = append(p.byTarget[a.Run], a)
	if node := hostlist.Short(a.Node); node != "" {
		p.byNode[node] = append(p.byNode[node], a)
	}
	if a.Status == "" {
		p.open = append(p.open, a)
	}
}

func (p *Planner) add(a *act) {
	p.of("")
	p.Acts = append(p.Acts, a)
	p.index(a)
}

func (p *Planner) drop(gone func(*act) bool) {
	p.Acts, p.byTarget = slices.DeleteFunc(p.Acts, gone), nil
}

// Consider takes incidents that may have changed, and notes the acts that they call for.
func (r *Round) Consider(incidents []incident.Incident) {
	for n := range incidents {
		inc := &incidents[n]
		for _, job := range inc.Jobs {
			r.considerJob(inc, job)
		}
		if len(r.Settings.Drain.Kinds) > 0 && inc.State == incident.StateOpen {
			r.considerNodes(inc)
		}
	}
}

// call gives a finding to the act among earlier that answers it, or else to a new one. since is when the act became due.
func (r *Round) call(inc *incident.Incident, f *event.Finding, earlier []*act, fresh event.ActRecord, since time.Time, wait time.Duration) {
	at := slices.IndexFunc(earlier, func(a *act) bool { return a.covers(f) })
	if last := len(earlier) - 1; at < 0 && last >= 0 {
		if a := earlier[last]; !a.decided() || a.Counts() && r.Now.Sub(a.At) < again {
			at, a.Through = last, event.Later(a.Through, f.Detected)
			if f.Detected.Before(a.Found) {
				a.Found = f.Detected
			}
			a.Late = min(a.Late, r.age(since))
		}
	}
	if at >= 0 {
		r.list(earlier[at], inc.ID)
		return
	}
	fresh.Kind, fresh.Found, fresh.At = f.Kind, f.Detected, r.Now
	fresh.ID = incident.Hash(r.Name, fresh.Run, fresh.Node, f.Kind, f.Detected.UnixMilli())
	a := &act{ActRecord: fresh, Through: f.Detected, Seen: r.Now, Due: r.Now.Add(wait), Late: r.age(since)}
	r.add(a)
	r.list(a, inc.ID)
}

func (r *Round) age(since time.Time) time.Duration {
	if since.IsZero() {
		return 0
	}
	return max(0, r.Now.Sub(since))
}

func (r *Round) list(a *act, id string) {
	if !slices.Contains(a.Incidents, id) && len(a.Incidents) < maxIncidents {
		a.Incidents = append(a.Incidents, id)
		r.NoteAction([]string{id}, a.ActRecord)
	}
}

// Decide returns the requests that are due. With flush, nothing waits any longer.
func (r *Round) Decide(flush bool) (requests []Request) {
	if r.of(""); len(r.open) == 0 {
		return nil
	}
	r.prolongGather()
	needless := map[*act]bool{}
	for _, a := range r.open {
		switch {
		case a.Status != "":
			continue
		case a.decided():
			if event.Later(a.At, r.Since).Add(answerWait).After(r.Now) {
				continue
			}
			a.Status, a.Why = event.ActFailed, "no word came of how it turned out, so it may have been done"
		case !flush && (r.Now.Before(a.Due) || !r.Replay && !r.Settings.Local && r.Now.Before(r.Since.Add(catchUp))):
			continue
		default:
			request, needed := r.decide(a)
			if !needed {
				needless[a], a.Status = true, event.ActHeld
				r.NoteAction(a.Incidents, event.ActRecord{ID: a.ID, Run: a.Run})
				continue
			}
			if a.Status == "" {
				requests = append(requests, request)
			}
		}
		r.NoteAction(a.Incidents, a.ActRecord)
	}
	r.open = slices.DeleteFunc(r.open, func(a *act) bool { return a.Status != "" })
	if len(needless) > 0 {
		r.drop(func(a *act) bool { return needless[a] })
	}
	return requests
}

// decide looks again at what called for an act. It is false if nothing does any longer.
func (r *Round) decide(a *act) (Request, bool) {
	// A replay's ticks are only as dense as its events.
	if a.At = r.Now; r.Replay && a.Due.Before(r.Now) {
		a.At = a.Due
	}
	a.Due = time.Time{}
	request, needed := Request{ID: a.ID, Decided: a.At}, false
	switch {
	case a.Act == event.ActDrain:
		needed = r.decideDrain(a, &request)
	case a.Kind == "":
		needed = r.decideWarning(a, &request)
	default:
		needed = r.decideReaction(a, &request)
	}
	request.Kind, request.Act = a.Kind, a.Act
	if a.Why != "" {
		a.Status = event.ActHeld
	} else if r.Replay || a.Act == event.ActDrain && r.Settings.Drain.DryRun {
		a.Status = event.ActDryRun
	}
	return request, needed
}

// backlog says why an act comes too late, if it does. waited is how long it was meant to wait.
func (a *act) backlog(waited time.Duration) string {
	age := a.Late + a.At.Sub(a.Seen)
	return words.If(age > stale+waited, "the fault was found %s earlier, and jobwatch does not act on a backlog", words.Duration(age.Round(time.Second)))
}

// Answer takes word of how an act turned out. Only the first counts.
func (r *Round) Answer(c *event.Command) {
	r.of("")
	named := func(a *act) bool { return a.ID == c.ID }
	acts := r.open
	if !slices.ContainsFunc(acts, named) {
		acts = r.Acts
	}
	at := slices.IndexFunc(acts, named)
	if at < 0 || !slices.Contains([]event.ActStatus{event.ActDone, event.ActFailed, event.ActHeld, event.ActDryRun}, c.Status) {
		return
	}
	a := acts[at]
	if a.Answered || !a.decided() || a.Status == event.ActHeld {
		return
	}
	a.Answered, a.Done = true, c.Status == event.ActDone
	if r.Replay || a.Status == event.ActDryRun {
		return
	}
	a.Status, a.Why = c.Status, incident.Plain(c.Note, incident.MaxSummaryBytes)
	if a.Done {
		a.GPUHoursSaved = a.Saving
	} else if run := r.Timeline().Run(a.Run); run != nil && r.Tries[run.Job].Last == a.ID {
		r.Tries[run.Job] = r.Tries[run.Job].undone()
	}
	r.NoteAction(a.Incidents, a.ActRecord)
}

// Killed reports whether jobwatch had begun to end a run when something was found in it, which is then no news.
func (p *Planner) Killed(run string, detected time.Time) bool {
	return run != "" && slices.ContainsFunc(p.of(run), func(a *act) bool {
		return a.Act.Ends() && (a.Done || a.decided() && a.Status == "") &&
			detected.After(a.Through) && !detected.Before(a.At.Add(-time.Second)) && detected.Before(a.At.Add(answerWait))
	})
}

// Records lists the outcomes of the acts on a run.
func (p *Planner) Records(run string) (records []event.ActRecord) {
	for _, a := range p.of(run) {
		if a.Status != "" {
			records = append(records, a.ActRecord)
		}
	}
	return records
}

// Recall tells a rebuilt planner of the acts on a stored incident, so that it neither repeats them nor loses count.
func (p *Planner) Recall(inc *incident.Incident) {
	for _, record := range inc.Actions {
		if slices.ContainsFunc(p.of(record.Run), func(a *act) bool { return a.ID == record.ID }) {
			continue
		}
		p.add(&act{ActRecord: record, Through: event.Later(record.Found, record.At), Seen: record.At, Answered: true, Done: record.Status == event.ActDone})
		if job, listed := inc.Job(record.Run); listed && record.Counts() && record.Restart > p.Tries[job.Job].Count {
			p.SetTries(job.Job, Tries{Count: record.Restart, Furthest: Reached{Step: job.LastStep, Checkpoint: record.Checkpoint}})
		}
	}
}

// Prune drops the acts that nothing can call for again, and that no limit counts.
func (r *Round) Prune() {
	r.drop(func(a *act) bool {
		listed := slices.ContainsFunc(a.Incidents, func(id string) bool { return r.Incident(id) != nil })
		switch {
		case a.Status == "" || listed || r.Now.Sub(a.At) < time.Hour:
			return false
		case a.Act == event.ActDrain:
			return !r.keepsOut(a, r.Now)
		}
		// A run's account says what ended it, and that it was warned.
		return r.Timeline().Run(a.Run) == nil || a.Kind != "" && !a.Act.Ends()
	})
}

// findings returns those that an act answers, of the ones that pick gives, with the first incident that has any.
func (r *Round) findings(a *act, pick func(*incident.Incident) []*event.Finding) (first *incident.Incident, found []*event.Finding) {
	for _, id := range a.Incidents {
		inc := r.Incident(id)
		if inc == nil {
			continue
		}
		for _, f := range pick(inc) {
			if a.covers(f) {
				first, found = cmp.Or(first, inc), append(found, f)
			}
		}
	}
	return first, found
}
