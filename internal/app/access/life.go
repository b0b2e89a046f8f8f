package access

import (
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
)

// Life is one job through all its attempts, with nothing of any other job that has had its id.
type Life struct {
	// Attempts are those that are still stored, oldest first. Chosen is the one that was asked for.
	Attempts []Attempt
	Chosen   *Attempt
	// Newest is set if the id alone leads to Chosen, and Current if it leads to any of Attempts.
	Newest, Current bool
	// Incidents are those that hurt any attempt, in the order opened.
	Incidents []incident.Incident
}

// Attempt is a run, and what became of it.
type Attempt struct {
	engine.Job
	Told account.Account
}

// Life tells of the job that has an id now or, given a run's key, of that run's. A key too is used again in time,
// so it means the newest run that had begun by a time, if there is one.
func (s *Session) Life(ctx context.Context, id, key string, by time.Time) (life Life, err error) {
	if err := s.needPerson(); err != nil {
		return life, err
	}
	deadline := s.patience()
	if key != "" {
		deadline = time.Time{} // Only a job that is new is worth waiting for.
	}
	if _, err := s.findJob(ctx, id, 0, deadline); err != nil && (key == "" || connect.CodeOf(err) != connect.CodeNotFound) {
		return life, err
	}
	runs := s.runs[id]
	at := slices.IndexFunc(runs, func(run engine.Job) bool { return key == "" || run.Key == key && run.Overlaps(time.Time{}, by) })
	if at < 0 || !s.sees(&runs[at].Run) {
		return life, Errorf(connect.CodeNotFound, "that run of job %.80q is not one of yours, or is no longer kept", id)
	}
	attempts, chosen := s.attemptsAround(runs, at)
	life.Newest, life.Current = at == 0, at == len(attempts)-1-chosen
	if err := s.eachOfID(ctx, runs[at].Job, func(view incident.Incident) {
		if hurtsAny(&view, attempts) {
			life.Incidents = append(life.Incidents, view)
		}
	}); err != nil {
		return life, s.gate.Unavailable(err)
	}
	var own incident.Viewer
	for _, run := range attempts {
		life.Attempts = append(life.Attempts, Attempt{run, run.Explain(life.Incidents, s.gate.options.Diagnoses())})
		own.Runs = append(own.Runs, run.Key)
	}
	for n := range life.Incidents {
		// Whoever sees other jobs too would otherwise read of their nodes on this one's page.
		if view, ok := life.Incidents[n].For(own); ok {
			life.Incidents[n].Title = view.Title
		}
	}
	life.Chosen = &life.Attempts[chosen]
	return life, nil
}

// attemptsAround picks, from runs that are newest first, those of the same job as one. It gives them oldest first, and that one's place.
func (s *Session) attemptsAround(runs []engine.Job, at int) (attempts []engine.Job, place int) {
	same := func(later, earlier int) bool {
		return s.sees(&runs[later].Run) && s.sees(&runs[earlier].Run) && runs[later].Continues(&runs[earlier].Run)
	}
	last, first := at, at
	for last > 0 && same(last-1, last) {
		last--
	}
	for first+1 < len(runs) && same(first, first+1) {
		first++
	}
	attempts = slices.Clone(runs[last : first+1])
	slices.Reverse(attempts)
	return attempts, first - at
}
