package gpu

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// judgeUnheld looks for a GPU that works for no job, as under a process that has outlived its own.
func (w *wear) judgeUnheld(c *detect.Check, utilization float64, after time.Duration) {
	a := c.Alarm(wearUnheld)
	if a != nil && (c.Allotment.Held || after == 0) {
		c.End(wearUnheld, a.Last) // The job that has come is not charged with it.
		return
	}
	v := detect.Clear
	switch {
	case utilization < busyActivity || c.Allotment.Held || after == 0 || detect.IsSlice(c.Device.Name):
	// A broken GPU may read as fully used.
	case !c.Allotment.Known || isBroken(c):
		v = detect.Unknown
	default:
		// The scheduler may number GPUs in another order than the driver, so only the count is sure.
		v = detect.BadIf(busyCards(c) > c.Allotment.GPUs)
	}
	c.Judge(wearUnheld, v, c.AtOnce(), detect.Sustained(after), func() event.Finding {
		return event.Finding{Variant: wearUnheld, Signal: event.GPUUtilization, Value: utilization, Facts: event.Facts{"busy": after}}
	})
}

func busyCards(c *detect.Check) (busy int) {
	for _, g := range c.Node.GPUs {
		if !detect.IsSlice(g.Name) && detect.StateOf[health](&g.Subject).Wear.busy(c) {
			busy++
		}
	}
	return busy
}
