package sources

import "github.com/jobwatch-hpc/jobwatch/ingest"

// NodeSettings configure the node layer.
type NodeSettings struct{}

func nodeFormats(Settings) []ingest.Format { return nil }

func nodeTrees() []ingest.Tree { return nil }

func nodeSources(Settings, ingest.Host) []ingest.Source { return nil }
