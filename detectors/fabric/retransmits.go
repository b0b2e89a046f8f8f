package fabric

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Retransmits is retransmit_spike: a port sends far more packets again than it usually does.
type Retransmits struct {
	detect.Switch `yaml:",inline"`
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

// SetDefaults implements detect.Definition.
func (s *Retransmits) SetDefaults() {
	*s = Retransmits{Factor: 5, MinRatio: 0.002, MaxRatio: 0.1, MinPerSecond: 5, Sustain: 30 * time.Second}
}

// Validate checks the thresholds.
func (s *Retransmits) Validate() error {
	return cmp.Or(detect.MoreThan("factor", s.Factor, 1), detect.Share("min_ratio", s.MinRatio), detect.Share("max_ratio", s.MaxRatio),
		detect.MoreThan("min_per_second", s.MinPerSecond, 0))
}

// Kind implements detect.Definition.
func (s *Retransmits) Kind() (kind.Spec, []detect.Maker) {
	return describe(kind.Spec{Name: "retransmit_spike", Words: retransmitWords, Explains: append(stopsJobs(kind.Indirect), upsetsNode)}),
		[]detect.Maker{detect.On(detect.Ports, func(d *retransmits) { d.settings = s })}
}

func retransmitWords(f *event.Finding) kind.Words {
	return portWords(f, "is retransmitting packets", "%.3g%% of packets are sent again (%.0f a second)%s.",
		f.Value, f.Facts.Number("per_second"), words.If(f.Facts.Is("usual_known"), ", against a usual %.2g%%", f.Usual))
}

const (
	// busyPackets a second make a ratio worth learning, and idlePackets one too coarse to judge.
	busyPackets = 500
	idlePackets = 20
	// packetBytes stands in for a packet count that the source lacks. It errs towards silence.
	packetBytes = 1500
	// peerRatio is the ratio from which a port is compared with its peers, and not only with its own past.
	peerRatio = 0.01
)

type retransmits struct {
	settings   *Retransmits
	PerPacket  stats.Meter    `cbor:"per_packet,omitzero"`
	HasPackets bool           `cbor:"has_packets,omitzero"`
	Usual      stats.Baseline `cbor:"usual,omitzero"`
}

func (r *retransmits) Observe(c *detect.Check) {
	c.ReadCounter(&r.PerPacket.Top, event.NetRetransmits)
	if packets, ok := c.Event.Values.Get(event.NetTransmitPackets); ok {
		if !r.HasPackets {
			r.HasPackets, r.PerPacket.Bottom = true, stats.Counter{}
		}
		r.PerPacket.Bottom.Read(event.NetTransmitPackets, packets, c.Reading())
	} else if !r.HasPackets {
		c.ReadCounter(&r.PerPacket.Bottom, event.NetTransmitBytes)
	}
	resent, sent, span, ok := r.PerPacket.Take()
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
	usual, known := c.Usual(&r.Usual)
	if ratio >= peerRatio {
		if peers, ok := peersRatio(c); ok && (!known || peers < usual) {
			usual, known = peers, true
		}
	}
	s := r.settings
	matters := resent >= s.MinPerSecond
	bad := matters && ratio >= s.MinRatio && (ratio >= s.MaxRatio || known && ratio >= s.Factor*usual)
	alarm := c.Judge("", detect.BadIf(bad), c.Over(span), detect.Sustained(s.Sustain), func() event.Finding {
		return onLink(c, event.Finding{Signal: event.NetRetransmits, Value: 100 * ratio, Usual: 100 * usual, Facts: event.Facts{"per_second": resent, "usual_known": known}})
	})
	if alarm == nil && (sent >= busyPackets || matters && ratio > 0) {
		r.Usual.Learn(c.At, ratio)
	}
}

func peersRatio(c *detect.Check) (float64, bool) {
	var room [16]float64
	ratios := room[:0]
	for _, peer := range c.Node.Ports {
		b := &detect.StateOf[retransmits](&peer.Subject).Usual
		if usual, ok := b.Usual(); ok && len(ratios) < len(room) && alike(c.Device, peer) && b.Current(c.At) {
			ratios = append(ratios, usual)
		}
	}
	return stats.Median(ratios), len(ratios) >= 2
}
