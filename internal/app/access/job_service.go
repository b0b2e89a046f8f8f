package access

import (
	"context"
	"crypto/sha256"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	watchEvery     = time.Second
	keepAliveEvery = 15 * time.Second
	// watchLength ends a stream, so that a revoked token cannot listen for ever. Clients reconnect.
	watchLength = 15 * time.Minute
)

type jobService struct{ gate *Gate }

func (j jobService) Report(ctx context.Context, r *connect.Request[v1.ReportRequest]) (*connect.Response[v1.ReportResponse], error) {
	return answer(ctx, j.gate, r.Msg.Cluster, func(s *Session, _ *v1.ReportResponse) error { return s.Report(ctx, r.Msg) })
}

func (j jobService) Subscribe(ctx context.Context, r *connect.Request[v1.SubscribeRequest]) (*connect.Response[v1.SubscribeResponse], error) {
	return answer(ctx, j.gate, r.Msg.Cluster, func(s *Session, _ *v1.SubscribeResponse) error {
		return s.Subscribe(ctx, r.Msg.Job, each(r.Msg.Recipients, recipientOf), event.Severity(r.Msg.Severity), each(r.Msg.Kinds, kindOf), r.Msg.Finished)
	})
}

func (j jobService) Unsubscribe(ctx context.Context, r *connect.Request[v1.UnsubscribeRequest]) (*connect.Response[v1.UnsubscribeResponse], error) {
	return answer(ctx, j.gate, r.Msg.Cluster, func(s *Session, _ *v1.UnsubscribeResponse) error {
		to := each(r.Msg.Recipients, recipientOf)
		if r.Msg.Finished {
			to = append(to, owner)
		}
		return s.Unsubscribe(ctx, r.Msg.Job, to)
	})
}

func (j jobService) SetLimits(ctx context.Context, r *connect.Request[v1.SetLimitsRequest]) (*connect.Response[v1.SetLimitsResponse], error) {
	return answer(ctx, j.gate, r.Msg.Cluster, func(s *Session, _ *v1.SetLimitsResponse) error {
		if len(r.Msg.OwnActions) > 0 || r.Msg.OwnWarning {
			return s.leaveActions(ctx, r.Msg)
		}
		return s.SetLimits(ctx, r.Msg.Job, int(r.Msg.Attempt), event.Limits{
			MinSilence: r.Msg.MinSilence.AsDuration(), Startup: r.Msg.Startup.AsDuration(), Eval: r.Msg.Eval.AsDuration(),
			Checkpoint: r.Msg.Checkpoint.AsDuration(), Slowdown: r.Msg.Slowdown, Ignore: each(r.Msg.Ignore, kindOf),
		})
	})
}

func (j jobService) ListIncidents(ctx context.Context, r *connect.Request[v1.ListIncidentsRequest]) (*connect.Response[v1.ListIncidentsResponse], error) {
	return answer(ctx, j.gate, r.Msg.Cluster, func(s *Session, response *v1.ListIncidentsResponse) error {
		return s.listIncidents(ctx, r.Msg, response)
	})
}

func (j jobService) WatchIncidents(ctx context.Context, r *connect.Request[v1.WatchIncidentsRequest], stream *connect.ServerStream[v1.WatchIncidentsResponse]) error {
	s, err := j.gate.As(CallerOf(ctx), r.Msg.Cluster)
	if err != nil {
		return err
	}
	job, err := s.ownJob(ctx, r.Msg.Job)
	if err != nil {
		return err
	}
	ctx.Value(entryKey{}).(*Entry).decoding() // The stream outlasts its request.
	w := &watch{filter: Filter{Job: job}, sent: map[string][sha256.Size]byte{}}
	var lastSent time.Time
	for end := time.Now().Add(watchLength); time.Now().Before(end); {
		changed, err := s.changedIncidents(ctx, w)
		if err != nil {
			return err
		}
		if len(changed) == 0 && time.Since(lastSent) >= keepAliveEvery {
			changed = []*v1.Incident{nil}
		}
		for _, incident := range changed {
			if err := stream.Send(&v1.WatchIncidentsResponse{Incident: incident}); err != nil {
				return err
			}
			lastSent = time.Now()
		}
		if !wait.Sleep(ctx, watchEvery) {
			return ctx.Err()
		}
	}
	return Errorf(connect.CodeUnavailable, "the stream has reached its length: open another")
}

// watch is how far one stream has got.
type watch struct {
	filter Filter
	mark   uint64
	// sent has the hash of each incident's line, which in a storm is megabytes long.
	sent map[string][sha256.Size]byte
}

// changedIncidents returns the job's incidents that have changed since they were last sent, and records them as sent.
func (s *Session) changedIncidents(ctx context.Context, w *watch) ([]*v1.Incident, error) {
	var news bool
	if news, w.mark = s.cluster.Incidents().Changed(s.viewer(), w.filter, w.mark); !news {
		return nil, nil
	}
	release, err := s.gate.Turn(ctx, s.caller, budget.Watches)
	if err != nil {
		return nil, err
	}
	defer release()
	views, err := s.Incidents(ctx, w.filter)
	var changed []*v1.Incident
	for _, view := range views {
		// A job may save a checkpoint at each change, so it is not told that time has passed.
		if hash := sha256.Sum256([]byte(lineOf(view.Ageless()))); w.sent[view.ID] != hash {
			w.sent[view.ID] = hash
			changed = append(changed, incidentMessage(view))
		}
	}
	return changed, err
}
