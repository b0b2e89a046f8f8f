package access

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const (
	// nodeGrace is how long after a job's end its nodes may still speak for it.
	nodeGrace = time.Hour
	// jobRecent is how long after its end a job can be changed. The engine remembers it for longer.
	jobRecent = 6 * time.Hour
)

// Recent reports whether a run has not ended, or not long ago.
func Recent(run *jobs.Run) bool { return run.Ended.IsZero() || time.Since(run.Ended) < jobRecent }

// sees is the one rule for which runs a caller may see.
func (s *Session) sees(run *jobs.Run) bool {
	c := s.caller
	if c.Node == "" {
		return c.Viewer().Sees(run.Key, run.User, run.Account)
	}
	if run.NodeFor(c.Node) == "" || run.State.Ended() && time.Since(run.Updated) > nodeGrace {
		return false
	}
	if c.UID != nil && run.UID != nil {
		return *c.UID == *run.UID
	}
	return c.IsNode() || c.User == run.User
}

// viewer is what the caller may see of incidents.
func (s *Session) viewer() incident.Viewer {
	if s.caller.Node == "" {
		return s.caller.Viewer()
	}
	var v incident.Viewer
	for _, job := range slices.Concat(append(slices.Collect(maps.Values(s.runs)), s.cluster.Jobs())...) {
		if s.sees(&job.Run) {
			v.Runs = append(v.Runs, job.Key)
		}
	}
	return v
}

// Jobs lists the runs that have not ended, and that the caller may see.
func (s *Session) Jobs() []engine.Job {
	all := s.cluster.Jobs()
	// There may be tens of thousands, each too large to copy again and again as a list grows.
	var places []int
	for n := range all {
		if s.sees(&all[n].Run) {
			places = append(places, n)
		}
	}
	seen := make([]engine.Job, len(places))
	for n, place := range places {
		seen[n] = all[place]
	}
	return seen
}

// Job returns the newest run of a job id or alias. Only the newest counts, because ids are reused.
func (s *Session) Job(ctx context.Context, id string) (engine.Job, error) {
	return s.findJob(ctx, id, 0, s.patience())
}

// findJob waits until the job's newest run has reached the attempt. Somebody else's job takes as long
// as an unknown one and gives the same error, so that callers cannot tell the two apart.
func (s *Session) findJob(ctx context.Context, id string, attempt int, deadline time.Time) (engine.Job, error) {
	if id == "" || jobs.IsEndedOn(id) {
		return engine.Job{}, Invalid("name a job")
	}
	own := func() bool {
		return len(s.runs[id]) > 0 && s.sees(&s.runs[id][0].Run) && attempt <= s.runs[id][0].Attempt
	}
	var err error
	if _, asked := s.runs[id]; !asked || !own() && time.Now().Before(deadline) {
		wait.Until(ctx, deadline, pollEvery, func() bool {
			err = s.lookUp(ctx, id)
			return err != nil || own()
		})
	}
	switch {
	case err != nil:
		return engine.Job{}, err
	case !own():
		return engine.Job{}, Errorf(connect.CodeNotFound, "job %.80q is not one of yours, or the scheduler has not reported it yet", id)
	}
	return s.runs[id][0], nil
}

// knownJob is Job without the wait.
func (s *Session) knownJob(ctx context.Context, id string) (engine.Job, error) {
	return s.findJob(ctx, id, 0, time.Time{})
}

func (s *Session) lookUp(ctx context.Context, id string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, StoreTimeout)
	defer cancel()
	if s.runs[id], err = s.cluster.Runs(ctx, id); err != nil {
		delete(s.runs, id)
		return s.gate.Unavailable(err)
	}
	return nil
}

