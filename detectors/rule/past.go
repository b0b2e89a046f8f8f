package rule

import (
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/condition"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// past has a cell for each of a condition's terms. It is empty while each event says all that the condition needs.
type past []cell

type cell struct {
	Value   float64 `cbor:"value,omitzero"`
	Known   bool    `cbor:"known,omitzero"`
	AtLeast bool    `cbor:"at_least,omitzero"`
	// Until is when the value is too old to be used. Zero is never.
	Until stats.Instant `cbor:"until,omitzero"`
	// Earlier are the last values or, for a record, the record.
	Earlier stats.Trail `cbor:"earlier,omitzero"`
	Growth  *growth     `cbor:"growth,omitzero"`
}

// input is what one event says.
type input struct {
	values  event.Values
	metrics event.Metrics
	// Reading has no Gap if the values hold until the next ones, as a job's do.
	stats.Reading
}

func (in *input) get(t *condition.Term) (float64, bool) {
	if t.Signal == 0 {
		return in.metrics.Get(t.Text)
	}
	return in.values.Get(t.Signal)
}

// readings is room for those of any condition.
type readings [condition.MaxTerms]condition.Reading

// read takes in an event, and returns what is now known of each term.
func (p *past) read(terms []condition.Term, in *input, room *readings) []condition.Reading {
	all, whole := room[:len(terms)], len(*p) == 0
	for i := range terms {
		all[i] = condition.Reading{}
		if terms[i].Function == "" {
			all[i].Number, all[i].Known = in.get(&terms[i])
		}
		whole = whole && all[i].Known
	}
	if whole {
		return all
	}
	if len(*p) != len(terms) {
		*p = make(past, len(terms))
	}
	// Until the last loop, Known says that this event gave the term a new value.
	for i := range terms {
		t, c := &terms[i], &(*p)[i]
		switch {
		case t.Function != "" && all[t.Of].Known && c.follow(t, terms[t.Of].Signal, all[t.Of].Number, in.Reading):
			all[i].Number, all[i].Known = c.Value, c.Known
		case t.Function == "" && all[i].Known && !isNotice(t.Signal):
			c.Value, c.Known = all[i].Number, true
		default:
			continue
		}
		if c.Until = 0; in.Gap > 0 {
			c.Until = in.At.Add(in.Gap)
		}
	}
	for i, c := range *p {
		if c.Known && (c.Until == 0 || in.At <= c.Until) {
			all[i] = condition.Reading{Number: c.Value, Known: true, AtLeast: c.AtLeast}
		}
	}
	return all
}

// follow takes the next value of the term that a function is of, and reports whether it counted.
func (c *cell) follow(t *condition.Term, signal event.Signal, v float64, at stats.Reading) bool {
	if !stats.Finite(v) {
		return false
	}
	switch t.Function {
	case condition.Rate, condition.Increase:
		return c.count(t, signal, v, at)
	case condition.Mean:
		c.Earlier.Push(v, t.Count)
		c.Value, c.Known = c.Earlier.ClippedMean(math.Inf(1)), len(c.Earlier) == t.Count
	case condition.Previous:
		c.Earlier.Push(v, 2)
		c.Value, c.Known = c.Earlier[0], len(c.Earlier) == 2
	default:
		high := t.Function == condition.Highest || t.Function == condition.SinceHighest
		c.Value, c.Known = c.Value+1, true
		if len(c.Earlier) == 0 || high && v > c.Earlier[0] || !high && v < c.Earlier[0] {
			c.Earlier.Push(v, 1)
			c.Value = 0
		}
		if t.Function == condition.Highest || t.Function == condition.Lowest {
			c.Value = c.Earlier[0]
		}
	}
	return true
}

// growth is a counter with a few of its earlier totals, the oldest of which lies a window back.
type growth struct {
	Counter stats.Counter   `cbor:"counter,omitzero"`
	Totals  []float64       `cbor:"totals,omitzero"`
	Times   []stats.Instant `cbor:"times,omitzero"`
}

// marksInWindow is how many totals are kept. A window can be longer than asked by the space between two.
const marksInWindow = 10

func (c *cell) count(t *condition.Term, signal event.Signal, total float64, at stats.Reading) bool {
	if c.Growth == nil {
		c.Growth = &growth{}
	}
	g := c.Growth
	last := g.Counter.At
	_, known := g.Counter.Read(signal, total, at)
	if g.Counter.Feed != at.Feed {
		return false
	}
	if !known || at.At < last || at.Gap > 0 && at.At.Since(last) > at.Gap {
		g.Totals, g.Times = g.Totals[:0], g.Times[:0]
	}
	if n := len(g.Times); n == 0 || at.At.Since(g.Times[n-1]) >= t.Window/marksInWindow {
		g.Totals, g.Times = append(g.Totals, total), append(g.Times, at.At)
	}
	full := t.Window - time.Second // Polls jitter.
	for len(g.Times) > 1 && at.At.Since(g.Times[1]) >= full {
		g.Totals, g.Times = slices.Delete(g.Totals, 0, 1), slices.Delete(g.Times, 0, 1)
	}
	span := at.At.Since(g.Times[0])
	c.Value, c.Known, c.AtLeast = total-g.Totals[0], span > 0, span < full
	if t.Function == condition.Rate {
		c.Value /= max(span, full).Seconds()
	}
	return true
}
