//go:build e2e

package service

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

func TestABusyClustersJobsAreAllListedAndFollowed(t *testing.T) {
	t.Parallel()
	cluster := lab.StartBusyCluster(t, 100, 1000)
	j := lab.Install(t, cluster.Settings(time.Second))
	j.Serve(t)
	lab.Await(t, "some turnover", func() bool {
		polls, _ := cluster.Polls()
		return polls >= 4
	})
	cluster.Check(t, j)
}
