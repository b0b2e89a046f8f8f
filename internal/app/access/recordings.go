package access

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

// recordTimeout bounds the making of one recording, with its wait for a turn.
const recordTimeout = 5 * time.Minute

// Recorder returns one cluster's recordings, with only what the viewer may see.
type Recorder interface {
	Incident(ctx context.Context, id string, viewer incident.Viewer) ([]byte, error)
	Events(ctx context.Context, id string, viewer incident.Viewer, each func([]event.Event) error) error
	Range(ctx context.Context, job string, from, to time.Time, viewer incident.Viewer) ([]byte, error)
}

// Recorder returns a cluster's recordings. Only a server has them.
func (g *Gate) Recorder(cluster string) Recorder { return g.options.Recorders[cluster] }

// Recording returns the caller's view of an incident's recording, with its names replaced if anonymous is set.
func (s *Session) Recording(ctx context.Context, id string, anonymous bool) ([]byte, error) {
	view, err := s.Incident(id)
	if err != nil {
		return nil, err
	}
	return s.record(ctx, anonymous, func(ctx context.Context, r Recorder) ([]byte, error) {
		return r.Incident(ctx, view.ID, s.viewer())
	})
}

// recordRange returns what the buffer holds of a job or, for an operator, of the whole cluster.
func (s *Session) recordRange(ctx context.Context, job string, from, to time.Time, anonymous bool) ([]byte, error) {
	if err := s.needPerson(); err != nil {
		return nil, err
	}
	if job == "" && !s.caller.Operator() {
		return nil, Denied("only an operator may replay the whole cluster: name a job or an incident")
	}
	if !to.IsZero() && !from.Before(to) {
		return nil, Invalid("the range must begin before it ends")
	}
	if job != "" {
		run, err := s.knownJob(ctx, job)
		if err != nil {
			return nil, err
		}
		job = run.Job
	}
	return s.record(ctx, anonymous, func(ctx context.Context, r Recorder) ([]byte, error) {
		return r.Range(ctx, job, from, to, s.viewer())
	})
}

func (s *Session) record(ctx context.Context, anonymous bool, read func(context.Context, Recorder) ([]byte, error)) ([]byte, error) {
	r := s.gate.Recorder(s.cluster.Name())
	if r == nil {
		return nil, Errorf(connect.CodeFailedPrecondition, "only jobwatch serve keeps recordings")
	}
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	release, err := s.gate.Turn(ctx, s.caller, budget.Exports)
	if err != nil {
		return nil, err
	}
	defer release()
	file, err := read(ctx, r)
	if err == nil && anonymous {
		file, err = recording.Anonymise(file)
	}
	if errors.Is(err, bus.ErrNotFound) || errors.Is(err, recording.ErrNotTheirs) {
		return nil, Errorf(connect.CodeNotFound, "the recording holds nothing that you may see")
	}
	if err != nil {
		return nil, s.gate.Unavailable(err)
	}
	return file, nil
}

func (v siteService) Export(ctx context.Context, r *connect.Request[v1.ExportRequest]) (*connect.Response[v1.ExportResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.ExportResponse) (err error) {
		if r.Msg.Incident != "" {
			response.Recording, err = s.Recording(ctx, r.Msg.Incident, r.Msg.Anonymous)
			return err
		}
		var from, to time.Time
		if r.Msg.From != nil {
			from = r.Msg.From.AsTime()
		}
		if r.Msg.To != nil {
			to = r.Msg.To.AsTime()
		}
		response.Recording, err = s.recordRange(ctx, r.Msg.Job, from, to, r.Msg.Anonymous)
		return err
	})
}
