// Package sources lists every format and live source, with their settings.
package sources

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/beegfs"
	"github.com/jobwatch-hpc/jobwatch/ingest/bmc"
	"github.com/jobwatch-hpc/jobwatch/ingest/edac"
	"github.com/jobwatch-hpc/jobwatch/ingest/fabric"
	"github.com/jobwatch-hpc/jobwatch/ingest/fsprobe"
	"github.com/jobwatch-hpc/jobwatch/ingest/hooks"
	"github.com/jobwatch-hpc/jobwatch/ingest/hostload"
	"github.com/jobwatch-hpc/jobwatch/ingest/lustre"
	"github.com/jobwatch-hpc/jobwatch/ingest/mdstat"
	"github.com/jobwatch-hpc/jobwatch/ingest/mmpmon"
	"github.com/jobwatch-hpc/jobwatch/ingest/nfs"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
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

// OfNode lists the sources that watch one host's devices. Its caller adds a procs.Watcher, which it also asks for stacks.
func OfNode(s Settings, host ingest.Host) []ingest.Source {
	return slices.Concat(gpuSources(s, host), networkSources(s, host), storageSources(s, host), nodeSources(s, host))
}

// ModelSettings configure the model layer.
type ModelSettings struct {
	// Logs configures the reading of jobs' logs and metrics files.
	Logs trainlog.Settings `yaml:"logs"`
	// FindMetrics is the search for the TensorBoard, W&B and CSV files that jobs write.
	FindMetrics Switch `yaml:"find_metrics"`
}

// Switch is for what can only be turned off.
type Switch struct {
	// Disabled turns it off.
	Disabled bool `yaml:"disabled"`
}

// NetworkSettings configure the network layer. Each is a path, or "off".
type NetworkSettings struct {
	// InfiniBand is the folder of RDMA adapters. The default is /sys/class/infiniband.
	InfiniBand string `yaml:"infiniband"`
	// Ethernet is the folder of network interfaces. The default is /sys/class/net.
	Ethernet string `yaml:"ethernet"`
	// TCP is the file of TCP's counters. The default is /proc/net/snmp.
	TCP string `yaml:"tcp"`
}

func networkSources(s Settings, host ingest.Host) []ingest.Source {
	at := func(setting, usual string, source func(place string) ingest.Source) []ingest.Source {
		place, on := locate(setting, usual)
		return unless(!on, source(place))
	}
	return slices.Concat(
		at(s.Network.InfiniBand, filepath.Join(host.Sys, "class/infiniband"), fabric.InfiniBand),
		at(s.Network.Ethernet, filepath.Join(host.Sys, "class/net"), fabric.Ethernet),
		at(s.Network.TCP, filepath.Join(host.Proc, "net/snmp"), fabric.TCP),
	)
}

// locate reads a setting that is a path or address, "on" or empty for the usual one, or "off".
func locate(setting, usual string) (place string, on bool) {
	switch strings.ToLower(setting) {
	case "off", "false", "no":
		return "", false
	case "", "on", "true", "yes", "auto":
		return usual, true
	}
	return setting, true
}

// StorageSettings configure the storage layer.
type StorageSettings struct {
	// Lustre is a client's statistics, and a server's by job.
	Lustre lustre.Settings `yaml:"lustre"`
	// NFS is the client's counters.
	NFS nfs.Settings `yaml:"nfs"`
	// Mmpmon is the counters of Storage Scale.
	Mmpmon mmpmon.Settings `yaml:"mmpmon"`
	// BeeGFS is the counters of BeeGFS, which are read only when asked for.
	BeeGFS beegfs.Settings `yaml:"beegfs"`
	// Probe times any file system, and reads its free space.
	Probe fsprobe.Settings `yaml:"fs_probe"`
}

func storageSources(all Settings, host ingest.Host) []ingest.Source {
	s := all.Storage
	return slices.Concat(
		unless(s.Lustre.Disabled, &whileMounted{Source: lustre.Source(s.Lustre, host)}),
		unless(s.NFS.Disabled, &whileMounted{Source: nfs.Source(s.NFS, host)}),
		unless(s.Mmpmon.Disabled, mmpmon.Source(s.Mmpmon)),
		unless(s.BeeGFS.Disabled || len(s.BeeGFS.Mounts) == 0, beegfs.Source(s.BeeGFS)),
		unless(s.Probe.Disabled, &whileMounted{Source: fsprobe.New(s.Probe, host)}),
	)
}

func unless(disabled bool, source ingest.Source) []ingest.Source {
	if disabled {
		return nil
	}
	return []ingest.Source{source}
}

// whileMounted hides ErrAbsent once a source has worked, because an automounter removes the last mount many times a day.
type whileMounted struct {
	ingest.Source
	found bool
}

func (s *whileMounted) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	err := s.Source.Poll(ctx, now, sink)
	if !errors.Is(err, ingest.ErrAbsent) {
		s.found = true
	} else if s.found {
		return nil
	}
	return err
}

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
	// Processes is the jobs' processes, and their stacks.
	Processes procs.Settings `yaml:"processes"`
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
