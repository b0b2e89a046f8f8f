package detectors

import (
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	lostClock = "clock"
	// offsetJitter is how much the time in transit may vary. A queue that builds or drains varies more.
	offsetJitter = 3 * time.Second
)

// clockWatch compares when a node says that it sent a message with when that arrived.
type clockWatch struct {
	Offset time.Duration
	Judged instant
}

func (w *clockWatch) judge(c *check) {
	sent, arrived := instantOf(c.event.Sent), instantOf(c.event.Arrived)
	if sent == 0 || arrived.since(w.Judged) < samePoll {
		return
	}
	offset := sent.since(arrived)
	wrong := offset.Abs() > c.settings.TelemetryLost.MaxClockOffset
	steady := (offset - w.Offset).Abs() <= offsetJitter
	w.Offset, w.Judged = offset, arrived
	if wrong && !steady && c.isOpen(event.TelemetryLost, lostClock) {
		return
	}
	// The node's own times cannot be trusted here, so this finding is on the service's clock.
	at := sighting{now: arrived, began: arrived, gap: 5 * time.Minute}
	c.judge(event.TelemetryLost, lostClock, badIf(wrong && steady), at, proof{lasting: 20 * time.Second, samples: 2}, func() event.Finding {
		direction := "ahead of"
		if offset < 0 {
			direction = "behind"
		}
		return event.Finding{
			Variant: lostClock, Value: offset.Seconds(), Headline: "The clock" + c.where() + " is wrong",
			Summary: fmt.Sprintf("It is steadily %s %s the service's. jobwatch corrects the node's times by that much.", spoken(offset.Abs().Seconds()), direction),
		}
	})
}
