package storage

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Slow is storage_slow: reads or writes take far longer than usual, or a job starves while its reads collapse.
type Slow struct {
	detect.Switch `yaml:",inline"`
	// Factor is how many times slower than usual reads or writes must be.
	Factor float64 `yaml:"factor"`
	// MinLatency is the latency under which nothing is slow.
	MinLatency time.Duration `yaml:"min_latency"`
	// MaxLatency is the latency that is slow when no usual one is known.
	MaxLatency time.Duration `yaml:"max_latency"`
	// Sustain is how long the slowness must last.
	Sustain time.Duration `yaml:"sustain"`
}

// SetDefaults implements detect.Definition.
func (s *Slow) SetDefaults() {
	*s = Slow{Factor: 5, MinLatency: 50 * time.Millisecond, MaxLatency: 2 * time.Second, Sustain: time.Minute}
}

// Validate checks the thresholds.
func (s *Slow) Validate() error {
	return cmp.Or(detect.MoreThan("factor", s.Factor, 1), detect.MoreThan("min_latency", s.MinLatency, 0), detect.MoreThan("max_latency", s.MaxLatency, 0))
}

// Kind implements detect.Definition.
func (s *Slow) Kind() (kind.Spec, []detect.Maker) {
	spec := kind.Spec{
		Name: "storage_slow", Effect: event.SlowInput, Words: slowWords, Groups: slowness,
		Explains: []kind.Link{
			{Effects: kind.Effects(event.SlowSteps, event.SlowRank, event.SlowInput)},
			{Effects: kind.Effects(event.Stalled, event.IdleGPUs), When: kind.Acute},
		},
	}
	return spec, []detect.Maker{
		detect.On(detect.Mounts, func(d *transfers) { d.settings = s }),
		detect.On(detect.Runs, func(d *starvation) { d.settings = s }),
	}
}

func slowWords(f *event.Finding) kind.Words {
	switch f.Signal {
	case event.FSReadSeconds:
		return latencyWords(f, "is slow to read", "read")
	case event.FSWriteSeconds:
		return latencyWords(f, "is slow to write", "write")
	}
	return kind.Words{
		Predicate: "is waiting for data from " + f.Device,
		Summary: fmt.Sprintf("%s reads %.1f MB/s from it, against a usual %.1f MB/s, while a step waits %s for data.",
			f.Node, f.Value, f.Usual, words.Span(f.Facts.Number("wait"))),
	}
}

// ownLoad is how many times its usual throughput a client must move for the latency to be its own doing.
const ownLoad = 2

type transfers struct {
	settings *Slow
	Reads    *direction `cbor:"reads,omitzero"`
	Writes   *direction `cbor:"writes,omitzero"`
}

// direction is a mount's reads, or its writes.
type direction struct {
	Calls      calls          `cbor:"calls,omitzero"`
	Bytes      stats.Counter  `cbor:"bytes,omitzero"`
	Throughput stats.Baseline `cbor:"throughput,omitzero"`
	// Slow is when they were last slow, or zero if they have since been fast.
	Slow stats.Instant `cbor:"slow,omitzero"`
}

func (t *transfers) Observe(c *detect.Check) {
	if needed(c, &t.Reads, event.FSReadSeconds) != nil {
		t.judge(c, t.Reads, t.Writes, event.FSReadSeconds, event.FSReadOps, event.FSReadBytes)
	}
	if needed(c, &t.Writes, event.FSWriteSeconds) != nil {
		t.judge(c, t.Writes, t.Reads, event.FSWriteSeconds, event.FSWriteOps, event.FSWriteBytes)
	}
}

func (t *transfers) judge(c *detect.Check, d, opposite *direction, seconds, ops, bytes event.Signal) {
	s := t.settings
	c.ReadCounter(&d.Bytes, bytes)
	mean, at, ok := d.Calls.take(c, seconds, ops, s.MinLatency)
	l := against(c, mean, &d.Calls.Usual)
	usualThroughput, _ := c.Usual(&d.Throughput)
	var throughput float64
	if d.Bytes.Span > 0 && d.Calls.PerOp.Top.Span == 0 {
		throughput, _ = d.Bytes.Take()
	}
	slow := l.tooSlow(s.Factor, s.MinLatency, s.MaxLatency)
	// A checkpoint's large writes take longer each.
	if !ok || slow && usualThroughput > 0 && throughput > ownLoad*usualThroughput {
		return
	}
	var other stats.Instant
	if opposite != nil {
		other = opposite.Slow
	}
	v := eitherSlow(c, slow, &d.Slow, other)
	if c.Judge("", v, at, detect.Sustained(s.Sustain), func() event.Finding { return l.finding(c, seconds) }) == nil {
		d.Calls.Usual.Learn(c.At, mean)
		d.Throughput.Learn(c.At, throughput)
	}
}
