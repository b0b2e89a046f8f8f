package detectors

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// RetransmitSettings are the thresholds of retransmit_spike.
type RetransmitSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
	// Factor is how many times the usual ratio of retransmits to packets makes a spike.
	Factor float64 `yaml:"factor"`
	// MinRatio is the ratio under which nothing is a spike.
	MinRatio float64 `yaml:"min_ratio"`
	// MaxRatio is the ratio that is a spike whatever is usual.
	MaxRatio float64 `yaml:"max_ratio"`
	// MinPerSecond is the fewest retransmits a second that matter.
	MinPerSecond float64 `yaml:"min_per_second"`
	// Sustain is how long the spike must last.
	Sustain time.Duration `yaml:"sustain"`
}

// Validate checks the thresholds.
func (s RetransmitSettings) Validate() error {
	return cmp.Or(moreThan("factor", s.Factor, 1), aShare("min_ratio", s.MinRatio), aShare("max_ratio", s.MaxRatio),
		moreThan("min_per_second", s.MinPerSecond, 0), notNegative("sustain", s.Sustain))
}

const (
	// busyPackets a second make a ratio worth learning, and idlePackets one too coarse to judge.
	busyPackets = 500
	idlePackets = 20
	// packetBytes stands in for a packet count that the source lacks. It errs towards silence.
	packetBytes = 1500
	// peerRatio is where a port is held to its peers' ratio as well as its own.
	peerRatio = 0.01
)

type retransmits struct {
	PerPacket  meter
	HasPackets bool
	Usual      baseline
}

func (p *port) judgeRetransmits(c *check) {
	r, settings := &p.Retransmits, &c.settings.RetransmitSpike
	c.readCounter(&r.PerPacket.Top, event.NetRetransmits)
	if packets, ok := c.event.Values.Get(event.NetTransmitPackets); ok {
		if !r.HasPackets {
			r.HasPackets, r.PerPacket.Bottom = true, counter{}
		}
		r.PerPacket.Bottom.read(event.NetTransmitPackets, packets, c.reading())
	} else if !r.HasPackets {
		c.readCounter(&r.PerPacket.Bottom, event.NetTransmitBytes)
	}
	resent, sent, span, ok := r.PerPacket.take()
	if !ok {
		return
	}
	if !r.HasPackets {
		sent /= packetBytes
	}
	var ratio float64
	if sent >= idlePackets {
		ratio = min(resent/sent, 1)
	}
	usual, known := c.usual(&r.Usual, event.RetransmitSpike, "")
	if ratio >= peerRatio {
		if peers, ok := p.peersRatio(c); ok && (!known || peers < usual) {
			usual, known = peers, true
		}
	}
	matters := resent >= settings.MinPerSecond
	bad := matters && ratio >= settings.MinRatio && (ratio >= settings.MaxRatio || known && ratio >= settings.Factor*usual)
	need := proof{lasting: settings.Sustain, samples: 2}
	under := c.judge(event.RetransmitSpike, "", badIf(bad), c.over(span), need, func() event.Finding {
		summary := fmt.Sprintf("%.3g%% of packets are sent again (%.0f a second)", 100*ratio, resent)
		if known {
			summary += fmt.Sprintf(", against a usual %.2g%%", 100*usual)
		}
		return event.Finding{
			Signal: event.NetRetransmits, Value: 100 * ratio, Usual: 100 * usual,
			Headline: portSubject(c) + " is retransmitting packets", Summary: summary + ".",
		}
	})
	if under == nil && (sent >= busyPackets || matters && ratio > 0) {
		r.Usual.learn(c.now, ratio)
	}
}

func (p *port) peersRatio(c *check) (float64, bool) {
	var room [16]float64
	ratios := room[:0]
	for _, peer := range c.node.Ports {
		b := &peer.Retransmits.Usual
		if usual, ok := b.usual(); ok && len(ratios) < len(room) && p.like(peer) && minuteOf(c.now)-b.Minute <= 2 {
			ratios = append(ratios, usual)
		}
	}
	return middleOf(ratios), len(ratios) >= 2
}
