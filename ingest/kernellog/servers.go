package kernellog

import (
	"regexp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxTargets bounds the lost targets that are followed for one file system.
const maxTargets = 256

// outage is what a node has lost of one file system: an NFS server, or some of Lustre's targets.
type outage struct {
	targets map[string]*entry
	// lasted is set once a target has come back too late for a blip.
	lasted bool
}

// server holds each target's loss back until it has outlasted a blip, and ends the outage when the last target is back.
func (t *troubles) server(e *entry, target string, sink ingest.Sink) {
	key := trouble{node: e.Node, device: e.Device}
	o := t.lost[key]
	if e.Values[0].Number == 0 {
		if o != nil {
			t.returned = e
			// Lustre skips repeats of its messages. The return of a target whose loss it skipped has to stand for all.
			t.restore(e, target, o.targets[target] == nil, sink)
		}
		return
	}
	if o == nil {
		o = &outage{targets: map[string]*entry{}}
		t.lost[key] = o
	}
	if loss := o.targets[target]; loss == nil && len(o.targets) < maxTargets {
		o.targets[target], t.held = e, append(t.held, e)
	} else if loss != nil && !within(loss.at, e.at, blip) {
		t.emit(e, sink) // A loss that is logged again is emitted again, to show that it lasts.
	}
}

// restore takes one target out of a line's outage, or all of them.
func (t *troubles) restore(e *entry, target string, all bool, sink ingest.Sink) {
	key := trouble{node: e.Node, device: e.Device}
	o := t.lost[key]
	for name, loss := range o.targets {
		if !all && name != target {
			continue
		}
		delete(o.targets, name)
		if i := slices.Index(t.held, loss); i >= 0 && within(loss.at, e.at, blip) {
			t.held = slices.Delete(t.held, i, i+1)
		} else {
			o.lasted = true
		}
	}
	if len(o.targets) > 0 {
		return
	}
	delete(t.lost, key)
	if !o.lasted {
		return
	}
	t.emit(e, sink)
	for _, number := range []float64{0, 1} {
		delete(t.sent, trouble{e.Node, e.Device, "", event.Value{Signal: event.FSServerLost, Number: number}})
	}
}

var skippedLine = regexp.MustCompile(`(` + stamps + `)Lustre: Skipped (\d+) previous similar message`)

// readSkipped takes the count of unlogged returns, which Lustre puts after the next one that it logs. Enough of them end the outage.
func (t *troubles) readSkipped(line []byte, sink ingest.Sink) {
	e := t.returned
	if e == nil {
		return
	}
	t.returned = nil
	m, o := skippedLine.FindSubmatch(line[:min(len(line), maxText)]), t.lost[trouble{node: e.Node, device: e.Device}]
	if m == nil || o == nil {
		return
	}
	if node, fromKernel := origin(m[1]); fromKernel && node == e.Node && code(m[2]) >= float64(len(o.targets)) {
		t.restore(e, "", true, sink)
	}
}
