package access

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
)

// Filter narrows a list of incidents. Its Job may be an alias.
type Filter = store.Filter

// Incidents lists the caller's view of each incident that they may see, in the order opened.
// It holds them all, so the filter must be one that keeps few.
func (s *Session) Incidents(ctx context.Context, filter Filter) (views []incident.Incident, err error) {
	err = s.eachIncident(ctx, filter, nil, func(view incident.Incident, _ store.Position) bool {
		views = append(views, view)
		return true
	})
	return views, err
}

func (s *Session) eachIncident(ctx context.Context, filter Filter, after *store.Position, visit func(incident.Incident, store.Position) bool) error {
	return s.search(ctx, &filter, func() error { return s.cluster.Incidents().Views(ctx, s.viewer(), filter, after, visit) })
}

// Summaries visits the summary of each view that Incidents would list. It suits a whole history.
func (s *Session) Summaries(ctx context.Context, filter Filter, visit func(store.Summary)) error {
	return s.search(ctx, &filter, func() error { return s.cluster.Incidents().Summaries(ctx, s.viewer(), filter, visit) })
}

// search checks the caller, narrows the filter to its job, and then reads the index.
func (s *Session) search(ctx context.Context, filter *Filter, read func() error) error {
	if err := s.needPerson(); err != nil {
		return err
	}
	err := s.narrowToJob(ctx, filter)
	if err == nil {
		err = read()
	}
	if err != nil && ctx.Err() == nil {
		return s.gate.Unavailable(err)
	}
	return err
}

// narrowToJob gives a filter its job's real id. An id means its newest job, so what hurt only earlier ones is left out.
func (s *Session) narrowToJob(ctx context.Context, filter *Filter) error {
	id := filter.Job
	if run, err := s.knownJob(ctx, id); err == nil {
		filter.Job = run.Job
		attempts, _ := s.attemptsAround(s.runs[id], 0)
		if others := s.runs[id][len(attempts):]; len(others) > 0 {
			return s.eachOfID(ctx, run.Job, func(view incident.Incident) {
				if hurtsAny(&view, others) && !hurtsAny(&view, attempts) {
					filter.Except = append(filter.Except, view.ID)
				}
			})
		}
	}
	return nil
}

// eachOfID visits the caller's view of the incidents of every job that has had a real id.
func (s *Session) eachOfID(ctx context.Context, id string, visit func(incident.Incident)) error {
	return s.cluster.Incidents().Views(ctx, s.viewer(), Filter{Job: id}, nil, func(view incident.Incident, _ store.Position) bool {
		visit(view)
		return true
	})
}

func hurtsAny(inc *incident.Incident, runs []engine.Job) bool {
	return slices.ContainsFunc(runs, func(run engine.Job) bool {
		_, hurt := run.HurtBy(inc)
		return hurt
	})
}

// Incident returns the caller's view of an incident, or of the one that it was merged into.
func (s *Session) Incident(id string) (incident.Incident, error) {
	if err := s.needPerson(); err != nil {
		return incident.Incident{}, err
	}
	whole, err := s.cluster.Incidents().Get(context.Background(), id) // The index bounds its one read.
	if err != nil {
		return incident.Incident{}, s.gate.Unavailable(err)
	}
	if whole != nil {
		if view, ok := whole.For(s.viewer()); ok {
			return view, nil
		}
	}
	return incident.Incident{}, Errorf(connect.CodeNotFound, "there is no incident %.80q among those that you may see", id)
}

// Recipients lists all who were told of an incident, or of the one that it was merged into. It checks no caller,
// because a link's caller is found among them.
func (g *Gate) Recipients(ctx context.Context, cluster, id string) ([]incident.Told, error) {
	found, ok := g.options.Cluster(cluster)
	if !ok {
		return nil, nil
	}
	whole, err := found.Incidents().Get(ctx, id)
	if whole == nil {
		return nil, err
	}
	return whole.Recipients, nil
}
