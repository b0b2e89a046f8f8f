package sources

import "github.com/jobwatch-hpc/jobwatch/ingest"

// NetworkSettings configure the network layer.
type NetworkSettings struct{}

func networkFormats(Settings) []ingest.Format { return nil }

func networkTrees() []ingest.Tree { return nil }

func networkSources(Settings, ingest.Host) []ingest.Source { return nil }
