// Package survey looks at a host's scheduler, exporters and mounts, and writes a first settings file from what it finds.
package survey

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/metrics"
	"github.com/jobwatch-hpc/jobwatch/ingest/mounts"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/app/collect"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

const (
	schedulerTimeout = 20 * time.Second
	exporterTimeout  = 3 * time.Second
	// triedNodes is how many nodes of one kind are asked for an exporter, since the first may be down.
	triedNodes = 3
)

// Places say where to look. Programs are looked for in PATH.
type Places struct {
	// MountInfo is the mount table.
	MountInfo string
	// ExporterPorts are tried on the scheduler's GPU nodes, and on this host.
	ExporterPorts []int
}

// Usual returns the places of a real host. The ports are dcgm-exporter's, AMD's exporter's and node_exporter's.
func Usual() Places {
	return Places{MountInfo: "/proc/self/mountinfo", ExporterPorts: []int{9400, 5000, 9100}}
}

// Site is what was found.
type Site struct {
	// Squeue and Qstat are whole paths, because a service does not have the operator's PATH. At most one is set.
	Squeue, Qstat string
	// SchedulerErr says why a scheduler that is installed did not answer.
	SchedulerErr error
	// Exporters answer on the GPU nodes, and LocalExporters on this host.
	Exporters, LocalExporters []string
	// Shared are the network file systems, and Automounted the folders below which the probe does not go by itself.
	Shared      []mounts.Mount
	Automounted []string
}

// Look surveys the host. What cannot be read is left out.
func Look(ctx context.Context, places Places) Site {
	var site Site
	site.findScheduler(ctx)
	site.Exporters = answering(ctx, site.gpuNodes(ctx), places.ExporterPorts)
	site.LocalExporters = answering(ctx, []string{"127.0.0.1"}, places.ExporterPorts)
	site.findMounts(places.MountInfo)
	return site
}

func (s *Site) findScheduler(ctx context.Context) {
	var named sources.Settings
	if path, err := tool.Find("", "squeue"); err == nil {
		s.Squeue, named.Scheduler.Slurm.Squeue = path, path
		named.Scheduler.PBS.Disabled = true
	} else if path, err := tool.Find("", "qstat"); err == nil {
		s.Qstat, named.Scheduler.PBS.Qstat = path, path
	} else {
		return
	}
	s.SchedulerErr = collect.Check(ctx, []ingest.Source{sources.OfScheduler(named)}, schedulerTimeout)[0].Err
}

// gpuNodes returns a host list for each kind of GPU node that Slurm has.
func (s *Site) gpuNodes(ctx context.Context) (lists []string) {
	if s.Squeue == "" || s.SchedulerErr != nil {
		return nil
	}
	output, _, err := tool.Command{
		Path: filepath.Join(filepath.Dir(s.Squeue), "sinfo"), Args: []string{"--noheader", "--all", "--format=%N %G"},
		Unset: "SINFO_", Timeout: schedulerTimeout,
	}.Output(ctx)
	if err != nil {
		return nil
	}
	for line := range strings.Lines(string(output)) {
		if nodes, resources, _ := strings.Cut(line, " "); strings.Contains(resources, "gpu:") {
			lists = append(lists, hostlist.Split(nodes)...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(lists)))
}

// answering returns each LIST:PORT at which one of the first few hosts serves metrics that jobwatch reads.
func answering(ctx context.Context, lists []string, ports []int) (found []string) {
	var scrapers []ingest.Source
	for _, list := range lists {
		for _, port := range ports {
			entry := fmt.Sprintf("%s:%d", list, port)
			if urls, _ := metrics.ParseAddresses(entry); len(urls) > 0 { // A list that cannot be read names no exporter.
				scrapers = append(scrapers, metrics.NewScraper(entry, "", urls[:min(len(urls), triedNodes)]...))
			}
		}
	}
	for _, result := range collect.Check(ctx, scrapers, exporterTimeout) {
		if result.Events > 0 {
			found = append(found, result.Source)
		}
	}
	return found
}

func (s *Site) findMounts(mountInfo string) {
	table, _ := mounts.Read(mountInfo) // Only Linux has the table.
	for _, m := range table {
		parent := table.Holding(filepath.Dir(m.Point))
		switch {
		case !m.Network():
		case parent.Type == "autofs":
			s.Automounted = append(s.Automounted, parent.Point)
		default:
			s.Shared = append(s.Shared, m)
		}
	}
	s.Automounted = slices.Compact(slices.Sorted(slices.Values(s.Automounted)))
}

// Summary has one line on each thing that was looked for.
func (s Site) Summary() []string {
	scheduler := "none in PATH, so jobs are known only through `jobwatch run` and `jobwatch send`"
	if s.Squeue != "" {
		scheduler = "Slurm, through " + s.Squeue
	} else if s.Qstat != "" {
		scheduler = "PBS, through " + s.Qstat
	}
	if s.SchedulerErr != nil {
		scheduler += ", which failed: " + s.SchedulerErr.Error()
	}
	var shared []string
	for _, m := range s.Shared {
		shared = append(shared, fmt.Sprintf("%s (%s)", m.Point, m.Type))
	}
	for _, folder := range s.Automounted {
		shared = append(shared, folder+" (automounted)")
	}
	return []string{
		"Scheduler: " + scheduler,
		"Exporters on GPU nodes: " + cmp.Or(strings.Join(s.Exporters, ", "), "none, so device faults need `jobwatch agent` there"),
		"Exporters on this host: " + cmp.Or(strings.Join(s.LocalExporters, ", "), "none"),
		"Shared file systems: " + cmp.Or(strings.Join(shared, ", "), "none, so only the job logs on this host's disks can be followed"),
	}
}
