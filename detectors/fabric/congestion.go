package fabric

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// Congestion is fabric_congestion: a port spends much of its time paused or waiting to send.
type Congestion struct {
	detect.Switch `yaml:",inline"`
	// MinShare is the share of time that a port must spend paused or waiting to send.
	MinShare float64 `yaml:"min_share"`
	// WaitTick is the length of a tick of InfiniBand's PortXmitWait, which depends on the adapter.
	WaitTick time.Duration `yaml:"wait_tick"`
	// Sustain is how long the congestion must last.
	Sustain time.Duration `yaml:"sustain"`
}

// SetDefaults implements detect.Definition.
func (s *Congestion) SetDefaults() {
	s.MinShare, s.WaitTick, s.Sustain = 0.2, 4*time.Nanosecond, 40*time.Second
}

// Validate checks the thresholds.
func (s *Congestion) Validate() error {
	return cmp.Or(detect.Share("min_share", s.MinShare), detect.MoreThan("wait_tick", s.WaitTick, 0))
}

// Kind implements detect.Definition.
func (s *Congestion) Kind() (kind.Spec, []detect.Maker) {
	return describe(kind.Spec{Name: "fabric_congestion", Words: congestionWords}),
		[]detect.Maker{detect.On(detect.Ports, func(d *congestion) { d.settings = s })}
}

func congestionWords(f *event.Finding) kind.Words {
	doing := "waiting to send"
	if f.Signal == event.NetPause {
		doing = "paused by flow control"
	}
	return portWords(f, "is congested", "The port spends %.0f%% of its time %s, where %.0f%% is the limit.", f.Value, doing, f.Facts.Number("limit"))
}

type congestion struct {
	settings *Congestion
	Paused   stats.Counter `cbor:"paused,omitzero"`
	Waited   stats.Counter `cbor:"waited,omitzero"`
	// Blocked is when either counter last grew too fast.
	Blocked stats.Instant `cbor:"blocked,omitzero"`
}

func (d *congestion) Observe(c *detect.Check) {
	d.judge(c, &d.Paused, event.NetPause, time.Second)
	d.judge(c, &d.Waited, event.NetTransmitWait, d.settings.WaitTick)
}

func (d *congestion) judge(c *detect.Check, count *stats.Counter, signal event.Signal, unit time.Duration) {
	if _, known := c.ReadCounter(count, signal); !known || !count.Ready() {
		return
	}
	rate, span := count.Take()
	share := min(rate*unit.Seconds(), 1)
	bad := share >= d.settings.MinShare
	if bad {
		d.Blocked = c.At
	} else if d.Paused.Known && d.Waited.Known && c.At.Since(d.Blocked) < span {
		return // The other counter shows congestion over the same time.
	}
	c.Judge("", detect.BadIf(bad), c.Over(span), detect.Sustained(d.settings.Sustain), func() event.Finding {
		return event.Finding{Signal: signal, Value: 100 * share, Facts: event.Facts{"limit": 100 * d.settings.MinShare}}
	})
}
