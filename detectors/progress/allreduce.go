package progress

import (
	"cmp"
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// AllReduce is allreduce_slow: the collective itself takes longer than it did.
type AllReduce struct {
	detect.Switch `yaml:",inline"`
	// Factor is the least multiple of the usual time that counts.
	Factor float64 `yaml:"factor"`
}

// SetDefaults implements detect.Definition.
func (s *AllReduce) SetDefaults() { s.Factor = 2 }

// Validate refuses a factor that the usual time would meet.
func (s *AllReduce) Validate() error {
	return detect.Require(s.Factor >= 1.1, "factor must be at least 1.1")
}

// Kind implements detect.Definition.
func (s *AllReduce) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{Name: "allreduce_slow", Effect: event.SlowCollective, Words: allReduceWords, Explains: slowsSteps, Charts: kind.Beside(event.StepSeconds)},
		[]detect.Maker{detect.On(detect.Steps, func(d *allReduce) { d.factor, d.judge = s.Factor, d })}
}

var slowsSteps = []kind.Link{{Effects: kind.Effects(event.SlowSteps), Tier: kind.InJob}}

func allReduceWords(f *event.Finding) kind.Words {
	return kind.Words{
		Predicate: fmt.Sprintf("takes %.1f times as long for AllReduce", f.Value/f.Usual),
		Summary:   fmt.Sprintf("The shortest AllReduce of any rank takes %s, against the usual %s.", words.Seconds(f.Value), words.Seconds(f.Usual)),
	}
}

// allReduce follows the shortest time of any rank, because the last rank to enter a collective
// waits for nobody and so times the fabric alone.
type allReduce struct {
	factor float64
	comparison
	Normal stats.Trail `cbor:"normal,omitzero"`
	Slow   stats.Marks `cbor:"slow,omitzero"`
	// Ranks is the most that have timed one slot.
	Ranks int `cbor:"ranks,omitzero"`
}

func (*allReduce) addRank(_ *run.Step, t *rankTimes, s *slot) {
	if s != nil && t.Shortest > 0 {
		s.Shortest, s.Reducers = min(cmp.Or(s.Shortest, t.Shortest), t.Shortest), s.Reducers+1
	}
}

func (a *allReduce) judgeSlot(c *detect.Check, s *slot) {
	a.Ranks = max(a.Ranks, s.Reducers)
	// The rank that is missing may be the one that the others waited for.
	if s.Reducers == 0 || s.Reducers < a.Ranks {
		return
	}
	usual := a.Normal.Median()
	// The shortest of a slot scatters a little, and a time that has just doubled should count.
	rise, excess := 0.9*(a.factor-1)*usual, s.Shortest-usual
	slow := len(a.Normal) >= leastSlots && excess > max(rise, s.Seconds/100) && excess > 4*a.Normal.Spread(usual)
	count := a.Slow.Add(slow, s.From, slotWindow)
	switch {
	case c.IsOpen(""):
		c.Follow("", excess > rise/2, s.From.At)
	case slow && count >= badSlots:
		f := event.Finding{Signal: event.AllReduceSeconds, Value: s.Shortest, Usual: usual, Waste: excess / max(s.Seconds, s.Shortest)}
		c.Open("", f, a.Slow.Times[0], s.To)
	case !slow:
		a.Normal.Push(s.Shortest, stats.LongestTrail)
	}
}
