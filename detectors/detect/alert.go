package detect

import (
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Alerted is a detector of nodes that takes alerts. No other sees one, since it is no sign of life from the node.
type Alerted interface{ Alert(c *Check) }

// Alert takes an alert on the node.
func (n *Node) Alert(c *Check, e *event.Event) {
	n.Name = e.Node
	c.begin(e)
	n.enter(c, Nodes)
	each(c, Alerted.Alert)
}

// Lasts says that an open finding which has no samples still holds, so that alerting charges it to the jobs that have come since.
func (f *Findings) Lasts(name string, at stats.Instant) {
	a := f.Alarm(name)
	a.Last = max(a.Last, at)
	ongoing := *a.Finding
	ongoing.Seen, ongoing.Ongoing = a.Last.Time(), true
	f.report(ongoing)
}
