package sources

import (
	"cmp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/bmc"
	"github.com/jobwatch-hpc/jobwatch/ingest/edac"
	"github.com/jobwatch-hpc/jobwatch/ingest/hooks"
	"github.com/jobwatch-hpc/jobwatch/ingest/hostload"
	"github.com/jobwatch-hpc/jobwatch/ingest/mdstat"
)

// NodeSettings configure the node layer.
type NodeSettings struct {
	// IPMI is the node's sensors, through ipmitool.
	IPMI bmc.IPMISettings `yaml:"ipmi"`
	// Redfish is the same sensors over HTTP, for a site that gives the address.
	Redfish bmc.RedfishSettings `yaml:"redfish"`
	// EDAC is the counts of RAM errors in /sys.
	EDAC KernelSettings `yaml:"edac"`
	// Mdstat is the software RAID in /proc.
	Mdstat KernelSettings `yaml:"mdstat"`
	// Host is the CPU and memory load in /proc.
	Host KernelSettings `yaml:"host"`
	// Hooks is the folder in which the scheduler's hooks note each job's start and end.
	Hooks hooks.Settings `yaml:"hooks"`
}

// KernelSettings configure a source that only reads the kernel's files.
type KernelSettings struct {
	// Disabled turns the source off.
	Disabled bool `yaml:"disabled"`
	// Path is a folder to read in place of /proc or /sys.
	Path string `yaml:"path"`
}

func (s KernelSettings) source(name string, tree ingest.Tree, folder string) []ingest.Source {
	return unless(s.Disabled, tree.Live(name, cmp.Or(s.Path, folder)))
}

func nodeFormats(Settings) []ingest.Format {
	return append(bmc.Formats(), mdstat.Format(), hostload.Format())
}

func nodeTrees() []ingest.Tree { return []ingest.Tree{edac.Tree(), mdstat.Tree(), hostload.Tree()} }

func nodeSources(all Settings, host ingest.Host) []ingest.Source {
	s := all.Node
	viaRedfish := s.Redfish.URL != "" && !s.Redfish.Disabled
	return slices.Concat(
		// IPMI gives way to Redfish, or each failed fan would be reported twice under different names.
		unless(s.IPMI.Disabled || viaRedfish, bmc.IPMI(s.IPMI, host)),
		unless(!viaRedfish, bmc.Redfish(s.Redfish, host)),
		s.EDAC.source(edac.Name, edac.Tree(), host.Sys),
		s.Mdstat.source(mdstat.Name, mdstat.Tree(), host.Proc),
		s.Host.source(hostload.Name, hostload.Tree(), host.Proc),
		unless(s.Hooks.Disabled, &hooks.Source{Settings: s.Hooks, Host: host, GPUPrefix: all.Scheduler.Slurm.GPUPrefix()}),
	)
}
