package detectors

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Node judges one node's devices and sources. It knows nothing of jobs.
type Node struct {
	Name    string
	GPUs    []*gpu
	Ports   []*port
	Mounts  []*mount
	Sensors []*sensor
	Sources sources
	Storms  storms
	// Faults are those of the node as a whole, such as a device that it should have.
	Faults faults
	// CountedGPUs and CountedPorts are when the devices were last counted against what the site expects.
	CountedGPUs, CountedPorts instant
}

// Observe takes the node's device and health events. It returns false for a sample that
// it dropped for being older than the last of its series.
func (n *Node) Observe(s *Settings, e *event.Event, report Report) bool {
	n.Name = e.Node
	c := check{settings: &s.Device, event: e, report: report, node: n, now: instantOf(e.Time)}
	n.Sources.observe(&c)
	if e.Type != event.TypeDevice {
		return true
	}
	switch e.Family() {
	case event.FamilyGPU:
		g := findDevice(&n.GPUs, e)
		return g == nil || g.observe(&c)
	case event.FamilyNetwork:
		p := findDevice(&n.Ports, e)
		return p == nil || p.observe(&c)
	case event.FamilyStorage:
		if e.Job != "" {
			n.Storms.observe(e)
			return true
		}
		m := findDevice(&n.Mounts, e)
		return m == nil || m.observe(&c)
	case event.FamilyNode:
		sensor := findDevice(&n.Sensors, e)
		return sensor == nil || sensor.observe(&c)
	}
	return true
}

// Tick judges what has stopped arriving.
func (n *Node) Tick(s *Settings, tick event.Tick, report Report) {
	c := check{settings: &s.Device, report: report, node: n}
	n.Sources.tick(&c, tick)
	for _, g := range n.GPUs {
		g.expireXids(&c, tick)
	}
}

// SickUntil is how long the fault of an open finding has been seen to last: the finding itself
// stays open for two minutes more. It is zero for a finding that the node's devices do not hold.
func (n *Node) SickUntil(f *event.Finding) time.Time {
	for _, d := range [...]*device{named(n.GPUs, f.Device), named(n.Ports, f.Device), named(n.Mounts, f.Device), named(n.Sensors, f.Device)} {
		if d == nil {
			continue
		}
		for i := range d.Faults {
			switch p := &d.Faults[i].Episode; {
			case p.Finding == nil || p.Finding.Kind != f.Kind || p.Finding.Variant != f.Variant:
			case p.Clearing:
				return p.ClearSince.time()
			default:
				return p.Last.time()
			}
		}
	}
	return time.Time{}
}

func named[P interface{ base() *device }](devices []P, name string) *device {
	for _, p := range devices {
		if d := p.base(); d.Name == name {
			return d
		}
	}
	return nil
}
