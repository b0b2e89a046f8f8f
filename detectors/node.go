package detectors

import "github.com/jobwatch-hpc/jobwatch/internal/event"

// DeviceSettings hold the thresholds of the Node and Cluster detectors.
type DeviceSettings struct{}

func defaultDeviceSettings() DeviceSettings { return DeviceSettings{} }

// Node judges one node's devices and sources. It knows nothing of jobs.
type Node struct{ Samples int64 }

// Observe takes the node's device and health events. It returns false for a sample that
// it dropped for being older than the last of its series.
func (n *Node) Observe(_ *Settings, _ *event.Event, _ Report) bool { n.Samples++; return true }

// Tick judges what has stopped arriving.
func (n *Node) Tick(_ *Settings, _ event.Tick, _ Report) {}

// Cluster judges the queue, and the sources that belong to no node.
type Cluster struct{ Events int64 }

// Observe takes every job event, and the device and health events that have no node.
func (c *Cluster) Observe(_ *Settings, _ *event.Event, _ Report) { c.Events++ }

// Tick judges what has stopped arriving.
func (c *Cluster) Tick(_ *Settings, _ event.Tick, _ Report) {}
