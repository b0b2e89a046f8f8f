package sdk_test

import (
	"context"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/sdk"
)

func ExampleStart() {
	train := func() (loss, norm float64) { return 2.3, 0.9 }
	save := func() {}

	run := sdk.Start(sdk.Options{PlannedSteps: 1000})
	run.Subscribe(sdk.Subscription{Email: "me@example.org"})
	run.SetLimits(sdk.Limits{Checkpoint: time.Hour})
	for step := int64(1); step <= 1000; step++ {
		loss, norm := train()
		run.Log(step, sdk.Loss(loss), sdk.GradNorm(norm))
		if step%100 == 0 {
			end := run.Phase(sdk.Checkpoint)
			save()
			end()
		}
	}
	if err := run.Finish(context.Background()); err != nil {
		fmt.Println(err)
	}
}

func ExampleJob_StreamIncidents() {
	for incident, err := range sdk.NewJob(sdk.Options{Job: "4242"}).StreamIncidents(context.Background()) {
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println(incident.State, incident.GetCause().GetKind(), incident.Title)
	}
}
