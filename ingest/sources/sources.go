// Package sources lists every format and live source, with their settings. Each layer has a file.
package sources

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/eventlines"
)

// Settings are the keys under "sources". The zero value finds each source by itself.
type Settings struct {
	Scheduler SchedulerSettings `yaml:",inline"`
	GPU       GPUSettings       `yaml:",inline"`
	Network   NetworkSettings   `yaml:",inline"`
	Storage   StorageSettings   `yaml:",inline"`
	Node      NodeSettings      `yaml:",inline"`
	Model     ModelSettings     `yaml:",inline"`
}

// Formats lists the file formats, in the order to try them. Training logs come last, being the loosest.
func Formats(s Settings) []ingest.Format {
	return slices.Concat([]ingest.Format{eventlines.List(), eventlines.Format()},
		schedulerFormats(s), gpuFormats(s), networkFormats(s), storageFormats(s), nodeFormats(s), modelFormats(s))
}

// allTrees lists the readers of /sys and /proc.
func allTrees() []ingest.Tree {
	return slices.Concat(networkTrees(), storageTrees(), nodeTrees())
}

// OfNode lists the sources that watch one host's devices.
func OfNode(s Settings, host ingest.Host) []ingest.Source {
	return slices.Concat(gpuSources(s, host), networkSources(s, host), storageSources(s, host), nodeSources(s, host))
}
