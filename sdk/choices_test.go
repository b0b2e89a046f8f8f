package sdk

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func TestTheEnvironmentAndThenTheProgramsChoicesAreSent(t *testing.T) {
	t.Setenv("JOBWATCH_OPTIONS", "loss=elbo")
	synctest.Test(t, func(t *testing.T) {
		run, s := start(t, none)
		run.Choose("mute=gpu_idle")
		time.Sleep(5 * time.Second)
		_ = run.Finish(t.Context())
		var got []string
		s.locked(func() {
			for _, request := range s.requests {
				r := request.(*v1.ChooseRequest)
				got = append(append(got, r.Environment), r.Options...)
			}
		})
		if !slices.Equal(got, []string{"loss=elbo", "", "mute=gpu_idle"}) {
			t.Errorf("got %q", got)
		}
	})
}
