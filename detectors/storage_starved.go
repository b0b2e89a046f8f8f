package detectors

import (
	"fmt"
	"slices"
	"strings"
	"time"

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
	UsualWait baseline
	// Wait is that of the last starved step, which speaks for the time up to Until.
	Wait     float64
	Until    instant
	Supplies []supply
	Episode  episode
}

// supply is the reading of one mount by one node.
type supply struct {
	Node, Device, Source string
	Bytes                counter
	Usual                baseline
	// Collapsed is when the throughput was last found far under the usual.
	Collapsed instant
}

// observe takes any of a job's events.
func (s *starvation) observe(settings *StorageSlowSettings, e *event.Event, report Report) {
	now := instantOf(e.Time)
	if settings.Disabled || now == 0 {
		return
	}
	if wait, ok := e.Values.Get(event.DataWaitSeconds); ok {
		step, _ := e.Values.Get(event.StepSeconds)
		s.observeWait(now, wait, step, settings.MinLatency.Seconds())
	} else if bytes, ok := e.Values.Get(event.FSReadBytes); ok && e.Job == "" && bytes > 0 {
		if from := s.supply(e); from != nil && now >= from.Bytes.At {
			from.Bytes.read(event.FSReadBytes, bytes, reading{at: now, gap: 3 * time.Minute})
			s.judge(settings, from, now, report)
		}
	}
}

func (s *starvation) age(b *baseline, now instant) (float64, bool) {
	if s.Episode.active() {
		b.hold(now)
	}
	b.age(now)
	return b.usual()
}

func (s *starvation) observeWait(now instant, wait, step, floor float64) {
	usual, known := s.age(&s.UsualWait, now)
	if known && wait >= starvedFactor*usual && wait-usual >= max(floor, starvedShare*step) {
		s.Wait, s.Until = wait, max(s.Until, now.add(rateSpan+time.Duration(1.5*max(step, wait)*float64(time.Second))))
	} else if !s.Episode.active() {
		s.UsualWait.learn(now, wait)
	}
}

func (s *starvation) supply(e *event.Event) *supply {
	for i := range s.Supplies {
		if from := &s.Supplies[i]; from.Node == e.Node && from.Device == e.Device && from.Source == e.Source {
			return from
		}
	}
	// A job that reports no waits pays for no baselines.
	if len(s.Supplies) >= maxSupplies || s.UsualWait.Filled == 0 {
		return nil
	}
	s.Supplies = append(s.Supplies, supply{Node: strings.Clone(e.Node), Device: strings.Clone(e.Device), Source: strings.Clone(e.Source)})
	return &s.Supplies[len(s.Supplies)-1]
}

func (s *starvation) judge(settings *StorageSlowSettings, from *supply, now instant, report Report) {
	if !from.Bytes.ripe() {
		return
	}
	rate, span := from.Bytes.take()
	usual, known := s.age(&from.Usual, now)
	collapsed, starved := known && usual >= leastSupply && rate*settings.Factor <= usual, now <= s.Until
	if from.Collapsed = 0; collapsed {
		from.Collapsed = now
	}
	at := sighting{now: now, began: now, gap: max(leastGap, 2*span)}
	elsewhere := func(other supply) bool { return other.Collapsed != 0 && now.since(other.Collapsed) <= at.gap }
	if starved && !collapsed && slices.ContainsFunc(s.Supplies, elsewhere) {
		return
	}
	if s.Episode.step(badIf(starved && collapsed), at, proof{lasting: settings.Sustain, samples: 2}, report) {
		s.Episode.open(event.Finding{
			Kind: event.StorageSlow, Severity: event.Warning, Node: from.Node, Device: from.Device, Family: event.FamilyStorage,
			Signal: event.FSReadBytes, Value: rate / 1e6, Usual: usual / 1e6,
			Headline: "is waiting for data from " + from.Device,
			Summary: fmt.Sprintf("%s reads %.1f MB/s from it, against a usual %.1f MB/s, while a step waits %s for data.",
				from.Node, rate/1e6, usual/1e6, spoken(s.Wait)),
		}, now, report)
	}
	if !s.Episode.active() {
		from.Usual.learn(now, rate)
	}
}
