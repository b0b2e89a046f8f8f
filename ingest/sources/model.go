package sources

import (
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
)

// ModelSettings configure the model layer.
type ModelSettings struct {
	// Logs configures the reading of jobs' logs and metrics files.
	Logs trainlog.Settings `yaml:"logs"`
}

func modelFormats(s Settings) []ingest.Format {
	return []ingest.Format{trainlog.Format(s.Model.Logs)}
}
