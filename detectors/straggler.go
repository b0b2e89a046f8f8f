package detectors

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// rankLevel is what is usual for one rank.
type rankLevel struct {
	Normal             trail
	Slots, Records     int
	Usual, Noise, Wait float64
}

// standing is one rank's slot, against its own past.
type standing struct {
	Rank         int
	Node, Device string
	// Own is the time that the rank worked, and Wait the time that it waited for data.
	Own, Usual, Wait, UsualWait float64
	// Ratio is how much slower than usual the worse of the two makes it, or zero if that is unknown.
	Ratio, Noise float64
	Starved      bool
}

const (
	levelSlots   = 60
	levelRecords = 12
	// peerSample ranks stand for all in a slot, and mostOutliers of the slowest are kept beside them.
	peerSample   = 15
	mostOutliers = 16
)

// rate sums up the slot that the rank has just left, and learns from it.
func (l *rankLevel) rate(p *pass, r *rankState) standing {
	t := &r.Times
	s := standing{Rank: r.Number, Node: r.Node, Device: r.Device, Own: t.Own.value(), Usual: l.Usual, Wait: t.Wait.value(), UsualWait: l.Wait}
	// Without a time of its own a rank has only the step's, which is a scale for its wait but no evidence.
	work := cmp.Or(s.Own, t.Step.value())
	if work == 0 {
		return s
	}
	if len(l.Normal) >= leastSlots && l.Records >= levelRecords {
		worked, waited := s.Own/l.Usual, 1+(s.Wait-l.Wait)/l.Usual
		s.Ratio, s.Noise, s.Starved = max(worked, waited), l.Noise/l.Usual, waited > 1 && waited-1 > (worked-1)*0.7
	}
	// A full baseline learns slowly, or it would follow a rank that heats up over minutes.
	if l.Slots++; s.Ratio > 1+p.Job.Straggler.Growth || len(l.Normal) == levelSlots && l.Slots%8 != 0 {
		return s
	}
	l.Normal.push(work, levelSlots)
	l.Records += max(t.Own.Count, t.Step.Count)
	l.Wait += (s.Wait - l.Wait) / float64(min(len(l.Normal), 16))
	if refresh(l.Slots) {
		l.Usual = l.Normal.median()
		l.Noise = max(l.Normal.noise(), l.Normal.spread(l.Usual))
	}
	return s
}

// peerGroup sums up the ranks of a slot in bounded space, whatever the order that they come in.
type peerGroup struct {
	Sample   []peer
	Outliers []standing
	// Slowest is the highest usual time of any rank.
	Slowest   float64
	Own, Wait podium
}

type peer struct {
	Rank  int
	Ratio float64
}

// podium keeps the rank with the highest of some time, and the runner-up's time.
type podium struct {
	First       standing
	Top, Second float64
	Ranks       int
}

func (o *podium) add(s *standing, v float64) {
	if v <= 0 {
		return
	}
	if o.Ranks++; v > o.Top {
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

func (g *peerGroup) add(p *pass, s standing) {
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
	if s.Ratio > 1+p.Job.Straggler.Growth/2 {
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
	return max(1, middleOf(ratios))
}

// lag is a rank's excess over its peers in one slot.
type lag struct {
	standing
	// excess is in seconds a step, and share is that over what the rank should take.
	excess, share float64
	// enough is set when the lag counts towards a finding, and not only against ending one.
	enough, fromStart bool
}

// lags lists the ranks that have slowed more than their peers, by enough to hold the job up.
func (s *slot) lags(growth float64) []lag {
	g := &s.Peers
	var lags []lag
	for _, o := range g.Outliers {
		typical := g.typical(o.Rank)
		l := lag{standing: o, excess: (o.Ratio - typical) * o.Usual, share: o.Ratio/typical - 1}
		holdsUp := o.Ratio*o.Usual > max(g.Slowest, g.Own.Top*2/3) && l.excess > min(s.Seconds/50, o.Usual)
		// When every loader starves, the rank with the least to compute grows most, and holds up nobody.
		outlasts := typical <= 1+growth && o.Own+o.Wait > (1+growth)*g.Own.Top || o.Wait > (1+growth)*g.Wait.Second+g.Own.Top-o.Own
		holdsUp = holdsUp && (!o.Starved || outlasts)
		if l.enough = holdsUp && l.share > max(growth, 3*o.Noise); l.share > growth/2 && len(g.Sample) > 1 {
			lags = append(lags, l)
		}
	}
	// A rank that was slow from its start has no past to show it, but stands alone over many equal peers.
	// The first and last ranks are let off, as they do the logging and hold the ends of a pipeline.
	const manyPeers, someWaiters = 8, 3
	alone := func(o *podium, scale float64, starved bool) {
		l := lag{standing: o.First, excess: o.Top - o.Second, enough: true, fromStart: true}
		if l.share = l.excess / scale; scale <= 0 || l.share <= 2*growth || l.Rank == 0 || l.excess < s.Seconds/10 {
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

// suspect is a rank that has lagged of late.
type suspect struct {
	Rank  int
	Slow  marks
	Alarm alarm
}

func (c *comparison) judgeStragglers(p *pass, s *slot) {
	if s.Ranks < 2 || 2*s.Ranks <= c.Known {
		return
	}
	lags := s.lags(p.Job.Straggler.Growth)
	for _, l := range lags {
		known := slices.ContainsFunc(c.Suspects, func(u *suspect) bool { return u.Rank == l.Rank })
		if l.enough && !known && len(c.Suspects) < 2*mostOutliers {
			c.Suspects = append(c.Suspects, &suspect{Rank: l.Rank})
		}
	}
	for _, u := range c.Suspects {
		var l lag
		if i := slices.IndexFunc(lags, func(l lag) bool { return l.Rank == u.Rank }); i >= 0 {
			l = lags[i]
		} else if s.Ranks < c.Known && u.Alarm.open() {
			continue // it may be the one that is missing
		}
		count := u.Slow.add(l.enough, s.From, slotWindow)
		if u.Alarm.open() {
			u.Alarm.follow(p, l.share > 0 && (count > 1 || !l.enough && u.Alarm.Clear == 0), s.From.At)
		} else if l.enough && count >= badSlots {
			u.Alarm.raise(p, l.describe(s), u.Slow.Times[0], s.To)
		}
	}
	c.Suspects = slices.DeleteFunc(c.Suspects, func(u *suspect) bool { return u.Slow.Bits == 0 && !u.Alarm.open() })
}

func (l *lag) describe(s *slot) event.Finding {
	rank := rankState{Number: l.Rank, Node: l.Node, Device: l.Device}
	f := event.Finding{
		Kind: event.Straggler, Severity: event.Warning, Signal: event.ComputeSeconds, Value: l.Own, Usual: l.Usual,
		Headline: fmt.Sprintf("is held up by %s, which is %.0f%% slower than its peers", &rank, 100*l.share),
		Waste:    min(l.excess/max(s.Seconds, l.excess+l.Usual), 1),
	}
	rank.blame(&f)
	does, against := "computes for", "its usual %s, and the other ranks have not slowed as much"
	if l.Starved {
		does, f.Signal, f.Value, f.Usual = "waits for data for", event.DataWaitSeconds, l.Wait, l.UsualWait
	}
	if l.fromStart {
		against = "at most %s on every other rank"
	}
	f.Summary = fmt.Sprintf("%s %s %s a step, against "+against+".", capitalised(rank.String()), does, secondsInWords(f.Value), secondsInWords(f.Usual))
	return f
}
