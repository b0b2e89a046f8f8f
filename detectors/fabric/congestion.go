package fabric

import (
	"errors"
	"math"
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
	// WaitTick is the length of a tick of InfiniBand's PortXmitWait. With 0 it is the time of 64 bits at the port's rate, or 4 ns if that is unknown.
	WaitTick time.Duration `yaml:"wait_tick"`
	// Sustain is how long the congestion must last.
	Sustain time.Duration `yaml:"sustain"`
}

// SetDefaults implements detect.Definition.
func (s *Congestion) SetDefaults() {
	s.MinShare, s.Sustain = 0.2, 40*time.Second
}

// Validate checks the thresholds.
func (s *Congestion) Validate() error {
	if s.WaitTick < 0 {
		return errors.New("wait_tick cannot be negative")
	}
	return detect.Share("min_share", s.MinShare)
}

// Kind implements detect.Definition.
func (s *Congestion) Kind() (kind.Spec, []detect.Maker) {
	return describe(kind.Spec{Name: "fabric_congestion", Words: congestionWords}),
		[]detect.Maker{detect.On(detect.Ports, func(d *congestion) { d.settings = s })}
}

func congestionWords(f *event.Finding) kind.Words {
	if f.Facts.Is("filled") {
		return portWords(f, "is congested", "The port spends at least %.0f%% of its time waiting to send. "+
			"That has filled its counter, which shows nothing more until it is reset.", f.Value)
	}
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
	// Gbps is the port's rate, if that is known.
	Gbps float32 `cbor:"gbps,omitzero"`
}

func (d *congestion) Observe(c *detect.Check) {
	if rate, ok := c.Event.Values.Get(event.NetLinkRate); ok {
		d.Gbps = float32(rate)
	}
	d.judgeFilled(c)
	d.judge(c, &d.Paused, event.NetPause, 1)
	d.judge(c, &d.Waited, event.NetTransmitWait, d.tick())
}

// tick is the seconds that one count of PortXmitWait stands for. NVIDIA's formula for its current adapters makes that 64 bits of lost bandwidth.
func (d *congestion) tick() float64 {
	switch {
	case d.settings.WaitTick > 0:
		return d.settings.WaitTick.Seconds()
	case d.Gbps > 0:
		return 64 / (1e9 * float64(d.Gbps))
	}
	return 4e-9
}

// judgeFilled takes the poll at which PortXmitWait sticks at the top of its 32 bits. Heavy congestion
// gets there long before it has lasted for Sustain, so what has been seen by then must do.
func (d *congestion) judgeFilled(c *detect.Check) {
	const top = math.MaxUint32
	w := &d.Waited
	if !w.Known || w.Feed != c.Feed || w.Total >= top {
		return
	}
	total, given := c.Event.Values.Get(event.NetTransmitWait)
	if pinned, _ := c.Event.Values.Get(event.NetSaturated); total != top && (given || pinned == 0) {
		return
	}
	left, span := top-w.Total, c.At.Since(w.At)
	*w = stats.Counter{}
	if span <= 0 || span > c.Gap {
		return
	}
	share := left * d.tick() / span.Seconds()
	// On a fast link the whole counter holds less than MinShare of one poll. Then most of it, used up at once, is the most that can be seen.
	atOnce := d.Gbps > 0 && share <= 1 && left >= 0.75*top && span <= time.Minute
	if a := c.Alarm(""); a != nil && a.Last == d.Blocked {
		share = min(max(share, d.settings.MinShare), 1) // The last verdict was already bad.
	} else if !atOnce {
		return
	}
	f := onLink(c, event.Finding{Signal: event.NetTransmitWait, Value: 100 * share, Facts: event.Facts{"filled": true}})
	if c.IsOpen("") {
		c.Change("", f)
	}
	c.Judge("", detect.Bad, c.Over(span), detect.Proof{}, func() event.Finding { return f })
}

func (d *congestion) judge(c *detect.Check, count *stats.Counter, signal event.Signal, unitSeconds float64) {
	if _, known := c.ReadCounter(count, signal); !known || !count.Ready() {
		return
	}
	rate, span := count.Take()
	share := min(rate*unitSeconds, 1)
	bad := share >= d.settings.MinShare
	if bad {
		d.Blocked = c.At
	} else if d.Paused.Known && d.Waited.Known && c.At.Since(d.Blocked) < span {
		return // The other counter shows congestion over the same time.
	}
	c.Judge("", detect.BadIf(bad), c.Over(span), detect.Sustained(d.settings.Sustain), func() event.Finding {
		return onLink(c, event.Finding{Signal: signal, Value: 100 * share, Facts: event.Facts{"limit": 100 * d.settings.MinShare}})
	})
}
