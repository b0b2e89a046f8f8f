package kernellog

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/mounts"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxMounts bounds the events of one message, since an automounter may have hundreds of mounts from one server.
const maxMounts = 16

// devicesOf names a message's device as the host's other sources do: an NFS server by its mounts, and an adapter by its port.
func devicesOf(host ingest.Host, e *event.Event) (names []string) {
	switch {
	case e.Family() == event.FamilyNetwork:
		for _, kind := range [][2]string{{"infiniband", "/1"}, {"net", ""}} {
			if found, _ := os.ReadDir(filepath.Join(host.Sys, "bus/pci/devices", e.Device, kind[0])); len(found) > 0 {
				return []string{found[0].Name() + kind[1]}
			}
		}
	case strings.HasPrefix(e.Text, "nfs"):
		table, _ := mounts.Read(filepath.Join(host.Proc, "self/mountinfo"))
		for _, m := range table {
			server, _, _ := strings.Cut(m.Source, ":/")
			if strings.HasPrefix(m.Type, "nfs") && strings.Trim(server, "[]") == e.Device {
				names = append(names, m.Device())
			}
		}
	}
	if len(names) == 0 {
		return []string{e.Device}
	}
	slices.Sort(names)
	return names[:min(len(names), maxMounts)]
}
