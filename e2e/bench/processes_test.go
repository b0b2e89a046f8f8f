//go:build bench && linux

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
)

// processes spreads the usual cluster's nodes over one, two and three servers on an external NATS cluster.
func processes(t *testing.T) {
	for count := 1; count <= 3; count++ {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			first := serve(t, "nats: {urls: ["+strings.Join(bustest.Start(t).URLs, ", ")+"]}")
			bustest.Await(t, "an engine", func() bool { return metric(t, first.URL, "jobwatch_events_total") > 0 })
			servers, meters := []*lab.Jobwatch{first.Jobwatch}, []meter{{os.Getpid(), first.samples}, first.meter()}
			for len(servers) < count {
				next := *first.Jobwatch
				next.URL, next.DataDir = "http://"+lab.FreeAddress(t), filepath.Join(t.TempDir(), "data")
				servers, meters = append(servers, &next), append(meters, meter{next.Serve(t).Pid, first.samples})
			}
			l := startLoad(t, usualNodes, 0, agents(t, usualNodes, servers...))
			faults := l.breakThings(t)
			costs := l.costs(t, meters...)
			for i, c := range costs[1:] {
				c.print(fmt.Sprintf("process %d of %d", i+1, count))
			}
			costs[0].print("3 NATS servers and the load")
			first.mustHaveFound(t, faults)
		})
	}
}
