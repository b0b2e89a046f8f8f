package sources

import (
	"context"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/pbs"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/ingest/slurm"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// SchedulerSettings configure the scheduler layer.
type SchedulerSettings struct {
	// Poller applies to whichever scheduler is found.
	Poller PollerSettings `yaml:"scheduler"`
	// Slurm is used where it is present.
	Slurm slurm.Settings `yaml:"slurm"`
	// PBS is used where Slurm is absent or disabled, or where only PBS is named.
	PBS pbs.Settings `yaml:"pbs"`
}

// PollerSettings configure the scheduler's poller.
type PollerSettings struct {
	// Disabled asks no scheduler anything.
	Disabled bool `yaml:"disabled"`
	// Interval is the least time between two polls, 10 s by default. A slow controller is asked less often.
	Interval time.Duration `yaml:"interval"`
}

func (s SchedulerSettings) queues() scheduler.Queues {
	if s.Poller.Disabled {
		return nil
	}
	if s.PBS.Qstat != "" && s.Slurm.Squeue == "" && s.Slurm.URL == "" {
		return scheduler.Queues{pbs.Queue{Settings: s.PBS}}
	}
	return scheduler.Queues{slurm.New(s.Slurm), pbs.Queue{Settings: s.PBS}}
}

// OfScheduler returns the one poller of the cluster's scheduler, or nil when that is turned off.
// After a restart, reported holds the last event of each run that the poller had left open.
func OfScheduler(s Settings, reported ...event.Event) ingest.Source {
	if s.Scheduler.Poller.Disabled {
		return nil
	}
	return scheduler.NewPoller(s.Scheduler.queues(), s.Scheduler.Poller.Interval, reported...)
}

// DesksOf returns the schedulers that may be asked about one job or node, in the order to try them.
func DesksOf(s Settings) (desks []scheduler.Desk) {
	for _, queue := range s.Scheduler.queues() {
		desks = append(desks, queue.(scheduler.Desk))
	}
	return desks
}

// AccountsOf returns the accounts that a user belongs to, or ingest.ErrAbsent without a scheduler.
func AccountsOf(ctx context.Context, s Settings, user string) ([]string, error) {
	return s.Scheduler.queues().Accounts(ctx, user)
}

// SchedulerPitfalls says what in the site's setup could hide jobs from the service.
func SchedulerPitfalls(ctx context.Context, s Settings) (found []string) {
	for _, queue := range s.Scheduler.queues() {
		found = append(found, queue.Pitfalls(ctx)...)
	}
	return found
}
