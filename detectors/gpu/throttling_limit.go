package gpu

import (
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const (
	// powerLimited is the variant for a GPU that is slowed by a power limit far under its peers'.
	powerLimited = "power_limit"
	// farUnder is the share of its peers' limit at which a GPU's own is no longer a tuning.
	farUnder = 0.8
)

func powerLimitWords(f *event.Finding) kind.Words {
	limits := fmt.Sprintf("It gives the power cap as the reason, while it draws %.0f W against a usual %.0f W.", f.Facts.Number("watts"), f.Facts.Number("usual_watts"))
	if peers := f.Facts.Number("peers_limit"); peers > 0 {
		limits = fmt.Sprintf("Its power limit is %.0f W, where its peers' is %.0f W.", f.Facts.Number("watts"), peers)
	}
	return kind.Words{Subject: "GPU " + f.Device, Predicate: "is held back by a low power limit", Summary: words.Sentences(clockWords(f), limits)}
}

// capped reports whether the GPU draws all that it may.
func (t *throttle) capped(s *clockSample) bool {
	return t.PowerLimit > 0 && s.power >= 0.95*float64(t.PowerLimit)
}

// lowLimit returns the power limit of the node's other cards of this model, if the GPU's own is far under it.
func (t *throttle) lowLimit(c *detect.Check) (peersLimit float64, low bool) {
	var room [16]float64
	limits := room[:0]
	for peer := range t.sameModel(c) {
		if peer.PowerLimit > 0 && len(limits) < len(room) {
			limits = append(limits, float64(peer.PowerLimit))
		}
	}
	// GPUs that are not known to be of one model are compared only when several agree.
	if len(limits) < 2 && c.Device.Model == "" {
		return 0, false
	}
	peersLimit = stats.Median(limits)
	return peersLimit, float64(t.PowerLimit) <= farUnder*peersLimit
}

// judgePowerLimit reports whether the GPU is pressing against a limit far under its peers'. That is a fault when it costs clock.
func (t *throttle) judgePowerLimit(c *detect.Check, s clockSample, busy bool) bool {
	pressing := busy && (t.capped(&s) || s.bits&event.ThrottlePowerCap != 0)
	if !pressing && c.Alarm(powerLimited) == nil {
		return false
	}
	peersLimit, stated := t.lowLimit(c)
	slowed := false
	if stated {
		slowed = t.slowerThanUncapped(c, &s)
	} else if pressing {
		slowed = t.cappedUnstated(c, &s)
	}
	v := detect.BadIf(pressing && slowed)
	if v == detect.Clear && (stated || !busy) && c.IsOpen(powerLimited) {
		v = detect.Unknown // A light load says nothing of the limit.
	}
	c.Judge(powerLimited, v, c.AtOnce(), detect.Sustained(t.settings.Sustain), func() event.Finding {
		f := s.finding(s.dropped(severeDrop))
		f.Variant, f.Facts["watts"], f.Facts["usual_watts"] = powerLimited, s.power, s.usualPower
		if stated {
			f.Facts["watts"], f.Facts["peers_limit"] = float64(t.PowerLimit), peersLimit
		}
		if s.clock == 0 {
			f.Signal, f.Value, f.Usual = event.GPUPowerLimit, float64(t.PowerLimit), peersLimit
		}
		return f
	})
	return pressing && (stated || slowed)
}

// slowerThanUncapped holds the clock against the GPU's own past, and against the peers with a higher limit.
func (t *throttle) slowerThanUncapped(c *detect.Check, s *clockSample) bool {
	for peer := range t.sameModel(c) {
		if usual, ok := peer.UsualClock.Usual(); ok && peer.PowerLimit > t.PowerLimit && usual > s.reference {
			s.reference, s.against = usual, "peers"
		}
	}
	if s.reference == 0 && t.MaxClock > 0 {
		s.reference, s.against = t.topClock(), "top"
	}
	return s.clock == 0 || s.dropped(t.settings.MinDrop)
}

// cappedUnstated finds a cap that the reported limit does not show, such as a chassis's: the GPU gives the
// power cap as its reason, while it draws far less than it may, and far less than goes with its usual clock.
func (t *throttle) cappedUnstated(c *detect.Check, s *clockSample) bool {
	const farLess = 2.0 / 3
	if s.bits != event.ThrottlePowerCap || s.power == 0 || t.PowerLimit > 0 && s.power > farLess*float64(t.PowerLimit) {
		return false
	}
	// With no limit to go by, only a peer can show that the whole node has not been turned down.
	if t.PowerLimit == 0 && !t.peerDraws(c, s.power/farLess) {
		return false
	}
	t.widenReference(c, s)
	return s.power <= farLess*s.usualPower && s.dropped(max(t.settings.MinDrop, boostShare))
}

func (t *throttle) peerDraws(c *detect.Check, watts float64) bool {
	for peer := range t.sameModel(c) {
		if float64(peer.Power.Value) >= watts {
			return true
		}
	}
	return false
}
