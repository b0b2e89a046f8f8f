package engine

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// deviceLag is how far a device's last sample may be behind the others of its family, and still count as heard with them.
const deviceLag = time.Minute

// Devices lists the node's GPUs, ports or mounts.
func (n *Node) Devices(family event.Family) []string {
	return map[event.Family][]string{event.FamilyGPU: n.GPUs, event.FamilyNetwork: n.Ports, event.FamilyStorage: n.Mounts}[family]
}

// DeviceHeard is when a device's last sample arrived, and zero if none has.
func (n *Node) DeviceHeard(family event.Family, name string) time.Time {
	if at, quiet := n.Quiet[quietKey(family, name)]; quiet {
		return at
	}
	return n.Heard[family]
}

func quietKey(family event.Family, name string) string { return string(family) + " " + name }

// addDevices takes a watcher's devices. Heard must be set.
func (n *Node) addDevices(watched *detect.Node) {
	n.Ports, n.Mounts = withNames(n.Ports, watched.Ports), withNames(n.Mounts, watched.Mounts)
	for _, devices := range [...][]*detect.Device{watched.GPUs, watched.Ports, watched.Mounts} {
		var newest stats.Instant
		for _, d := range devices {
			newest = max(newest, lastSample(d))
		}
		for _, d := range devices {
			// Samples are on the node's clock, so only the lag is taken from them.
			var heard time.Time
			if last := lastSample(d); last != 0 && newest.Since(last) <= deviceLag {
				continue
			} else if last != 0 {
				heard = n.Heard[d.Family].Add(-newest.Since(last))
			}
			if n.Quiet == nil {
				n.Quiet = map[string]time.Time{}
			}
			n.Quiet[quietKey(d.Family, d.Name)] = heard
		}
	}
}

func withNames(names []string, devices []*detect.Device) []string {
	for _, d := range devices {
		names = append(names, d.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func lastSample(d *detect.Device) (last stats.Instant) {
	for i := range d.Feeds {
		last = max(last, d.Feeds[i].Last)
	}
	return last
}

// addIndices notes the indices of the GPUs that a job holds under other names.
func (n *Node) addIndices(held, indices []string) {
	for i, index := range indices[:min(len(indices), len(held))] {
		if index == held[i] {
			continue
		}
		if n.Indices == nil {
			n.Indices = map[string]string{}
		}
		n.Indices[held[i]] = index
	}
}
