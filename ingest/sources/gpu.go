package sources

import (
	"fmt"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/ingest/kernellog"
	"github.com/jobwatch-hpc/jobwatch/ingest/metrics"
	"github.com/jobwatch-hpc/jobwatch/ingest/nvidia"
)

// GPUSettings configure the GPU layer. Each text is a place, or "off".
type GPUSettings struct {
	// DCGM is the address of this node's dcgm-exporter. The default is 127.0.0.1:9400.
	DCGM string `yaml:"dcgm"`
	// AMDExporter is the address of this node's AMD device-metrics-exporter. The default is 127.0.0.1:5000.
	AMDExporter string `yaml:"amd_exporter"`
	// NvidiaSMI is the program's path. It reads the GPUs where no exporter does, and lists their processes.
	NvidiaSMI string `yaml:"nvidia_smi"`
	// GPUProcesses is on (the default) or off. It learns who holds a GPU from the processes on it.
	GPUProcesses string `yaml:"gpu_processes"`
	// KernelLog is the log to follow for Xids and the kernel's other faults. The default is /dev/kmsg.
	KernelLog string `yaml:"kernel_log"`
	// Exporters are scraped by the server. Each is an address or a host list, such as n[01-64]:9400.
	Exporters []string `yaml:"exporters"`
}

// localExporter is an exporter that a node may run.
type localExporter struct{ key, setting, usual string }

func (s GPUSettings) localExporters() []localExporter {
	return []localExporter{{"dcgm", s.DCGM, "127.0.0.1:9400"}, {"amd_exporter", s.AMDExporter, "127.0.0.1:5000"}}
}

// Validate checks the addresses.
func (s GPUSettings) Validate() error {
	for _, e := range s.localExporters() {
		if address, on := locate(e.setting, e.usual); on {
			if _, err := metrics.ParseAddress(address); err != nil {
				return fmt.Errorf("%s: %w, or off", e.key, err)
			}
		}
	}
	if place, _ := locate(s.GPUProcesses, ""); place != "" {
		return fmt.Errorf("gpu_processes is %q, and must be on or off", place)
	}
	for i, list := range s.Exporters {
		if _, err := metrics.ParseAddresses(list); err != nil {
			return fmt.Errorf("exporters: entry %d: %w", i+1, err)
		}
	}
	return nil
}

func gpuSources(s Settings, host ingest.Host) []ingest.Source {
	inventory := gpus.NewInventory(host.Proc)
	candidates := s.GPU.exporterCandidates(host.Node)
	var found []ingest.Source
	if path, on := locate(s.GPU.NvidiaSMI, nvidia.Command); on {
		smi := nvidia.NewSMI(path, inventory)
		candidates = append(candidates, gpus.Candidate{Source: smi})
		if _, on := locate(s.GPU.GPUProcesses, ""); on {
			found = append(found, gpus.Holders(host.Proc, smi.Processes))
		}
	}
	if len(candidates) > 0 {
		found = slices.Insert(found, 0, ingest.Source(gpus.NewFallback(inventory, candidates...)))
	}
	if path, on := locate(s.GPU.KernelLog, kernellog.Device); on {
		found = append(found, kernellog.NewFollower(path, inventory, host))
	}
	return found
}

// exporterCandidates tries the usual ports only where the site has not said where its GPUs are read.
func (s GPUSettings) exporterCandidates(node string) []gpus.Candidate {
	guessing := !slices.ContainsFunc([]string{s.DCGM, s.AMDExporter, s.NvidiaSMI}, func(setting string) bool {
		place, _ := locate(setting, "")
		return place != ""
	})
	var candidates []gpus.Candidate
	for _, e := range s.localExporters() {
		address, on := locate(e.setting, e.usual)
		if u, err := metrics.ParseAddress(address); on && err == nil && (guessing || e.setting != "") {
			candidates = append(candidates, gpus.Candidate{Source: metrics.NewScraper(e.key, node, u), Guessed: e.setting == ""})
		}
	}
	return candidates
}

// OfExporters lists the exporters on other hosts that a server scrapes. Their events name their own nodes.
func OfExporters(s Settings) []ingest.Source {
	var found []ingest.Source
	for i, list := range s.GPU.Exporters {
		if urls, err := metrics.ParseAddresses(list); err == nil {
			found = append(found, metrics.NewScraper(fmt.Sprintf("exporters-%d", i+1), "", urls...))
		}
	}
	return found
}
