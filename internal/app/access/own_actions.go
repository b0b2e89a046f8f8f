package access

import (
	"context"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// leaveActions takes back what a job's owner has asked of the server, where `jobwatch run` has taken that on.
func (s *Session) leaveActions(ctx context.Context, r *v1.SetLimitsRequest) error {
	switch {
	case len(r.OwnActions) >= policy.MaxOptions:
		return Invalid("own_actions takes fewer than %d kinds", policy.MaxOptions)
	case r.MinSilence != nil || r.Startup != nil || r.Eval != nil || r.Checkpoint != nil || r.Slowdown != 0 || len(r.Ignore) > 0:
		return Invalid("send limits in a request without own_actions and own_warning")
	}
	id, err := s.changeableJob(ctx, r.Job)
	if err != nil {
		return err
	}
	job, err := s.findJob(ctx, id, int(r.Attempt), s.patience())
	if err != nil {
		return err
	}
	var written []string
	for _, kind := range each(r.OwnActions, kindOf) {
		// The server cannot act on a rule that only the caller knows.
		if s.checkKinds([]event.Kind{kind}, ownKinds(job)...) == nil {
			written = append(written, "on."+string(kind)+"="+string(event.ActNone))
		}
	}
	if r.OwnWarning {
		written = append(written, "warn=none")
	}
	command := s.command(id, event.Command{Action: event.ActionChoose, Options: policy.Parse(written, event.Option{From: event.FromRun})})
	command.Attempt = job.Attempt
	return s.change(ctx, func() bool { return true }, command)
}