// ownJob returns the real id of a job that the caller may change. An operator may name one that is not yet known.
func (s *Session) ownJob(ctx context.Context, id string) (string, error) {
	if err := s.needPerson(); err != nil {
		return "", err
	}
	if _, err := s.knownJob(ctx, id); connect.CodeOf(err) == connect.CodeNotFound && s.caller.Operator() {
		if err := (&event.Event{Type: event.TypeHeartbeat, Job: id}).Validate(); err != nil {
			return "", Invalid("%.80q is not a job's id", id)
		}
		return id, nil
	}
	job, err := s.Job(ctx, id)
	return job.Job, err
}

// target is a job, or all the tasks of an array, that the caller may change.
type target struct {
	// ID is the real one. Run is the job's newest, or the array's newest task, and is empty if the job is not yet known.
	ID  string
	Run engine.Job
	// Array is set for an array. LastTask is set for the one task of Slurm's whose real id is also its array's.
	Array, LastTask bool
}

// ownTarget is ownJob, where an array's id stands for all its tasks.
func (s *Session) ownTarget(ctx context.Context, id string) (t target, err error) {
	task, isArray := s.arrayOf(ctx, id)
	if !isArray {
		t.ID, err = s.ownJob(ctx, id)
		task, isArray = s.arrayOf(ctx, id) // It may have been reported during that wait.
	}
	if isArray {
		return target{ID: task.Array, Run: task, Array: true}, s.needPerson()
	}
	t.Run, _ = s.knownJob(ctx, id)
	if t.Run.Array != "" && t.Run.Array == t.ID {
		t.Array, t.LastTask = t.ID == id, t.ID != id
	}
	return t, err
}

// arrayOf returns the newest task of the array that an id stands for, if the caller may see it.
func (s *Session) arrayOf(ctx context.Context, id string) (engine.Job, bool) {
	tasks := jobs.TasksOf(id)
	if id == "" || jobs.IsEndedOn(id) || s.lookUp(ctx, tasks) != nil || len(s.runs[tasks]) == 0 || s.lookUp(ctx, id) != nil {
		return engine.Job{}, false
	}
	task, namesakes := s.runs[tasks][0], s.runs[id]
	taken := len(namesakes) > 0 && namesakes[0].State != "" && namesakes[0].Array != task.Array
	return task, !taken && s.sees(&task.Run)
}

// changeableJob is ownJob for a command that the engine keeps with a run.
func (s *Session) changeableJob(ctx context.Context, id string) (string, error) {
	own, err := s.ownJob(ctx, id)
	if job, unknown := s.knownJob(ctx, id); err == nil && unknown == nil {
		err = needRecent(&job.Run)
	}
	return own, err
}

// needRecent refuses a job that the engine may have forgotten: it would take the command for the first word of a new
// job, which would hide this one. To an SDK that is such a job's, the code means that it should try again.
func needRecent(run *jobs.Run) error {
	if Recent(run) {
		return nil
	}
	return Errorf(connect.CodeNotFound, "job %s ended %s ago, and the scheduler has reported no other with its id",
		run.KnownAs(), words.Duration(time.Since(run.Ended).Round(time.Minute)))
}

// Explain gives the account of a job's newest run.
func (s *Session) Explain(ctx context.Context, id string) (account.Account, error) {
	job, err := s.namedJob(ctx, id, "it was never reported, or ended too long ago. Its logs can still be explained")
	if err != nil {
		return account.Account{}, err
	}
	incidents, err := s.Incidents(ctx, Filter{Job: id})
	return job.Explain(incidents, s.gate.options.Diagnoses()), err
}

// namedJob is Job for a person who has typed the id. hint says why it may be unknown.
func (s *Session) namedJob(ctx context.Context, id, hint string) (engine.Job, error) {
	if err := s.needPerson(); err != nil {
		return engine.Job{}, err
	}
	job, err := s.Job(ctx, id)
	found := err == nil
	if found && job.Array != id || !found && connect.CodeOf(err) != connect.CodeNotFound {
		return job, err
	}
	// Slurm gives an array's id to its last task too, which is meant only if there is no other.
	if tasks := s.someTasks(ctx, id); len(tasks) > 1 || len(tasks) == 1 && !found {
		return job, Invalid("job %.80s is an array: name one of its tasks, such as %s", id, strings.Join(tasks, ", "))
	} else if found {
		return job, nil
	}
	return job, Errorf(connect.CodeNotFound, "the server has no job %.80q of yours: %s", id, hint)
}

