package engine

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The scheduler's word is fresh for freshPoll after a good poll. Where nothing polls it, that is freshWord after its last event on the node.
const freshPoll, freshWord = 5 * time.Minute, time.Hour

// allotment says what the scheduler has given out on the node of a GPU's sample, when no run is known to hold that GPU.
func (e *Engine) allotment(ev *event.Event) detect.Allotment {
	status := e.Timeline.History(ev.Node).Now()
	// Where jobs are private, jobwatch may be shown the nodes and none of their jobs.
	if status.State != event.NodeUp || status.Unresponsive || len(e.Timeline.Runs) == 0 {
		return detect.Allotment{}
	}
	gpus, known, heard := e.Timeline.Allotted(ev.Node, ev.Time)
	fresh := ev.Time.Sub(event.Later(heard, status.At)) <= freshWord
	if i := slices.IndexFunc(e.Sources, func(s Source) bool { return s.Name == event.SourceScheduler }); i >= 0 {
		fresh = e.Sources[i].Status == event.StatusOK && ev.Arrived.Sub(e.Sources[i].At) <= freshPoll
	}
	return detect.Allotment{Known: known && fresh, GPUs: gpus}
}
