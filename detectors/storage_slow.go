package detectors

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// StorageSlowSettings are the thresholds of storage_slow.
type StorageSlowSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
	// Factor is how many times slower than usual reads or writes must be.
	Factor float64 `yaml:"factor"`
	// MinLatency is the latency under which nothing is slow.
	MinLatency time.Duration `yaml:"min_latency"`
	// MaxLatency is the latency that is slow when no usual one is known.
	MaxLatency time.Duration `yaml:"max_latency"`
	// Sustain is how long the slowness must last.
	Sustain time.Duration `yaml:"sustain"`
}

// Validate checks the thresholds.
func (s StorageSlowSettings) Validate() error {
	return cmp.Or(moreThan("factor", s.Factor, 1), moreThan("min_latency", s.MinLatency, 0),
		moreThan("max_latency", s.MaxLatency, 0), notNegative("sustain", s.Sustain))
}

// transfers are a mount's reads, or its writes.
type transfers struct {
	Calls      latency
	Bytes      counter
	Throughput baseline
	// Slow is when they were last found so, or zero if they have since been found well.
	Slow instant
}

// transferSignals names the counters of one direction.
type transferSignals struct {
	noun                string
	seconds, ops, bytes event.Signal
}

// ownLoad is how many times its usual throughput a client must move for the latency to be its own doing.
const ownLoad = 2

func (m *mount) judgeTransfers(c *check) {
	if m.Reads != nil {
		m.judgeDirection(c, m.Reads, m.Writes, transferSignals{"read", event.FSReadSeconds, event.FSReadOps, event.FSReadBytes})
	}
	if m.Writes != nil {
		m.judgeDirection(c, m.Writes, m.Reads, transferSignals{"write", event.FSWriteSeconds, event.FSWriteOps, event.FSWriteBytes})
	}
}

func (m *mount) judgeDirection(c *check, t, opposite *transfers, signals transferSignals) {
	settings := &c.settings.StorageSlow
	c.readCounter(&t.Bytes, signals.bytes)
	mean, at, ok := t.Calls.take(c, signals.seconds, signals.ops, settings.MinLatency.Seconds())
	usual, known := c.usual(&t.Calls.Usual, event.StorageSlow, "")
	usualThroughput, _ := c.usual(&t.Throughput, event.StorageSlow, "")
	var throughput float64
	if t.Bytes.Span > 0 && t.Calls.PerOp.Top.Span == 0 {
		throughput, _ = t.Bytes.take()
	}
	if !ok {
		return
	}
	slow := tooSlow(mean, usual, known, settings.Factor, settings.MinLatency.Seconds(), settings.MaxLatency.Seconds())
	if slow && usualThroughput > 0 && throughput > ownLoad*usualThroughput {
		return // a checkpoint's large writes take longer each
	}
	var other instant
	if opposite != nil {
		other = opposite.Slow
	}
	v := testify(c, slow, &t.Slow, other)
	p := c.judge(event.StorageSlow, "", v, at, proof{lasting: settings.Sustain, samples: 2}, func() event.Finding {
		f := m.finding(c, "is slow to "+signals.noun, "A "+signals.noun+" takes "+againstUsual(mean, usual, known)+".")
		f.Signal, f.Value, f.Usual = signals.seconds, mean, usual
		return f
	})
	if p == nil {
		t.Calls.Usual.learn(c.now, mean)
		t.Throughput.learn(c.now, throughput)
	}
}
