package gpu

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// IdleName is for those who turn the kind off for a job that did not ask for its GPUs.
const IdleName event.Kind = "gpu_idle"

// Idle is gpu_idle: a job holds GPUs that it does not use.
type Idle struct {
	detect.Switch `yaml:",inline"`
	// After is how long an allocated GPU may stay unused.
	After time.Duration `yaml:"after"`
}

// SetDefaults implements detect.Definition.
func (s *Idle) SetDefaults() { s.After = 30 * time.Minute }

// Validate checks the threshold.
func (s *Idle) Validate() error { return detect.MoreThan("after", s.After, 0) }

// Kind implements detect.Definition.
func (s *Idle) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{Name: IdleName, Effect: event.IdleGPUs, Words: idleWords, Lasting: idleHeadline, Charts: kind.Beside(event.GPUUtilization, event.GPUPower)},
		[]detect.Maker{detect.On(detect.Runs, func(d *idleness) { d.after = s.After })}
}

func idleGPUs(f *event.Finding) string {
	held := f.Facts.Int("held")
	switch int(f.Count) {
	case 1:
		return words.On("GPU "+f.Device, f.Node)
	case held:
		return fmt.Sprintf("its %d GPUs", held)
	}
	return fmt.Sprintf("%d of its %d GPUs", f.Count, held)
}

// idleHeadline counts from the finding's onset, unless the GPUs that were idle then have since been put to use.
func idleHeadline(f *event.Finding, lasted time.Duration) string {
	if f.Facts == nil {
		return "" // An earlier release found it, and kept only the words.
	}
	return idleFor(f, lasted.Seconds()-f.Facts.Number("after_onset"))
}

func idleFor(f *event.Finding, seconds float64) string {
	return fmt.Sprintf("%s %s unused for %s", kind.Tense(f, "has left", "left"), idleGPUs(f), words.Span(max(seconds, f.Facts.Number("idle"))))
}

func idleWords(f *event.Finding) kind.Words {
	return kind.Words{
		Predicate: idleFor(f, 0),
		Summary: fmt.Sprintf("The utilisation of %s %s under %.0f%% in every sample of that time.",
			idleGPUs(f), kind.Tense(f, "has been", "was"), 100*run.IdleUtilization),
	}
}

type idleness struct {
	after time.Duration
	// Counted is when all the job's GPUs were last gone through, and Unused how many were idle then.
	Counted stats.Instant `cbor:"counted,omitzero"`
	Unused  int           `cbor:"unused,omitzero"`
	// Woke is when a GPU was last put to use after a long rest.
	Woke stats.Instant `cbor:"woke,omitzero"`
}

func (d *idleness) Observe(c *detect.Check) {
	if c.GPU == nil {
		return
	}
	if c.WokeAfter >= d.after {
		d.Woke = c.At
	}
	open := c.Finding("")
	if open != nil && c.At.Since(d.Counted) < 20*time.Second || open == nil && !d.overdue(c) {
		return
	}
	f, since := d.count(c)
	// A count that was taken in the middle of a round of samples may be about to change again.
	steady := int(f.Count) == d.Unused
	d.Counted, d.Unused = c.At, int(f.Count)
	switch {
	case f.Count == 0:
		c.End("", cmp.Or(d.Woke, c.At))
	case open == nil:
		c.Open("", f, stats.Moment{At: since}, stats.Moment{At: c.At})
	case steady && f.Count != open.Count:
		f.Facts["after_onset"] = since.Since(stats.InstantOf(open.Onset))
		c.Change("", f)
	}
}

// overdue reports whether the sampled GPU has been idle for too long, and nothing else accounts for that.
func (d *idleness) overdue(c *detect.Check) bool {
	r, idle := c.Run, c.At.Since(c.GPU.IdleSince)
	if c.GPU.IdleSince == 0 || idle < d.after || c.Shows(event.Stalled) || c.Shows(event.Crashed) {
		return false
	}
	// A phase that the SDK has announced has its own limit, under training_stalled.
	if r.SDK.Beats && r.Phase() != run.PhaseDone && idle < r.Patience.For(r.Phase()) {
		return false
	}
	const lately = 15 * time.Minute
	startingUp := !r.Lead().Stepped() && !r.GPUs.WasUsed && c.At.Since(r.Log.Polls.Grew) < lately && r.Log.Polls.Grew > r.Log.First
	return !startingUp || idle >= r.Patience.Startup
}

// count describes the job's idle GPUs, and says since when the first has been idle.
func (d *idleness) count(c *detect.Check) (f event.Finding, since stats.Instant) {
	var longest run.GPU
	held := 0
	for g := range c.Run.GPUs.All {
		held++
		// The others' samples of this round may be still to come.
		if g.IdleSince == 0 || g.Watch.Seen.Since(g.IdleSince) < d.after-d.after/10 {
			continue
		}
		f.Count++
		if f.Count == 1 || g.IdleSince < longest.IdleSince {
			longest = *g
		}
	}
	f.Signal, f.Waste = event.GPUUtilization, float64(f.Count)/float64(held)
	f.Facts = event.Facts{"held": held, "idle": c.At.Since(longest.IdleSince)}
	if f.Count == 1 {
		f.Node, f.Device, f.Family = longest.Node, longest.Device, event.FamilyGPU
	}
	return f, longest.IdleSince
}
