//go:build e2e

package alerts

import (
	"math"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/sdk"
)

func TestAUsersRulesReadTheSDKAndTheLog(t *testing.T) {
	j := lab.Install(t, "")
	j.Serve(t)
	printed := "step 1 loss 2.5\nstep 2 loss 2.4\nval loss: nan\n"
	spec := &event.JobSpec{
		State: event.StateRunning, User: "nobody", Started: time.Now(), Nodes: map[string][]string{"n01": {}},
		Stdout: j.Write(t, "job.out", ""), Comment: "jobwatch:rule.val_nan=isnan(val_loss)",
	}
	if err := os.Chown(spec.Stdout, 65534, 65534); err != nil {
		t.Fatal(err)
	}
	j.Run(t, "send", j.Save(t, "job.jsonl", []event.Event{{Type: event.TypeJob, Time: time.Now(), Job: "1", Spec: spec}}))
	if err := os.WriteFile(spec.Stdout, []byte(printed), 0o644); err != nil {
		t.Fatal(err)
	}

	var refusal atomic.Value
	run := sdk.Start(sdk.Options{
		Job: "1", Server: j.URL, Token: strings.TrimSpace(j.Run(t, "token", "create", "--user", "nobody")),
		OnError: func(err error) { refusal.Store(err.Error()) },
	})
	defer func() { _ = run.Finish(t.Context()) }() // It counts the refused rule as lost.
	run.Rule(sdk.Rule{Name: "collapse", When: "reward < 0 and isinf(kl)", Summary: "The reward is {reward}"})
	run.Rule(sdk.Rule{Name: "endless", When: "all(1..1000000, # > reward)"})
	step := int64(0)
	lab.Await(t, "both rules to be met, and the third refused", func() bool {
		step++
		run.Log(step, sdk.Metric("reward", -1))
		run.Metrics(sdk.Metric("KL", math.Inf(1)))
		var kinds []event.Kind
		for _, found := range j.Incidents(t) {
			kinds = append(kinds, found.Cause.Kind)
		}
		slices.Sort(kinds)
		why, _ := refusal.Load().(string)
		return slices.Equal(kinds, []event.Kind{"collapse", "val_nan"}) && strings.Contains(why, "unknown function")
	})
}
