package engine

import (
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// takeRepair passes on an operator's word that a node's standing faults are over.
func (e *Engine) takeRepair(ev *event.Event) {
	for node := range e.watchersOf(ev.Node) {
		node.Detectors.Repair(e.checkFor(nil), ev)
	}
}

// Recall tells a rebuilt engine of the standing faults in the stored incidents, before it is given the events that are
// left. A fault may have shown itself only once, long ago, and the evidence of a repair is gone sooner than an Xid is.
func (e *Engine) Recall(stored []incident.Incident) {
	for _, inc := range stored {
		e.Planner.Recall(&inc)
		first := len(e.Correlator.Records)
		for _, f := range inc.Findings {
			if f.Stands() || f.Repair.Evidence != "" {
				node := e.node(f.Node)
				f.Node = node.Name
				node.Arrived = event.Later(node.Arrived, event.Later(f.Detected, f.Ended))
				node.Detectors.Recall(e.checkFor(nil), f)
			}
		}
		if first < len(e.Correlator.Records) {
			e.Correlator.Rename(first, inc.ID)
		}
	}
}
