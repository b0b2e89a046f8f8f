package progress

import (
	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// promptRanks is up to how many ranks the finding is revised at each one's word. Beyond that it waits for a tick.
const promptRanks = 64

// takePosition notes how far a rank had come in its collectives.
func (d *crash) takePosition(c *detect.Check) {
	before := d.Arrivals.Positions
	if before == 0 {
		c.Run.Positions = 0
	}
	if d.Arrivals.Add(c.Event); d.Arrivals.Positions > before {
		c.Run.Positions += run.PositionBytes(c.Event)
	}
	if d.Unjudged = true; len(d.Arrivals.Ranks) <= promptRanks {
		d.reviseArrivals(c)
	}
}

func (d *crash) reviseArrivals(c *detect.Check) {
	if d.Unjudged && d.Error != nil && d.Error.Class == event.ClassNCCLTimeout && c.IsOpen("") {
		d.confirm(c, 0)
	}
	d.Unjudged = false
}

// blameAbsent puts a collective's timeout down to the rank that never arrived, and never to the one that reported it.
func (d *crash) blameAbsent(r *run.Run, failure *diagnosis.Failure, f *event.Finding) {
	if failure.Class != event.ClassNCCLTimeout {
		return
	}
	tally := d.Arrivals
	tally.Seen, tally.Stated = max(tally.Seen, len(r.SDK.Ranks)), max(tally.Stated, r.Processes.Size())
	// A rank whose word was refused would look absent.
	tally.Full = tally.Full || r.Unheard != 0 && d.Error != nil && r.Unheard >= d.Error.When.At
	nodeOf := func(rank int) string {
		if i, known := r.SDK.Index[rank]; known && r.SDK.Ranks[i].Node != "" {
			return r.SDK.Ranks[i].Node
		}
		return r.Processes.NodeOf(rank)
	}
	if tally.Judge().Apply(failure, nodeOf) {
		f.Rank, f.Node, f.Device, f.Facts["arrivals"] = failure.Rank, failure.Node, "", true
	}
}
