package storage

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// maxSupplies is how many mounts of a job's nodes are followed: the first that are seen to be read.
	maxSupplies = 32
	// leastSupply is the throughput, in bytes a second, under which a mount is not what feeds the job.
	leastSupply = 1e6
	// A step is starved when it waits starvedFactor times as long as usual, and starvedShare of the step more.
	starvedFactor = 3
	starvedShare  = 0.1
)

// starvation is the part of storage_slow that needs a job: reads that collapse while the job waits for data.
// Either alone is no fault of the storage, since a job may stop reading, and a loader may lack CPUs.
type starvation struct {
	settings  *Slow
	UsualWait stats.Baseline `cbor:"usual_wait,omitzero"`
	// Wait is how long the last starved step waited for data. The job counts as starved up to Until.
	Wait     float64       `cbor:"wait,omitzero"`
	Until    stats.Instant `cbor:"until,omitzero"`
	Supplies []supply      `cbor:"supplies,omitzero"`
}

// supply is the reading of one mount by one node.
type supply struct {
	Node   string         `cbor:"node,omitzero"`
	Device string         `cbor:"device,omitzero"`
	Source string         `cbor:"source,omitzero"`
	Bytes  stats.Counter  `cbor:"bytes,omitzero"`
	Usual  stats.Baseline `cbor:"usual,omitzero"`
	// Collapsed is when the throughput was last found far under the usual.
	Collapsed stats.Instant `cbor:"collapsed,omitzero"`
}

func (s *starvation) Observe(c *detect.Check) {
	switch e := c.Event; {
	case c.At == 0:
	case e.Type == event.TypeStep && c.From == c.Run.Lead():
		s.observeWait(c)
	case e.Type == event.TypeDevice && c.GPU == nil && (s.UsualWait.Filled != 0 || len(s.Supplies) > 0):
		s.observeReads(c)
	}
}

func (s *starvation) observeWait(c *detect.Check) {
	wait, ok := c.Event.Values.Get(event.DataWaitSeconds)
	if !ok {
		return
	}
	step, _ := c.Event.Values.Get(event.StepSeconds)
	usual, known := c.Usual(&s.UsualWait)
	if known && wait >= starvedFactor*usual && wait-usual >= max(s.settings.MinLatency.Seconds(), starvedShare*step) {
		s.Wait, s.Until = wait, max(s.Until, c.At.Add(stats.RateSpan+time.Duration(1.5*max(step, wait)*float64(time.Second))))
	} else if c.Alarm("") == nil {
		s.UsualWait.Learn(c.At, wait)
	}
}

func (s *starvation) observeReads(c *detect.Check) {
	e := c.Event
	bytes, _ := e.Values.Get(event.FSReadBytes)
	if bytes <= 0 || e.Job != "" {
		return
	}
	i := slices.IndexFunc(s.Supplies, func(from supply) bool {
		return from.Node == e.Node && from.Device == e.Device && from.Source == e.Source
	})
	if i < 0 && len(s.Supplies) < maxSupplies && s.UsualWait.Filled != 0 {
		i = len(s.Supplies)
		s.Supplies = append(s.Supplies, supply{Node: strings.Clone(e.Node), Device: strings.Clone(e.Device), Source: strings.Clone(e.Source)})
	}
	if i < 0 || c.At < s.Supplies[i].Bytes.At {
		return
	}
	from := &s.Supplies[i]
	from.Bytes.Read(event.FSReadBytes, bytes, stats.Reading{At: c.At, Gap: 3 * time.Minute})
	if from.Bytes.Ready() {
		s.judge(c, from)
	}
}

func (s *starvation) judge(c *detect.Check, from *supply) {
	rate, span := from.Bytes.Take()
	usual, known := c.Usual(&from.Usual)
	collapsed, starved := known && usual >= leastSupply && rate*s.settings.Factor <= usual, c.At <= s.Until
	from.Collapsed = 0
	if collapsed {
		from.Collapsed = c.At
	}
	at := detect.Sighting{Now: c.At, Began: c.At, Gap: max(stats.LeastGap, 2*span)}
	elsewhere := func(other supply) bool { return other.Collapsed != 0 && c.At.Since(other.Collapsed) <= at.Gap }
	if starved && !collapsed && slices.ContainsFunc(s.Supplies, elsewhere) {
		return
	}
	alarm := c.Judge("", detect.BadIf(starved && collapsed), at, detect.Sustained(s.settings.Sustain), func() event.Finding {
		return event.Finding{
			Node: from.Node, Device: from.Device, Family: event.FamilyStorage,
			Signal: event.FSReadBytes, Value: rate / 1e6, Usual: usual / 1e6, Facts: event.Facts{"wait": s.Wait},
		}
	})
	if alarm == nil {
		from.Usual.Learn(c.At, rate)
	}
}
