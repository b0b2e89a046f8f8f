package settings

import (
	"github.com/jobwatch-hpc/jobwatch/ingest/directory"
	"github.com/jobwatch-hpc/jobwatch/ingest/slurm"
)

// People returns what looks up addresses and coordinators.
func (s Settings) People() directory.Directory {
	return directory.Directory{Settings: s.Directory, Coordinators: slurm.New(s.Sources.Scheduler.Slurm).Coordinators}
}
