package trainlog

import (
	"bytes"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// A number with no loss beside it is progress once it has risen often enough. One with an unknown name
// and no total must rise evenly, and for long, since start-up prints many numbered lists.
const (
	namedRises = 2
	timedRises = 4
	workRises  = 8
	blindRises = 100
	leastTotal = 10
	// leastRun is how long a count or a labelled bar must have run to be more than start-up.
	leastRun = 30 * time.Second
)

// climb is how the number after one name has moved.
type climb struct {
	at, total, stride int64
	// rises are those since it last fell, and even those of them that were of one size.
	rises, even int
	since       time.Time
}

// rose takes the next value, and reports whether it is news.
func (c *climb) rose(n count) bool {
	switch stride := n.at - c.at; {
	case n.total != c.total || stride < 0 || c.stride == 0:
		*c = climb{at: n.at, total: n.total, stride: -1}
		return false
	case stride == 0:
		return false
	case stride == c.stride:
		c.even++
	default:
		c.stride, c.even, c.since = stride, 1, time.Time{}
	}
	c.at = n.at
	c.rises++
	return true
}

// tally is a counter's progress in a stage. A loop that starts again adds to it.
type tally struct{ at, offset int64 }

// takeCounter learns which of the numbers on lines without a loss advance, and reports whether this one was a step.
func (s *series) takeCounter(r *record, ln line) bool {
	c := r.lone
	switch {
	case r.bar:
		c = r.count
	case r.epoch.name != nil && r.epoch.name.role == roleEpoch:
		c = r.epoch
	case r.count.name != nil:
		c = r.count
	}
	if c.name == nil || c.name.inert && !r.bar || s.stage.lead.standing == standingLoss {
		return false
	}
	name := c.name
	if r.bar {
		name = r.label
	}
	if r.asideLoss && r.label.infers {
		// A batch with a loss is no numbered list, so it counts at once.
		return s.count(lead{standingShape, name.key}, event.WorkCompute, true, c, ln)
	}
	climb := &name.climb
	if !climb.rose(c) {
		return false
	}
	l, work := lead{standingShape, name.key}, event.WorkCompute
	switch {
	case r.bar:
		if r.barSeconds < leastRun.Seconds() {
			return false
		}
	case name.role != roleNone && !r.aside:
		if climb.rises < namedRises || name.role == roleStep && c.total > 0 && c.total < leastTotal {
			return false
		}
		l = lead{standingTurn, name.counter}
	case s.log.phase == event.PhaseWaiting:
		return false
	case c.total >= leastTotal:
		if climb.rises < namedRises {
			return false
		}
	case name.works:
		if climb.even < workRises {
			return false
		}
	case indented(ln.text) || climb.even < blindRises && !s.lasted(climb, ln):
		return false
	}
	if name.role == roleEpoch {
		work = event.WorkTrain
	} else if r.label.prepares {
		work = event.WorkPrepare
	}
	return s.count(l, work, l.standing == standingShape || name.uneven || name.role == roleStep, c, ln)
}

// lasted reports whether the lines' times show an even climb that is no burst.
func (s *series) lasted(c *climb, ln line) bool {
	now := s.log.stampOf(ln).time
	if c.since.IsZero() {
		c.since = now
	}
	return c.even >= timedRises && now.Sub(c.since) >= leastRun
}

// count makes a step of a counter that has no loss.
func (s *series) count(l lead, work event.Work, uneven bool, c count, ln line) bool {
	same := l == s.stage.lead
	if !s.claim(l) {
		return false
	}
	t, back := &s.tally, c.at < s.tally.at
	switch {
	case !same || !s.stage.stepped:
		*t = tally{}
	case s.log.phase == event.PhaseDone && c.at != t.at, back && (!uneven || c.total > 0):
		s.begin()
		*t = tally{}
	case back:
		t.offset = min(t.offset+t.at, maxStep)
	case c.at == t.at:
		return true
	}
	t.at, s.stage.Work, s.stage.Uneven = c.at, work, uneven
	if c.at > c.total {
		c.total = 0
	}
	s.send(s.stepAt(&record{rank: noRank}, ln, t.offset+c.at, c.total))
	return true
}

// grid is a table of numbers with a column of steps, as simulations and solvers print them.
type grid struct {
	// above is the last line that was no row, and so may be the header.
	above []byte
	// column is that of the steps, and cells how many a row has. There is no table while name is nil.
	name          *meaning
	column, cells int
	uneven        bool
}

// takeRow reports whether the line was a row of such a table.
func (s *series) takeRow(ln line) bool {
	g, text := &s.grid, bytes.TrimLeft(ln.text, " \t|")
	if !isDigit(at(text, 0)) {
		if len(text) <= maxHeadingBytes && len(bytes.Trim(text, "-=_+| ")) > 0 {
			g.above = append(g.above[:0], text...)
		}
		return false
	}
	if len(g.above) > 0 {
		g.readHeader(&s.log.reader, text)
		g.above = g.above[:0]
	}
	if g.name == nil {
		return false
	}
	cell, cells, numbers := cellAt(text, g.column)
	n, ok := whole(cell)
	if !ok || skipDigits(cell, 0) < len(cell) || 2*numbers <= cells || cells < g.cells-1 || cells > g.cells+1 || cells < 2 {
		return false
	}
	return s.count(lead{standingTable, g.name.key}, event.WorkCompute, g.uneven, count{at: n}, ln)
}

func partsCells(c rune) bool { return c == ' ' || c == '\t' || c == '|' || c == ',' }

// cellAt returns one of a row's cells, with how many there are and how many of them are numbers.
func cellAt(row []byte, column int) (found []byte, cells, numbers int) {
	for cell := range bytes.FieldsFuncSeq(row, partsCells) {
		if cells == column {
			found = cell
		}
		cells++
		if numberEnd(cell, 0) > 0 {
			numbers++
		}
	}
	return found, cells, numbers
}

// readHeader takes the line above a row for its header, if it has names alone and one of them is that of steps.
func (g *grid) readHeader(d *reader, row []byte) {
	if !countsSteps.in(g.above) {
		return
	}
	_, cells, numbers := cellAt(row, 0)
	names := bytes.FieldsFunc(g.above, partsCells)
	if quoted := bytes.Split(g.above, []byte(`","`)); len(quoted) > 1 {
		names = quoted
	}
	if _, _, figures := cellAt(g.above, 0); figures > 0 || 2*numbers <= cells || len(names) < 2 {
		return
	}
	for column, name := range names {
		// Names of two words shift the columns, so only the first is certain then.
		if m := d.meaningOf(name); m.role == roleStep && (column == 0 || len(names) == cells) {
			g.name, g.column, g.cells = m, column, cells
			g.uneven = m.counter != "step" || converges.in(g.above)
			return
		}
	}
}

var (
	countsSteps = anyOf("tep", "TEP", "ter", "TER")
	converges   = anyOf("onvergence", "esidual", "fmax")
)
