package detectors

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Cluster judges the queue, and the sources that belong to no node.
type Cluster struct {
	Queue queue
	// Shared holds the sources and devices that have no node.
	Shared Node
}

// Observe takes every job event, the device and health events that have no node,
// and every job's share of a file system, whichever server reports it.
func (c *Cluster) Observe(s *Settings, e *event.Event, report Report) {
	switch {
	case e.Type == event.TypeJob:
	case e.Job != "" && e.Family() == event.FamilyStorage:
		c.Shared.Storms.observe(e)
	case e.Node == "":
		c.Shared.Observe(s, e, report)
	}
	if settings := &s.Device.QueueWait; !settings.Disabled {
		c.Queue.observe(settings, e, report)
	}
}

// Tick judges what has stopped arriving.
func (c *Cluster) Tick(s *Settings, tick event.Tick, report Report) { c.Shared.Tick(s, tick, report) }

// Suspect names the job, if any, that was making most of a heavy metadata load on a file system at a time.
// The servers count that load while the clients feel the stall, so no one Node sees both.
func (c *Cluster) Suspect(fileSystem string, at time.Time) string {
	return c.Shared.Storms.suspect(fileSystem, instantOf(at))
}
