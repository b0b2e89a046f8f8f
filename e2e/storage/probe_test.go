//go:build e2e

package storage

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/fsprobe"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestARealMountHangsAndReturns(t *testing.T) {
	sick, well := lab.MountFUSE(t), lab.MountFUSE(t)
	source := fsprobe.New(fsprobe.Settings{Paths: []string{sick.Dir, well.Dir}}, ingest.Host{Proc: "/proc"})
	poll := func(dir string, signal event.Signal) (float64, bool) {
		var got ingest.Collected
		if err := source.Poll(t.Context(), time.Now(), &got); err != nil {
			t.Fatal(err)
		}
		for _, e := range got.Events {
			if e.Device == dir {
				return e.Values.Get(signal)
			}
		}
		return 0, false
	}
	hasSpace := func(dir string) func() bool {
		return func() bool { free, _ := poll(dir, event.FSFree); return free == 250*4096 }
	}

	lab.Await(t, "probes to pass the kernel's cache", func() bool { return hasSpace(sick.Dir)() && sick.Lookups.Load() >= 3 })

	sick.Hang()
	before, wellBefore := sick.Lookups.Load(), well.Lookups.Load()
	lab.Await(t, "the probe to age", func() bool { age, _ := poll(sick.Dir, event.FSProbe); return age > 3 })
	if _, known := poll(sick.Dir, event.FSFree); known || sick.Lookups.Load() > before+1 {
		t.Errorf("the hung mount got %d probes; its space is known: %v", sick.Lookups.Load()-before, known)
	}
	lab.Await(t, "the other mount to be probed", func() bool { return hasSpace(well.Dir)() && well.Lookups.Load() > wellBefore+1 })

	sick.Resume()
	lab.Await(t, "probing to resume", func() bool {
		took, known := poll(sick.Dir, event.FSProbe)
		return known && took < 1 && sick.Lookups.Load() > before+1
	})
}
