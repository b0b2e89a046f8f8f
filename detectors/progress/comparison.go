package progress

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	slotLength = 8 * time.Second
	// A rank's or the job's slots must be bad this often, out of slotWindow.
	badSlots, slotWindow = 5, 6
	// leastSlots show what is usual.
	leastSlots = 3
	mostSlots  = 2048
	// slotPatience is how long a slot waits for ranks that do not come, on the service's clock.
	slotPatience = 30 * time.Second
)

// comparison lines up the ranks of a job, whose steps may arrive in any order. Each rank sums up
// its steps in slots of time, and a slot is judged when all have done so. A step costs O(1).
type comparison struct {
	judge slotJudge
	Times run.PerRank[rankTimes] `cbor:"times,omitzero"`
	// Pending are the slots that wait for more ranks, oldest first. Judged is the last that has left.
	Pending []*slot `cbor:"pending,omitzero"`
	Judged  int64   `cbor:"judged,omitzero"`
	// Known counts the ranks that time their work.
	Known int `cbor:"known,omitzero"`
	// Backlog is when a step last arrived that was long out of date.
	Backlog stats.Instant `cbor:"backlog,omitzero"`
}

// slotJudge is the detector that owns a comparison.
type slotJudge interface {
	// addRank takes the times of a rank that has left a slot. The slot is nil if it has already been judged.
	addRank(step *run.Step, t *rankTimes, s *slot)
	judgeSlot(c *detect.Check, s *slot)
}

// slot is what all ranks did in one stretch of time.
type slot struct {
	Number  int64         `cbor:"number,omitzero"`
	From    stats.Moment  `cbor:"from,omitzero"`
	To      stats.Moment  `cbor:"to,omitzero"`
	Arrived stats.Instant `cbor:"arrived,omitzero"`
	Ranks   int           `cbor:"ranks,omitzero"`
	// Seconds is the time of a step.
	Seconds float64 `cbor:"seconds,omitzero"`
	// Shortest is the shortest AllReduce of the Reducers ranks that timed it.
	Shortest float64    `cbor:"shortest,omitzero"`
	Reducers int        `cbor:"reducers,omitzero"`
	Peers    *peerGroup `cbor:"peers,omitzero"`
}

// rankTimes is one rank's part in the comparison.
type rankTimes struct {
	Counted bool `cbor:"counted,omitzero"`
	Records int  `cbor:"records,omitzero"`
	// The rest sums up the records of the slot that the rank is in.
	Slot     int64        `cbor:"slot,omitzero"`
	From     stats.Moment `cbor:"from,omitzero"`
	To       stats.Moment `cbor:"to,omitzero"`
	Own      trimmedMean  `cbor:"own,omitzero"`
	Wait     trimmedMean  `cbor:"wait,omitzero"`
	Step     trimmedMean  `cbor:"step,omitzero"`
	Shortest float64      `cbor:"shortest,omitzero"`
}

// trimmedMean leaves out the largest of several values, such as the step in which a rank writes its log.
type trimmedMean struct {
	Sum   float64 `cbor:"sum,omitzero"`
	Top   float64 `cbor:"top,omitzero"`
	Count int     `cbor:"count,omitzero"`
}

func (m *trimmedMean) add(v float64, known bool) {
	if known {
		m.Sum, m.Top, m.Count = m.Sum+v, max(m.Top, v), m.Count+1
	}
}

func (m *trimmedMean) value() float64 {
	if m.Count >= 3 {
		return (m.Sum - m.Top) / float64(m.Count-1)
	}
	return m.Sum / float64(max(m.Count, 1))
}

func (m *comparison) Observe(c *detect.Check) {
	step := &c.Step
	if m.Times.FromSDK != step.FromSDK {
		m.Known = 0
	}
	if step.Restarted {
		m.Times.Of(step).Records = 0
	}
	own, computes := step.Values.Get(event.ComputeSeconds)
	reduce, reduces := step.Values.Get(event.AllReduceSeconds)
	wait, waits := step.Values.Get(event.DataWaitSeconds)
	if !step.Advanced || !computes && !reduces && !waits {
		return
	}
	t := m.Times.Of(step)
	if !t.Counted {
		t.Counted, m.Known = true, m.Known+1
	}
	if step.Restarted && step.At == 0 {
		// Without a clock the slots are steps, and these will come again.
		m.End(c)
		m.Judged, t.From = 0, stats.Moment{}
	}
	t.Records++
	if t.Records <= warmUpRecords {
		return
	}
	m.enterSlot(c, t)
	if !computes && reduces && step.Timed && reduce < step.Seconds {
		own, computes = step.Seconds-reduce, true
	}
	t.To = step.Moment
	t.Own.add(own, computes)
	t.Wait.add(wait, waits)
	t.Step.add(step.Seconds, step.Seconds > 0)
	if reduce > 0 {
		t.Shortest = min(cmp.Or(t.Shortest, reduce), reduce)
	}
	m.Tick(c)
}

// enterSlot moves a rank on to its step's slot, and adds its times to the one that it leaves.
func (m *comparison) enterSlot(c *detect.Check, t *rankTimes) {
	number := c.Step.Step + 1
	if c.At != 0 {
		number = int64(c.At) / int64(slotLength)
	}
	if c.At != 0 && c.Now.Since(c.At) > time.Minute {
		m.Backlog = c.Now
	}
	if number == t.Slot {
		return
	}
	if t.From.Stepped {
		m.judge.addRank(&c.Step, t, m.contribute(t, c.Now))
	}
	*t = rankTimes{Counted: true, Records: t.Records, Slot: number, From: c.Step.Moment}
}

func (m *comparison) contribute(t *rankTimes, now stats.Instant) *slot {
	if t.Slot <= m.Judged {
		return nil
	}
	i, found := slices.BinarySearchFunc(m.Pending, t.Slot, func(s *slot, n int64) int { return cmp.Compare(s.Number, n) })
	if !found {
		m.Pending = slices.Insert(m.Pending, i, &slot{Number: t.Slot, From: t.From, To: t.To})
	}
	s := m.Pending[i]
	if s.From.After(t.From) {
		s.From = t.From
	}
	if t.To.After(s.To) {
		s.To = t.To
	}
	s.Ranks, s.Arrived, s.Seconds = s.Ranks+1, now, max(s.Seconds, t.Step.value())
	return s
}

// Tick judges the slots that no rank is likely to add to.
func (m *comparison) Tick(c *detect.Check) {
	wait := settleTime
	if m.Known == 1 {
		wait = slotLength // It may only be the first of several.
	}
	for len(m.Pending) > 0 {
		s := m.Pending[0]
		complete := s.Ranks >= m.Known && c.Now.Since(max(s.Arrived, m.Backlog)) >= wait
		if !complete && c.Now.Since(s.Arrived) < slotPatience && len(m.Pending) <= mostSlots {
			return
		}
		m.judgeOldest(c)
	}
}

func (m *comparison) End(c *detect.Check) {
	for len(m.Pending) > 0 {
		m.judgeOldest(c)
	}
}

func (m *comparison) judgeOldest(c *detect.Check) {
	s := m.Pending[0]
	m.Pending, m.Judged = slices.Delete(m.Pending, 0, 1), s.Number
	m.judge.judgeSlot(c, s)
}
