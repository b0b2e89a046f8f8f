package sdk

import (
	"context"
	"errors"
	"slices"

	"connectrpc.com/connect"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
)

// Choose gives the job options, in the background, for this attempt and those after it. Each is one key=value, as in
// a job's comment: "mute=gpu_idle", "on.training_stalled=requeue". If one is wrong, OnError hears why and none is taken.
func (r *Run) Choose(options ...string) {
	later(r, jobwatchv1connect.JobServiceClient.Choose, &v1.ChooseRequest{Cluster: r.cluster, Job: r.id, Attempt: r.who.Attempt, Options: slices.Clone(options)})
}

// sendEnvironment passes on the first rank's JOBWATCH_OPTIONS.
func (r *Run) sendEnvironment() {
	options := setting("JOBWATCH_OPTIONS")
	if options == "" || r.who.Rank != 0 {
		return
	}
	choose := func(client jobwatchv1connect.JobServiceClient, ctx context.Context, request *connect.Request[v1.ChooseRequest]) (*connect.Response[v1.ChooseResponse], error) {
		response, err := client.Choose(ctx, request)
		if err == nil {
			for _, refusal := range response.Msg.Refused {
				r.onError(errors.New(refusal))
			}
		}
		return response, err
	}
	later(r, choose, &v1.ChooseRequest{Cluster: r.cluster, Job: r.id, Attempt: r.who.Attempt, Environment: options})
}
