package curves

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Packed is a summary as it is stored with its job, with values rounded to about three figures. An empty one is nil.
type Packed []byte

// The first number of an encoding says what follows. These are stored, and keep their meaning.
const formatRounded, formatExact = 1, 2

// roundedBits are dropped from a float32, which leaves 11 bits of its fraction.
const roundedBits = 12

var errDamaged = errors.New("a run's curves are damaged, or from a newer jobwatch")

// Pack returns the summary in its small form.
func (s Summary) Pack() Packed {
	if s.IsZero() {
		return nil
	}
	return s.encode(formatRounded)
}

// Unpack returns the summary.
func (p Packed) Unpack() (s Summary, err error) {
	if len(p) > 0 {
		err = s.UnmarshalBinary(p)
	}
	return s, err
}

// Covers reports whether each track begins no later, and ends no sooner, than another summary's. What is damaged counts as empty.
func (p Packed) Covers(other Packed) bool {
	covers := func(a, b []Point) bool {
		return len(b) == 0 || len(a) > 0 && a[0].From <= b[0].From && a[len(a)-1].To >= b[len(b)-1].To
	}
	a, _ := p.Unpack()
	b, _ := other.Unpack()
	return covers(a.Steps.Points, b.Steps.Points) && covers(a.GPUs.Points, b.GPUs.Points)
}

// MarshalBinary loses nothing, so that an engine goes on from a snapshot as if it had never stopped.
func (s Summary) MarshalBinary() ([]byte, error) { return s.encode(formatExact), nil }

// UnmarshalBinary reads either form.
func (s *Summary) UnmarshalBinary(data []byte) error {
	c := codec{data: data, reading: true}
	*s = Summary{}
	if c.summary(s); c.failed || len(c.data) > 0 {
		*s = Summary{}
		return errDamaged
	}
	return nil
}

func (s *Summary) encode(format int64) []byte {
	c := codec{format: format}
	c.summary(s)
	return c.data
}

// codec reads or writes, so that the layout is spelt out once. Each number is a varint of its difference from a like one before it.
type codec struct {
	data            []byte
	format          int64
	reading, failed bool
}

func (c *codec) summary(s *Summary) {
	if c.number(&c.format, 0); c.format != formatRounded && c.format != formatExact {
		c.failed = true
		return
	}
	c.track(&s.Steps, true)
	c.track(&s.GPUs, false)
	list(c, &s.Stages, MaxStages, func(stage, before *Stage) {
		// The order of these is stored.
		works := [...]event.Work{"", event.WorkTrain, event.WorkCompute, event.WorkPrepare}
		var work int64
		for i := range works {
			if works[i] == stage.Work {
				work = int64(i)
			}
		}
		if c.number(&work, 0); c.reading {
			stage.Work = works[uint64(work)%uint64(len(works))]
		}
		c.number(&stage.Ordinal, before.Ordinal)
		c.number(&stage.From, before.To)
		c.number(&stage.To, stage.From)
		c.number(&stage.FirstStep, 0)
		c.number(&stage.LastStep, stage.FirstStep)
		c.number(&stage.Planned, stage.LastStep)
		c.number(&stage.number, 0)
		c.flags(&stage.fromSDK)
	})
}

func (c *codec) track(t *Track, steps bool) {
	c.number(&t.shift, 0)
	c.number(&t.usual, 0)
	c.failed = c.failed || t.shift < 0 || t.shift > 63
	var means [values]int64
	list(c, &t.Points, MaxPoints, func(p, before *Point) {
		v := &p.Values
		has := [values]bool{v[0].Count > 0, v[1].Count > 0, v[2].Count > 0}
		c.flags(&has[0], &has[1], &has[2], &p.AfterGap, &p.NewStage, &p.Mixed, &v[0].NotFinite, &v[1].NotFinite, &v[2].NotFinite)
		c.number(&p.From, before.To)
		c.number(&p.To, p.From)
		if steps {
			c.number(&p.FirstStep, before.LastStep)
			c.number(&p.LastStep, p.FirstStep)
		}
		for i := range v {
			switch {
			case !has[i]:
			case c.format == formatExact:
				c.number(&v[i].Count, before.Values[i].Count)
				c.exact(&v[i].sum, before.Values[i].sum)
				c.exact(&v[i].Peak, before.Values[i].Peak)
			default:
				c.rounded(&v[i], &means[i])
			}
		}
	})
}

func list[T any](c *codec, items *[]T, most int64, item func(this, before *T)) {
	n := int64(len(*items))
	if c.number(&n, 0); n < 0 || n > most {
		c.failed = true
		return
	}
	if c.reading && n > 0 {
		*items = make([]T, n)
	}
	before := new(T)
	for i := range *items {
		item(&(*items)[i], before)
		before = &(*items)[i]
	}
}

func (c *codec) number(n *int64, like int64) {
	if !c.reading {
		c.data = binary.AppendVarint(c.data, *n-like)
	} else if difference, size := binary.Varint(c.data); size > 0 {
		*n, c.data = like+difference, c.data[size:]
	} else {
		c.failed = true
	}
}

func (c *codec) flags(flags ...*bool) {
	var bits int64
	for i, flag := range flags {
		if *flag {
			bits |= 1 << i
		}
	}
	if c.number(&bits, 0); c.reading {
		for i, flag := range flags {
			*flag = bits>>i&1 == 1
		}
	}
}

func (c *codec) exact(v *float64, like float64) {
	bits := int64(math.Float64bits(*v))
	if c.number(&bits, int64(math.Float64bits(like))); c.reading {
		*v = math.Float64frombits(uint64(bits))
	}
}

// rounded keeps a value's mean and peak, and not how many readings it had.
func (c *codec) rounded(v *Value, lastMean *int64) {
	round := func(f float64) int64 {
		return (int64(math.Float32bits(float32(f))) + 1<<(roundedBits-1)) >> roundedBits
	}
	expand := func(bits int64) float64 { return float64(math.Float32frombits(uint32(bits << roundedBits))) }
	mean, peak := round(v.Mean()), round(v.Peak)
	c.number(&mean, *lastMean)
	c.number(&peak, mean)
	if *lastMean = mean; c.reading {
		v.Count, v.sum, v.Peak = 1, expand(mean), expand(peak)
		c.failed = c.failed || !(math.Abs(v.sum)+math.Abs(v.Peak) <= 2*math.MaxFloat32)
	}
}
