package wrap

import (
	"context"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// claimActions tells the site which actions are taken here, so that nothing is acted on twice. It tries until the
// site knows the job, and again when the command's SDK asks for more.
func (w *watcher) claimActions(ctx context.Context) {
	defer survive(w.options.Log, func() {})
	var told *v1.SetLimitsRequest
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		choices := w.choices()
		claim := &v1.SetLimitsRequest{Cluster: w.job.cluster, Job: w.job.id, Attempt: int32(w.job.attempt), OwnWarning: choices.Warn.Before > 0}
		for _, reaction := range choices.On {
			claim.OwnActions = append(claim.OwnActions, string(reaction.Kind))
		}
		if len(claim.OwnActions) == 0 && !claim.OwnWarning || proto.Equal(claim, told) {
			pause = time.Second
			continue
		}
		asking, cancel := context.WithTimeout(ctx, siteLag)
		_, err := w.options.Site.SetLimits(asking, connect.NewRequest(claim))
		cancel()
		if pause = min(max(2*pause, time.Second), time.Minute); err == nil {
			told = claim
		}
	}
}
