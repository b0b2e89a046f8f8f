//go:build bench && linux

package bench

import (
	"os"
	"runtime"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	scenes "github.com/jobwatch-hpc/jobwatch/internal/sim/load"
	"github.com/jobwatch-hpc/jobwatch/replay"
)

// trouble replays, inside this process, a cluster with very many jobs in trouble: at a size, and at ten times it.
func trouble(t *testing.T) {
	for _, c := range []struct {
		name  string
		scene func(jobs int) scenes.Scene
		jobs  int
		// hurt is how many of every four jobs the scene's cause must list.
		cause string
		hurt  int
	}{
		{"a stalled file system", func(jobs int) scenes.Scene { return scenes.Storm(jobs / 2) }, 2000, "metadata_stall", 4},
		{"short jobs on a failed fan", scenes.ShortJobs, 500, "node_hardware", 1},
		{"jobs that have waited a day", scenes.Pending, 5000, "queue_wait", 4},
		{"separate hangs", scenes.Hangs, 200, "training_stalled", 4},
	} {
		var costs []float64
		for _, jobs := range []int{c.jobs, 10 * c.jobs} {
			settings := engine.DefaultSettings()
			settings.Alerting.Site = route.Site{MailDomain: "example.org"}
			runtime.GC()
			player, cpu := replay.NewPlayer(engine.New(settings)), -cpuOf(t, os.Getpid())
			for events := range c.scene(jobs) {
				for _, e := range events {
					player.Play(e)
				}
			}
			incidents := player.Finish()
			costs = append(costs, (cpu + cpuOf(t, os.Getpid())).Seconds())
			listed, untold := 0, 0
			for _, inc := range incidents {
				if string(inc.Cause.Kind) != c.cause {
					continue
				}
				told := map[string]bool{}
				for _, r := range inc.Recipients {
					told[r.To] = true
				}
				for _, job := range inc.Jobs {
					if listed++; !told[job.User+"@example.org"] {
						untold++
					}
				}
			}
			if listed != jobs*c.hurt/4 || untold > 0 {
				t.Errorf("%s: %d of %d jobs are listed, and the owners of %d were not told", c.name, listed, jobs*c.hurt/4, untold)
			}
		}
		say("%s: %d jobs in %.2f CPU-s and %d in %.2f, which is %.1f times", c.name, c.jobs, costs[0], 10*c.jobs, costs[1], costs[1]/costs[0])
	}
}
