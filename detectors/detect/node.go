package detect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Node judges one node's devices and sources. Samples tell it nothing of jobs. Its zero value is ready.
type Node struct {
	Subject
	Name string `cbor:"name,omitzero"`
	// Aliases are the names that its other sources give it, with or without a domain.
	Aliases []string  `cbor:"aliases,omitzero"`
	GPUs    []*Device `cbor:"gpus,omitzero"`
	Ports   []*Device `cbor:"ports,omitzero"`
	Mounts  []*Device `cbor:"mounts,omitzero"`
	Sensors []*Device `cbor:"sensors,omitzero"`

	set *Set
}

// family returns the node's devices of a family and their scope, or nil.
func (n *Node) family(f event.Family) (*[]*Device, Scope) {
	switch f {
	case event.FamilyGPU:
		return &n.GPUs, GPUs
	case event.FamilyNetwork:
		return &n.Ports, Ports
	case event.FamilyStorage:
		return &n.Mounts, Mounts
	case event.FamilyNode:
		return &n.Sensors, Sensors
	}
	return nil, 0
}

// devices goes through all the node's devices, with their scopes.
func (n *Node) devices(yield func(*Device, Scope) bool) {
	for _, f := range [...]event.Family{event.FamilyGPU, event.FamilyNetwork, event.FamilyStorage, event.FamilyNode} {
		devices, scope := n.family(f)
		for _, d := range *devices {
			if !yield(d, scope) {
				return
			}
		}
	}
}

// Restore finishes reading a node that was stored. It drops the state of kinds that the set lacks.
func (n *Node) Restore(set *Set) error { return n.restore(set, Nodes) }

func (n *Node) restore(set *Set, scope Scope) error {
	for d, scope := range n.devices {
		if err := d.equip(set, scope, nil); err != nil {
			return fmt.Errorf("%s: %w", d.Name, err)
		}
	}
	return n.equip(set, scope, nil)
}

// enter makes the node the check's subject, and puts the check's set in force.
func (n *Node) enter(c *Check, scope Scope) {
	c.subject, c.Node, c.Device, c.Sampled = &n.Subject, n, nil, nil
	c.Gap, c.Checked, c.Repeat, c.Replaced, c.ResetAfter = stats.LeastGap, false, false, false, 0
	if n.set != c.set {
		n.adopt(c, scope)
	}
}

func (n *Node) adopt(c *Check, scope Scope) {
	n.set = c.set
	var latest stats.Instant
	for d, scope := range n.devices {
		c.adopt(c.On(d), scope, nil, d.LastSeen())
		latest = max(latest, d.LastSeen())
	}
	c.adopt(&c.Findings, scope, nil, cmp.Or(latest, c.Now))
}

// Observe takes the node's device and health events. It returns false for a sample that
// it dropped for being older than the last of its series.
func (n *Node) Observe(c *Check, e *event.Event) bool {
	n.Name = e.Node
	return n.observe(c, Nodes, e)
}

func (n *Node) observe(c *Check, scope Scope, e *event.Event) bool {
	c.begin(e)
	n.enter(c, scope)
	if e.Type == event.TypeHealth && e.Job == "" && e.Status == event.StatusStopped {
		for _, g := range n.GPUs {
			g.stop(e.Source)
		}
	}
	var d *Device
	if e.Type == event.TypeDevice && e.Node == n.Name && (e.Job == "" || e.Family() != event.FamilyStorage) {
		d = n.device(c, e.Family(), e)
	}
	if d != nil && d.Family == event.FamilyNode {
		c.noteBoot()
	} else if c.Replaced {
		c.On(d).repairAll(event.Repair{Evidence: event.EvidenceReplaced}, c.At, c.At)
	}
	noticed := d != nil && slices.ContainsFunc(e.Values, IsNotice)
	if d != nil && (!noticed || !OnlyNotices(e)) {
		d.admit(c)
	}
	c.observe(scope)
	if d == nil {
		return true
	}
	c.subject, c.Device = &d.Subject, d
	if noticed {
		each(c, Noticer.Notice)
	}
	if c.Sampled != nil {
		c.observe(GPUs | Ports | Mounts | Sensors)
	}
	return noticed || c.Sampled != nil
}

// device finds or adds the event's device. It is nil if the event is about none, or if the node has too many.
func (n *Node) device(c *Check, family event.Family, e *event.Event) *Device {
	devices, scope := n.family(family)
	if devices == nil {
		return nil
	}
	d := findDevice(*devices, e)
	if d == nil {
		if len(*devices) >= maxDevices {
			return nil
		}
		d = &Device{Name: strings.Clone(cmp.Or(e.Device, e.UUID)), Family: family}
		*devices = append(*devices, d)
		c.adopt(c.On(d), scope, nil, 0)
	}
	c.Replaced = n.replaces(d, e)
	d.identify(e)
	return d
}

// OnSlice returns the kind's findings on a MIG instance of the GPU, or on the GPU itself if the instance cannot be named.
func (c *Check) OnSlice(instance string) *Findings {
	if name := c.Device.Name + "." + instance; IsSlice(name) && !IsSlice(c.Device.Name) {
		if d := c.Node.device(c, event.FamilyGPU, &event.Event{Device: name}); d != nil {
			return c.On(d)
		}
	}
	return &c.Findings
}

// Tick judges what has stopped arriving.
func (n *Node) Tick(c *Check, tick event.Tick) { n.tick(c, Nodes, tick) }

func (n *Node) tick(c *Check, scope Scope, tick event.Tick) {
	c.beginTick(tick)
	n.enter(c, scope)
	each(c, Ticker.Tick)
	for d := range n.devices {
		if len(d.Alarms) > 0 {
			c.subject, c.Device = &d.Subject, d
			each(c, Ticker.Tick)
		}
	}
}

// ReportOngoing says again how long each of the devices' open findings has been seen to last.
func (n *Node) ReportOngoing(report Report) {
	for d := range n.devices {
		for _, alarms := range d.Alarms {
			for _, a := range alarms {
				if a.Finding != nil {
					(&Findings{Device: d, report: report}).reportOngoing(a)
				}
			}
		}
	}
}

// Cluster judges the queue, and the sources and devices that belong to no node. Its zero value is ready.
type Cluster struct {
	Node
}

// Restore finishes reading a cluster that was stored.
func (n *Cluster) Restore(set *Set) error { return n.restore(set, Clusters) }

// Observe takes the events of the scope Clusters.
func (n *Cluster) Observe(c *Check, e *event.Event) { n.observe(c, Clusters, e) }

// Tick judges what has stopped arriving.
func (n *Cluster) Tick(c *Check, tick event.Tick) { n.tick(c, Clusters, tick) }

// Amend adds to a node's finding what only the whole cluster knows.
func (n *Cluster) Amend(f *event.Finding) {
	if amender, ok := n.detector(f.Kind).(Amender); ok {
		amender.Amend(f)
	}
}
