package progress

import (
	"cmp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
)

// rankLevel is what is usual for one rank.
type rankLevel struct {
	Normal  stats.Trail `cbor:"normal,omitzero"`
	Slots   int         `cbor:"slots,omitzero"`
	Records int         `cbor:"records,omitzero"`
	Usual   float64     `cbor:"usual,omitzero"`
	Noise   float64     `cbor:"noise,omitzero"`
	Wait    float64     `cbor:"wait,omitzero"`
}

// standing compares one rank's times in one slot with that rank's usual times.
type standing struct {
	Rank   int    `cbor:"rank,omitzero"`
	Node   string `cbor:"node,omitzero"`
	Device string `cbor:"device,omitzero"`
	// Own is the time that the rank worked, and Wait the time that it waited for data.
	Own       float64 `cbor:"own,omitzero"`
	Usual     float64 `cbor:"usual,omitzero"`
	Wait      float64 `cbor:"wait,omitzero"`
	UsualWait float64 `cbor:"usual_wait,omitzero"`
	// Ratio is how much slower than usual the worse of the two makes it, or zero if that is unknown.
	Ratio   float64 `cbor:"ratio,omitzero"`
	Noise   float64 `cbor:"noise,omitzero"`
	Starved bool    `cbor:"starved,omitzero"`
}

const (
	levelSlots   = 60
	levelRecords = 12
	// peerSample ranks stand for all in a slot, and mostOutliers of the slowest are kept beside them.
	peerSample   = 15
	mostOutliers = 16
)

// rate compares the slot that the rank has just left with its usual times, and updates those.
func (l *rankLevel) rate(r *run.Rank, t *rankTimes, growth float64) standing {
	s := standing{Rank: r.Number, Node: r.Node, Device: r.Device, Own: t.Own.value(), Usual: l.Usual, Wait: t.Wait.value(), UsualWait: l.Wait}
	// If the rank does not time its own work, the step's time gives a scale for its data wait, but cannot show that the rank is slow.
	work := cmp.Or(s.Own, t.Step.value())
	if work == 0 {
		return s
	}
	if len(l.Normal) >= leastSlots && l.Records >= levelRecords {
		worked, waited := s.Own/l.Usual, 1+(s.Wait-l.Wait)/l.Usual
		s.Ratio, s.Noise, s.Starved = max(worked, waited), l.Noise/l.Usual, waited > 1 && waited-1 > (worked-1)*0.7
	}
	l.Slots++
	// A full baseline learns slowly, or it would follow a rank that heats up over minutes.
	if s.Ratio > 1+growth || len(l.Normal) == levelSlots && l.Slots%8 != 0 {
		return s
	}
	l.Normal.Push(work, levelSlots)
	l.Records += max(t.Own.Count, t.Step.Count)
	l.Wait += (s.Wait - l.Wait) / float64(min(len(l.Normal), 16))
	if stats.RefreshDue(l.Slots) {
		l.Usual = l.Normal.Median()
		l.Noise = max(l.Normal.Noise(), l.Normal.Spread(l.Usual))
	}
	return s
}

// peerGroup sums up the ranks of a slot in bounded space, whatever the order that they come in.
type peerGroup struct {
	Sample   []peer     `cbor:"sample,omitzero"`
	Outliers []standing `cbor:"outliers,omitzero"`
	// Slowest is the highest usual time of any rank.
	Slowest float64 `cbor:"slowest,omitzero"`
	Own     topTwo  `cbor:"own,omitzero"`
	Wait    topTwo  `cbor:"wait,omitzero"`
}

type peer struct {
	Rank  int     `cbor:"rank,omitzero"`
	Ratio float64 `cbor:"ratio,omitzero"`
}

// topTwo keeps the rank with the highest of some time, and the runner-up's time.
type topTwo struct {
	First  standing `cbor:"first,omitzero"`
	Top    float64  `cbor:"top,omitzero"`
	Second float64  `cbor:"second,omitzero"`
	Ranks  int      `cbor:"ranks,omitzero"`
}

func (o *topTwo) add(s *standing, v float64) {
	if v <= 0 {
		return
	}
	o.Ranks++
	if v > o.Top {
		o.First, o.Top, o.Second = *s, v, o.Top
	} else {
		o.Second = max(o.Second, v)
	}
}

