package sources

import "github.com/jobwatch-hpc/jobwatch/ingest"

// GPUSettings configure the gpu layer.
type GPUSettings struct{}

func gpuFormats(Settings) []ingest.Format { return nil }

func gpuSources(Settings, ingest.Host) []ingest.Source { return nil }

// OfExporters lists the exporters on other hosts that a server scrapes. Their events name their own nodes.
func OfExporters(Settings) []ingest.Source { return nil }
