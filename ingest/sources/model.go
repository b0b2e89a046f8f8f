package sources

import "github.com/jobwatch-hpc/jobwatch/ingest"

// ModelSettings configure the model layer.
type ModelSettings struct{}

func modelFormats(Settings) []ingest.Format { return nil }
