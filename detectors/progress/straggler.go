package progress

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Straggler is straggler: one rank has slowed more than its peers, and holds the job up.
type Straggler struct {
	detect.Switch `yaml:",inline"`
	// Growth is the least lag behind the other ranks that counts: 0.2 is 20%.
	Growth float64 `yaml:"growth"`
}

// SetDefaults implements detect.Definition.
func (s *Straggler) SetDefaults() { s.Growth = 0.2 }

// Validate checks the threshold.
func (s *Straggler) Validate() error { return detect.Growth(s.Growth) }

// Kind implements detect.Definition.
func (s *Straggler) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{
		Name: "straggler", Effect: event.SlowRank, Words: stragglerWords, Charts: kind.Beside(event.StepSeconds),
		Explains: slowsSteps, Groups: []*kind.Group{{Places: kind.SameJob}},
	}, []detect.Maker{detect.On(detect.Steps, func(d *stragglers) { d.growth, d.judge = s.Growth, d })}
}

func stragglerWords(f *event.Finding) kind.Words {
	rank, does, against := words.Rank(*f.Rank, f.Node), "computes for", "its usual %s, and the other ranks have not slowed as much"
	if f.Signal == event.DataWaitSeconds {
		does = "waits for data for"
	}
	if f.Facts.Is("from_start") {
		against = "at most %s on every other rank"
	}
	return kind.Words{
		Predicate: fmt.Sprintf("is held up by %s, which is %.0f%% slower than its peers", rank, 100*f.Facts.Number("share")),
		Summary:   fmt.Sprintf("%s %s %s a step, against "+against+".", words.Capital(rank), does, words.Seconds(f.Value), words.Seconds(f.Usual)),
	}
}

// stragglers has a finding for each rank that lags, named by its number.
type stragglers struct {
	growth float64
	comparison
	Levels   run.PerRank[rankLevel] `cbor:"levels,omitzero"`
	Suspects []*suspect             `cbor:"suspects,omitzero"`
}

// suspect is a rank that has lagged of late.
type suspect struct {
	Rank int         `cbor:"rank,omitzero"`
	Slow stats.Marks `cbor:"slow,omitzero"`
}

func (d *stragglers) addRank(step *run.Step, t *rankTimes, s *slot) {
	standing := d.Levels.Of(step).rate(step.Rank, t, d.growth)
	if s == nil {
		return
	}
	if s.Peers == nil {
		s.Peers = &peerGroup{}
	}
	s.Peers.add(standing, d.growth)
}

func (d *stragglers) judgeSlot(c *detect.Check, s *slot) {
	if s.Ranks < 2 || 2*s.Ranks <= d.Known || s.Peers == nil {
		return
	}
	lags := s.lags(d.growth)
	for _, l := range lags {
		known := slices.ContainsFunc(d.Suspects, func(u *suspect) bool { return u.Rank == l.Rank })
		if l.enough && !known && len(d.Suspects) < 2*mostOutliers {
			d.Suspects = append(d.Suspects, &suspect{Rank: l.Rank})
		}
	}
	for _, u := range d.Suspects {
		var l lag
		name := strconv.Itoa(u.Rank)
		if i := slices.IndexFunc(lags, func(l lag) bool { return l.Rank == u.Rank }); i >= 0 {
			l = lags[i]
		} else if s.Ranks < d.Known && c.IsOpen(name) {
			continue // It may be the one that is missing.
		}
		count := u.Slow.Add(l.enough, s.From, slotWindow)
		if a := c.Alarm(name); a != nil {
			c.Follow(name, l.share > 0 && (count > 1 || !l.enough && a.Clears == 0), s.From.At)
		} else if l.enough && count >= badSlots {
			c.Open(name, l.finding(s), u.Slow.Times[0], s.To)
		}
	}
	d.Suspects = slices.DeleteFunc(d.Suspects, func(u *suspect) bool { return u.Slow.Bits == 0 && !c.IsOpen(strconv.Itoa(u.Rank)) })
}

func (l *lag) finding(s *slot) event.Finding {
	f := event.Finding{
		Rank: new(l.Rank), Node: l.Node, Device: l.Device, Signal: event.ComputeSeconds, Value: l.Own, Usual: l.Usual,
		Waste: min(l.excess/max(s.Seconds, l.excess+l.Usual), 1), Facts: event.Facts{"share": l.share, "from_start": l.fromStart},
	}
	if l.Starved {
		f.Signal, f.Value, f.Usual = event.DataWaitSeconds, l.Wait, l.UsualWait
	}
	return f
}
