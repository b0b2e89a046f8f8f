// Trainer is built inside the first release's source, so it has that release's SDK.
// It is the twin of the "nan" case of that release's plain.py.
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"time"

	"github.com/jobwatch-hpc/jobwatch/sdk"
)

func main() {
	run := sdk.Start(sdk.Options{OnError: func(err error) { log.Fatal(err) }})
	run.Subscribe(sdk.Subscription{Email: os.Args[2]})
	run.SetLimits(sdk.Limits{Checkpoint: time.Hour})
	for step := range int64(10) {
		run.Log(step, sdk.Loss(2))
	}
	for step := range int64(10) {
		run.Log(10+step, sdk.Loss(math.NaN()))
	}
	run.Phase(sdk.Eval)
	ctx := context.Background()
	for heard, err := range run.StreamIncidents(ctx) {
		check(err)
		listed, err := run.Incidents(ctx)
		check(err)
		if len(listed) == 1 && listed[0].Id == heard.Id {
			fmt.Println("heard of", heard.GetCause().GetKind(), "and listed True")
		}
		break
	}
	check(run.Finish(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
