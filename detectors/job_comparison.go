package detectors

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// comparison lines up the ranks of a job, whose steps may arrive in any order. Each rank sums up
// its steps in slots of time, and a slot is judged when all have done so. A step costs O(1).
type comparison struct {
	// Pending are the slots that wait for more ranks, oldest first. Judged is the last that has left.
	Pending []*slot
	Judged  int64
	// Known counts the ranks that time their work.
	Known int
	// Backlog is when a step last arrived that was long out of date.
	Backlog instant

	Suspects  []*suspect
	AllReduce allReduce
}

const (
	slotLength = 8 * time.Second
	// A rank's or the job's slots must be bad this often, out of slotWindow.
	badSlots, slotWindow = 5, 6
	mostSlots            = 2048
	// slotPatience is how long a slot waits for ranks that do not come, on the service's clock.
	slotPatience = 30 * time.Second
)

// slot is what all ranks did in one stretch of time.
type slot struct {
	Number   int64
	From, To moment
	Arrived  instant
	Ranks    int
	// Seconds is the time of a step.
	Seconds float64
	// Shortest is the shortest AllReduce of the Reducers ranks that timed it.
	Shortest float64
	Reducers int
	Peers    peerGroup
}

// rankTimes is one rank's part in the comparison.
type rankTimes struct {
	Counted bool
	Records int
	// The rest sums up the records of the slot that the rank is in.
	Slot            int64
	From, To        moment
	Own, Wait, Step trimmedMean
	Shortest        float64
	Level           rankLevel
}

// trimmedMean leaves out the largest of several values, such as the step in which a rank writes its log.
type trimmedMean struct {
	Sum, Top float64
	Count    int
}

func (m *trimmedMean) add(v float64) { m.Sum, m.Top, m.Count = m.Sum+v, max(m.Top, v), m.Count+1 }

func (m *trimmedMean) value() float64 {
	if m.Count >= 3 {
		return (m.Sum - m.Top) / float64(m.Count-1)
	}
	return m.Sum / float64(max(m.Count, 1))
}

func (c *comparison) observe(p *pass, rec *record) {
	own, computes := rec.values.Get(event.ComputeSeconds)
	reduce, reduces := rec.values.Get(event.AllReduceSeconds)
	wait, waits := rec.values.Get(event.DataWaitSeconds)
	if !computes && !reduces && !waits {
		return
	}
	t := &rec.rank.Times
	if !t.Counted {
		t.Counted = true
		c.Known++
	}
	if rec.restarted && rec.At == 0 {
		// Without a clock the slots are steps, and these will come again.
		c.flush(p)
		c.Judged, t.From = 0, moment{}
	}
	if t.Records++; t.Records <= warmUpRecords {
		return
	}
	number := rec.Step + 1
	if rec.At != 0 {
		number = int64(rec.At) / int64(slotLength)
		if p.now.since(rec.At) > time.Minute {
			c.Backlog = p.now
		}
	}
	if number != t.Slot {
		if t.From.Stepped {
			c.contribute(p, rec.rank)
		}
		*t = rankTimes{Counted: true, Records: t.Records, Level: t.Level, Slot: number, From: rec.moment}
	}
	t.To = rec.moment
	if !computes && reduces && rec.timed && reduce < rec.seconds {
		own, computes = rec.seconds-reduce, true
	}
	if computes {
		t.Own.add(own)
	}
	if waits {
		t.Wait.add(wait)
	}
	if rec.seconds > 0 {
		t.Step.add(rec.seconds)
	}
	if reduce > 0 {
		t.Shortest = min(cmp.Or(t.Shortest, reduce), reduce)
	}
	c.settle(p)
}

func (c *comparison) contribute(p *pass, r *rankState) {
	t := &r.Times
	standing := t.Level.rate(p, r)
	if t.Slot <= c.Judged {
		return
	}
	i, found := slices.BinarySearchFunc(c.Pending, t.Slot, func(s *slot, n int64) int { return cmp.Compare(s.Number, n) })
	if !found {
		c.Pending = slices.Insert(c.Pending, i, &slot{Number: t.Slot, From: t.From, To: t.To})
	}
	s := c.Pending[i]
	if s.From.after(t.From) {
		s.From = t.From
	}
	if t.To.after(s.To) {
		s.To = t.To
	}
	s.Ranks++
	s.Arrived, s.Seconds = p.now, max(s.Seconds, t.Step.value())
	if t.Shortest > 0 {
		s.Shortest = min(cmp.Or(s.Shortest, t.Shortest), t.Shortest)
		s.Reducers++
	}
	s.Peers.add(p, standing)
}

// settle judges the slots that no rank is likely to add to.
func (c *comparison) settle(p *pass) {
	for len(c.Pending) > 0 {
		s := c.Pending[0]
		wait := settleTime
		if c.Known == 1 {
			wait = slotLength // it may only be the first of several
		}
		complete := s.Ranks >= c.Known && p.now.since(max(s.Arrived, c.Backlog)) >= wait
		if !complete && p.now.since(s.Arrived) < slotPatience && len(c.Pending) <= mostSlots {
			return
		}
		c.judgeOldest(p)
	}
}

func (c *comparison) flush(p *pass) {
	for len(c.Pending) > 0 {
		c.judgeOldest(p)
	}
}

func (c *comparison) judgeOldest(p *pass) {
	s := c.Pending[0]
	c.Pending[0] = nil
	c.Pending, c.Judged = c.Pending[1:], s.Number
	c.judgeStragglers(p, s)
	c.AllReduce.observe(p, s)
}