// someTasks names a few of the tasks of an array that the caller may see.
func (s *Session) someTasks(ctx context.Context, array string) (ids []string) {
	const shown = 8
	key := jobs.TasksOf(array)
	if s.lookUp(ctx, key) != nil {
		return nil
	}
	for _, task := range s.runs[key] {
		if s.sees(&task.Run) {
			ids = append(ids, task.KnownAs())
		}
	}
	slices.SortFunc(ids, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	ids = slices.Compact(ids)
	return ids[:min(len(ids), shown)]
}

// SetLimits sets the thresholds of one attempt of a job.
func (s *Session) SetLimits(ctx context.Context, job string, attempt int, limits event.Limits) error {
	if min(limits.MinSilence, limits.Startup, limits.Eval, limits.Checkpoint) < 0 || attempt < 0 {
		return Invalid("times and attempts cannot be negative")
	}
	if possible := limits.Slowdown >= 0 && limits.Slowdown <= 1000; !possible {
		return Invalid("slowdown must be a share of the step time, such as 0.15")
	}
	if err := s.checkKinds(limits.Ignore); err != nil {
		return err
	}
	job, err := s.changeableJob(ctx, job)
	guest := false
	if err == nil && !s.caller.Operator() {
		// PBS does not tell a job its attempt, so the limits go to the newest one.
		var newest engine.Job
		newest, err = s.findJob(ctx, job, attempt, s.patience())
		attempt, guest, err = newest.Attempt, s.isGuest(&newest.Run), cmp.Or(err, s.mayInfluence(&newest.Run))
	}
	if err != nil {
		return err
	}
	command := s.command(job, event.Command{Action: event.ActionLimit, Limits: limits, Guest: guest})
	command.Attempt = attempt
	return s.publish(ctx, s.cluster.Store, []event.Event{command})
}

// Overview describes every node, source and queue, to an operator.
func (s *Session) Overview(ctx context.Context) (engine.Overview, error) {
	if !s.caller.Operator() {
		return engine.Overview{}, Denied("only an operator may see the whole cluster")
	}
	return s.overview(ctx)
}

func (s *Session) overview(ctx context.Context) (engine.Overview, error) {
	ctx, cancel := context.WithTimeout(ctx, StoreTimeout)
	defer cancel()
	overview, err := s.cluster.Overview(ctx)
	if err != nil {
		return overview, s.gate.Unavailable(err)
	}
	return overview, nil
}

// checkKindsOf also takes the names of the jobs' own rules, where the caller may see those jobs.
func (s *Session) checkKindsOf(ctx context.Context, kinds []event.Kind, ids ...string) error {
	if s.checkKinds(kinds) == nil {
		return nil
	}
	var own []event.Kind
	for _, id := range ids {
		job, err := s.Job(ctx, id)
		if connect.CodeOf(err) == connect.CodeUnavailable {
			return err
		}
		own = append(own, ownKinds(job)...)
	}
	return s.checkKinds(kinds, own...)
}

func ownKinds(job engine.Job) (names []event.Kind) {
	if job.Policy != nil {
		for _, rule := range job.Policy.Choices.Rules {
			names = append(names, rule.Name)
		}
	}
	return names
}

func (s *Session) checkKinds(kinds []event.Kind, own ...event.Kind) error {
	known := slices.Concat(s.gate.options.Routing().Site.Kinds, own)
	if len(kinds) > len(known) {
		return Invalid("there are only %d kinds", len(known))
	}
	for _, name := range kinds {
		if err := known.Check(name); err != nil {
			return Invalid("%v", err)
		}
	}
	return nil
}
