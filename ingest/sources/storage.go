package sources

import "github.com/jobwatch-hpc/jobwatch/ingest"

// StorageSettings configure the storage layer.
type StorageSettings struct{}

func storageFormats(Settings) []ingest.Format { return nil }

func storageTrees() []ingest.Tree { return nil }

func storageSources(Settings, ingest.Host) []ingest.Source { return nil }
