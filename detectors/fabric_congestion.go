package detectors

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// CongestionSettings are the thresholds of fabric_congestion.
type CongestionSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
	// MinShare is the share of time that a port must spend paused or waiting to send.
	MinShare float64 `yaml:"min_share"`
	// WaitTick is the length of a tick of InfiniBand's PortXmitWait, which depends on the adapter.
	WaitTick time.Duration `yaml:"wait_tick"`
	// Sustain is how long the congestion must last.
	Sustain time.Duration `yaml:"sustain"`
}

// Validate checks the thresholds.
func (s CongestionSettings) Validate() error {
	return cmp.Or(aShare("min_share", s.MinShare), moreThan("wait_tick", s.WaitTick, 0), notNegative("sustain", s.Sustain))
}

type congestion struct {
	Paused, Waited counter
	// Blocked is when either counter last grew too fast.
	Blocked instant
}

func (g *congestion) judge(c *check) {
	g.judgeCounter(c, &g.Paused, event.NetPause, 1, "paused by flow control")
	g.judgeCounter(c, &g.Waited, event.NetTransmitWait, c.settings.FabricCongestion.WaitTick.Seconds(), "waiting to send")
}

func (g *congestion) judgeCounter(c *check, count *counter, signal event.Signal, unitSeconds float64, doing string) {
	if _, known := c.readCounter(count, signal); !known || !count.ripe() {
		return
	}
	settings := &c.settings.FabricCongestion
	rate, span := count.take()
	share := min(rate*unitSeconds, 1)
	bad := share >= settings.MinShare
	if bad {
		g.Blocked = c.now
	} else if g.Paused.Known && g.Waited.Known && c.now.since(g.Blocked) < span {
		return // the other counter shows congestion over the same time
	}
	need := proof{lasting: settings.Sustain, samples: 2}
	c.judge(event.FabricCongestion, "", badIf(bad), c.over(span), need, func() event.Finding {
		return event.Finding{
			Signal: signal, Value: 100 * share, Headline: portSubject(c) + " is congested",
			Summary: fmt.Sprintf("The port spends %.0f%% of its time %s, where %.0f%% is the limit.", 100*share, doing, 100*settings.MinShare),
		}
	})
}
