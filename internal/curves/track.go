package curves

import (
	"cmp"
	"slices"
	"sort"
)

const (
	// MaxPoints bounds a track. Beyond it, the time that a point covers is doubled and neighbours are merged.
	MaxPoints = 64
	// keptBreaks is how many changes of stage and gaps merging keeps: the stages first, and then the longest gaps.
	keptBreaks = 24
	// A silence is a gap if it lasts leastGap seconds, and gapFactor times as long as is usual.
	leastGap, gapFactor = 90, 3
)

// Track is samples over time.
type Track struct {
	// Points are in the order of time.
	Points []Point

	// Samples share a point if their times are equal but for the lowest shift bits.
	shift int64
	// usual is the longest recent time between samples.
	usual int64
}

// Point sums up the samples from one time to another, both included.
type Point struct {
	From, To            int64
	FirstStep, LastStep int64
	Values              [values]Value
	// AfterGap and NewStage say that no line leads here from the point before.
	AfterGap, NewStage bool
	// Mixed is set if it covers several stages, of which there were too many to keep apart.
	Mixed bool
}

// Silent reports whether a track that has no later sample would have a gap at a time.
func (t *Track) Silent(at int64) bool {
	return len(t.Points) == 0 || t.isGap(at-t.Points[len(t.Points)-1].To)
}

func (t *Track) isGap(silence int64) bool { return silence > max(leastGap, gapFactor*t.usual) }

// pointAt returns the point for a sample, which is good until the next call, and whether it is new.
func (t *Track) pointAt(at int64, newStage bool) (p *Point, began bool) {
	next := len(t.Points)
	if next > 0 && at < t.Points[next-1].From {
		next = sort.Search(next, func(i int) bool { return t.Points[i].From > at })
	}
	fresh := Point{From: at, To: at, NewStage: newStage}
	if next > 0 {
		p = &t.Points[next-1]
		if silence := at - p.To; silence > 0 {
			// The first silence shows what is usual.
			fresh.AfterGap = t.usual > 0 && t.isGap(silence)
			t.usual = max(silence, t.usual*7/8)
		}
		if !newStage && !fresh.AfterGap && (at <= p.To || at>>t.shift == p.From>>t.shift) {
			p.To = max(p.To, at)
			return p, false
		}
	}
	if len(t.Points) == MaxPoints {
		t.coarsen()
		next = sort.Search(len(t.Points), func(i int) bool { return t.Points[i].From > at })
		if next > 0 && !newStage && at <= t.Points[next-1].To {
			return &t.Points[next-1], false
		}
	}
	t.Points = slices.Insert(t.Points, next, fresh)
	return &t.Points[next], true
}

// coarsen makes room for a point.
func (t *Track) coarsen() {
	for {
		kept, merged := t.breaks(), t.Points[:1]
		for i, p := range t.Points[1:] {
			if last := &merged[len(merged)-1]; !slices.Contains(kept, i+1) && p.From>>t.shift == last.From>>t.shift {
				last.merge(&p)
			} else {
				merged = append(merged, p)
			}
		}
		if t.Points = merged; len(merged) < MaxPoints {
			return
		}
		t.shift++
	}
}

// breaks lists the points that must not be merged with the one before.
func (t *Track) breaks() (places []int) {
	for i := len(t.Points) - 1; i > 0; i-- {
		if t.Points[i].NewStage || t.Points[i].AfterGap {
			places = append(places, i)
		}
	}
	weight := func(i int) int64 {
		if t.Points[i].NewStage {
			return 1 << 62
		}
		return t.Points[i].From - t.Points[i-1].To
	}
	slices.SortStableFunc(places, func(a, b int) int { return cmp.Compare(weight(b), weight(a)) })
	return places[:min(len(places), keptBreaks)]
}

func (p *Point) merge(later *Point) {
	p.To, p.LastStep, p.Mixed = max(p.To, later.To), later.LastStep, p.Mixed || later.Mixed || later.NewStage
	for i := range p.Values {
		p.Values[i].merge(later.Values[i])
	}
}
