package detectors

import (
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// allReduce is the state of allreduce_slow. It follows the shortest time of any rank, because
// the last rank to enter a collective waits for nobody and so times the fabric alone.
type allReduce struct {
	Alarm  alarm
	Normal trail
	Slow   marks
	// Ranks is the most that have timed one slot.
	Ranks int
}

const leastSlots = 3

func (a *allReduce) observe(p *pass, s *slot) {
	// The rank that is missing may be the one that the others waited for.
	if a.Ranks = max(a.Ranks, s.Reducers); s.Reducers == 0 || s.Reducers < a.Ranks {
		return
	}
	usual := a.Normal.median()
	// The shortest of a slot scatters a little, and a time that has just doubled should count.
	rise := 0.9 * (p.Job.AllReduceSlow.Factor - 1) * usual
	excess := s.Shortest - usual
	slow := len(a.Normal) >= leastSlots && excess > max(rise, 4*a.Normal.spread(usual), s.Seconds/100)
	count := a.Slow.add(slow, s.From, slotWindow)
	switch {
	case a.Alarm.open():
		a.Alarm.follow(p, excess > rise/2, s.From.At)
	case slow && count >= badSlots:
		a.Alarm.raise(p, event.Finding{
			Kind: event.AllReduceSlow, Severity: event.Warning,
			Headline: fmt.Sprintf("takes %.1f times as long for AllReduce", s.Shortest/usual),
			Summary: fmt.Sprintf("The shortest AllReduce of any rank takes %s, against the usual %s.",
				secondsInWords(s.Shortest), secondsInWords(usual)),
			Signal: event.AllReduceSeconds, Value: s.Shortest, Usual: usual, Waste: excess / max(s.Seconds, s.Shortest),
		}, a.Slow.Times[0], s.To)
	case !slow:
		a.Normal.push(s.Shortest, longestTrail)
	}
}
