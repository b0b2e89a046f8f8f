package sources

import (
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/collectives"
	"github.com/jobwatch-hpc/jobwatch/ingest/scalars"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
)

// ModelSettings configure the model layer.
type ModelSettings struct {
	// Logs configures the reading of jobs' logs and metrics files.
	Logs trainlog.Settings `yaml:"logs"`
}

func modelFormats(s Settings) []ingest.Format {
	logs := s.Model.Logs
	return []ingest.Format{
		scalars.TensorBoard(logs), scalars.JSON(logs), collectives.Profiler(), collectives.NCCLTests(logs), scalars.CSV(logs), trainlog.Format(logs),
	}
}