// keepFirst inserts v into a sorted list of limited length.
func keepFirst[T any](list []T, v T, limit int, compare func(a, b T) int) []T {
	if len(list) == limit {
		if compare(v, list[limit-1]) >= 0 {
			return list
		}
		list = list[:limit-1]
	}
	i, _ := slices.BinarySearchFunc(list, v, compare)
	return slices.Insert(list, i, v)
}

func (g *peerGroup) add(s standing, growth float64) {
	g.Own.add(&s, s.Own)
	g.Wait.add(&s, s.Wait)
	if s.Ratio == 0 {
		return
	}
	g.Slowest = max(g.Slowest, s.Usual)
	// Ordering by a hash spreads the sample over the nodes.
	const golden = 0x9e3779b1
	g.Sample = keepFirst(g.Sample, peer{s.Rank, s.Ratio}, peerSample, func(a, b peer) int {
		return cmp.Compare(uint32(a.Rank)*golden, uint32(b.Rank)*golden)
	})
	if s.Ratio > 1+growth/2 {
		g.Outliers = keepFirst(g.Outliers, s, mostOutliers, func(a, b standing) int {
			return cmp.Or(cmp.Compare(b.Ratio, a.Ratio), cmp.Compare(a.Rank, b.Rank))
		})
	}
}

// typical is the median of how much the other ranks have slowed, and at least 1.
func (g *peerGroup) typical(except int) float64 {
	var room [peerSample]float64
	ratios := room[:0]
	for _, other := range g.Sample {
		if other.Rank != except {
			ratios = append(ratios, other.Ratio)
		}
	}
	return max(1, stats.Median(ratios))
}

// lag is a rank's excess over its peers in one slot.
type lag struct {
	standing
	// excess is in seconds a step, and share is that over what the rank should take.
	excess, share float64
	// enough is set when the lag is large enough to open a finding. A smaller one only keeps a finding open.
	enough, fromStart bool
}

// lags lists the ranks that have slowed more than their peers, by enough to hold the job up.
func (s *slot) lags(growth float64) []lag {
	g := s.Peers
	var lags []lag
	for _, o := range g.Outliers {
		typical := g.typical(o.Rank)
		l := lag{standing: o, excess: (o.Ratio - typical) * o.Usual, share: o.Ratio/typical - 1}
		holdsUp := o.Ratio*o.Usual > max(g.Slowest, g.Own.Top*2/3) && l.excess > min(s.Seconds/50, o.Usual)
		// When every loader starves, the rank with the least to compute grows most, and holds up nobody.
		outlasts := typical <= 1+growth && o.Own+o.Wait > (1+growth)*g.Own.Top || o.Wait > (1+growth)*g.Wait.Second+g.Own.Top-o.Own
		holdsUp = holdsUp && (!o.Starved || outlasts)
		l.enough = holdsUp && l.share > max(growth, 3*o.Noise)
		if l.share > growth/2 && len(g.Sample) > 1 {
			lags = append(lags, l)
		}
	}
	// A rank that was slow from its start has no past to show it, but stands alone over many equal peers.
	// The first and last ranks are let off, as they do the logging and hold the ends of a pipeline.
	const manyPeers, someWaiters = 8, 3
	alone := func(o *topTwo, scale float64, starved bool) {
		l := lag{standing: o.First, excess: o.Top - o.Second, enough: true, fromStart: true}
		l.share = l.excess / scale
		if scale <= 0 || l.share <= 2*growth || l.Rank == 0 || l.excess < s.Seconds/10 {
			return
		}
		l.Starved, l.Usual, l.UsualWait = starved, g.Own.Second, g.Wait.Second
		if i := slices.IndexFunc(lags, func(other lag) bool { return other.Rank == l.Rank }); i < 0 {
			lags = append(lags, l)
		} else if !lags[i].enough {
			lags[i] = l
		}
	}
	if g.Wait.Ranks >= someWaiters {
		alone(&g.Wait, s.Seconds-(g.Wait.Top-g.Wait.Second), true)
	}
	if g.Own.Ranks >= manyPeers && g.Own.First.Rank != s.Ranks-1 {
		alone(&g.Own, g.Own.Second, false)
	}
	return lags
}
