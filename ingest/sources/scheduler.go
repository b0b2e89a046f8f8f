package sources

import "github.com/jobwatch-hpc/jobwatch/ingest"

// SchedulerSettings configure the scheduler layer.
type SchedulerSettings struct{}

func schedulerFormats(Settings) []ingest.Format { return nil }

// OfScheduler returns the one poller of the cluster's scheduler, or nil when that is turned off.
func OfScheduler(Settings) ingest.Source { return nil }
