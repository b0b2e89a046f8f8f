package api

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
	"github.com/jobwatch-hpc/jobwatch/services/recorder"
)

// recordTimeout bounds the making of one recording, with its wait for a turn.
const recordTimeout = 5 * time.Minute

// Recorder returns a cluster's recordings. Only a server has them.
func (a *API) Recorder(cluster string) *recorder.Recorder { return a.recorders[cluster] }

// Recording returns the caller's view of an incident's recording, with its names replaced if anonymous is set.
func (s *Session) Recording(ctx context.Context, id string, anonymous bool) ([]byte, error) {
	incident, err := s.Incident(id)
	if err != nil {
		return nil, err
	}
	return s.record(ctx, anonymous, func(ctx context.Context, r *recorder.Recorder) ([]byte, error) {
		return r.Incident(ctx, incident.ID, s.viewer())
	})
}

// recordRange returns what the buffer holds of a job or, for an operator, of the whole cluster.
func (s *Session) recordRange(ctx context.Context, job string, from, to time.Time, anonymous bool) ([]byte, error) {
	if err := s.needPerson(); err != nil {
		return nil, err
	}
	if job == "" && !s.caller.Operator() {
		return nil, denied("only an operator may replay the whole cluster: name a job or an incident")
	}
	if !to.IsZero() && !from.Before(to) {
		return nil, invalid("the range must begin before it ends")
	}
	if job != "" {
		run, err := s.knownJob(ctx, job)
		if err != nil {
			return nil, err
		}
		job = run.Job
	}
	return s.record(ctx, anonymous, func(ctx context.Context, r *recorder.Recorder) ([]byte, error) {
		return r.Range(ctx, job, from, to, s.viewer())
	})
}

func (s *Session) record(ctx context.Context, anonymous bool, read func(context.Context, *recorder.Recorder) ([]byte, error)) ([]byte, error) {
	r := s.api.Recorder(s.cluster.Name())
	if r == nil {
		return nil, failure(connect.CodeFailedPrecondition, "only jobwatch serve keeps recordings")
	}
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	file, err := read(ctx, r)
	if err == nil && anonymous {
		file, err = recording.Anonymise(file)
	}
	if errors.Is(err, bus.ErrNotFound) || errors.Is(err, recording.ErrNotTheirs) {
		return nil, failure(connect.CodeNotFound, "the recording holds nothing that you may see")
	}
	if err != nil {
		return nil, s.api.unavailable(err)
	}
	return file, nil
}

func (v siteService) Export(ctx context.Context, r *connect.Request[v1.ExportRequest]) (*connect.Response[v1.ExportResponse], error) {
	return answer(ctx, v.api, r.Msg.Cluster, func(s *Session, response *v1.ExportResponse) (err error) {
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
