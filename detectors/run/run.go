// Package run keeps what is known of one run of a job, for all its detectors to read: what the scheduler has said,
// its ranks, their phases and pace, and what its GPUs and processes are doing. It judges nothing.
package run

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
)

// Run is one attempt of a job.
type Run struct {
	Lifecycle
	Limits event.Limits `cbor:"limits,omitzero"`
	// SDK and Log are the two ways in which a job reports. Once the SDK has stepped, its steps win.
	SDK       Reporter             `cbor:"sdk,omitzero"`
	Log       Reporter             `cbor:"log,omitzero"`
	GPUs      Activity             `cbor:"gpus,omitzero"`
	Hosts     map[string]*hostLoad `cbor:"hosts,omitzero"`
	Files     Files                `cbor:"files,omitzero"`
	Processes Processes            `cbor:"processes,omitzero"`
	// Progressed is when a new step last arrived, on the service's clock.
	Progressed stats.Instant `cbor:"progressed,omitzero"`
	// Unheard is until when some of the job's reports may have been refused. Its silence before then shows nothing.
	Unheard stats.Instant `cbor:"unheard,omitzero"`
	// Positions is the memory that the ranks' collectives take.
	Positions int `cbor:"positions,omitzero"`

	// Patience is the site's, with the job's own limits applied. Chosen has those alone.
	Patience Patience `cbor:"-"`
	Chosen   Patience `cbor:"-"`
}

// Update is what one event means for the run.
type Update struct {
	// From and Rank say who sent a step or a heartbeat.
	From *Reporter
	Rank *Rank
	// Step is set for a step event: its Stepped is then true.
	Step Step
	// Alive is set for a heartbeat that shows the job alive at the event's time.
	Alive bool
	// GPU is set for a new sample of a GPU's use, and PreviousSample is the time of the one before.
	GPU            *GPU
	PreviousSample stats.Instant
	// WokeAfter is how long the GPU had been idle, if this sample ends that.
	WokeAfter time.Duration
	// Utilization is the sample's, from 0 to 1.
	Utilization float64
}

// Reset readies the update for another event. Most are samples, which leave little to clear.
func (u *Update) Reset() {
	if u.From != nil {
		*u = Update{}
	}
	u.GPU, u.WokeAfter = nil, 0
}

// Read works out what an event means, short of counting it, so that detectors can still see the run as it
// was. It returns false for a step or a heartbeat that is older than the last of its series.
func (r *Run) Read(u *Update, e *event.Event, at, now stats.Instant) bool {
	switch {
	case e.Type == event.TypeStep:
		return r.readStep(u, e, at, now)
	case e.Type == event.TypeHeartbeat:
		return r.readHeartbeat(u, e, at, now)
	case e.Type == event.TypeDevice && at != 0 && e.Family() == event.FamilyGPU:
		r.GPUs.read(u, e, at, now)
	}
	return true
}

// Count takes in the event that Read was given. While the job is stalled, its silence is not learnt as normal.
func (r *Run) Count(u *Update, e *event.Event, at, now stats.Instant, stalled bool) {
	switch e.Type {
	case event.TypeStep, event.TypeHeartbeat:
		r.countProgress(u, e, at, stalled)
	case event.TypeDevice:
		r.countDevice(u, e, at)
	case event.TypeProcesses, event.TypeStacks:
		if at != 0 && e.Processes != nil {
			r.countProcesses(e, at, now)
		}
	case event.TypeJob:
		r.observe(e.Spec, at, now)
	case event.TypeError:
		if e.Class == event.ClassCancelled {
			r.cancel(at)
		}
	case event.TypeHealth:
		if e.Source == event.SourceBudget {
			r.Unheard = max(r.Unheard, max(at, r.LastHeard()).Add(event.RefusalLasts))
		} else if e.Status == event.StatusStopped {
			r.SDK.Stopped, r.Log.Stopped = true, true
		} else {
			r.reporterOf(e).Failure = strings.Clone(e.Text)
		}
	}
}

func (r *Run) readHeartbeat(u *Update, e *event.Event, at, now stats.Instant) bool {
	u.From = r.reporterOf(e)
	rank, _ := u.From.rank(e)
	u.Rank = u.From.Voice(rank)
	if at != 0 && at < u.Rank.Watch.Beat {
		return false
	}
	u.From.hear(u.Rank, at, now)
	// Only a read of the file that gives the steps shows that there are no more.
	fresh := u.From == &r.SDK || e.Source == event.SourceMetrics || u.From.poll(e, u.Rank, at) && !r.Files.Lead
	u.Alive = fresh && at != 0
	return true
}

func (r *Run) countProgress(u *Update, e *event.Event, at stats.Instant, stalled bool) {
	if u.Step.Advanced {
		r.advance(u.From, &u.Step)
	}
	if e.Type == event.TypeStep {
		u.From.noteStage(e)
		if u.From == &r.Log {
			r.Files.take(e)
		}
	}
	if e.Phase == event.PhaseWaiting {
		u.From.Waiting = true
	} else if e.Phase != "" {
		r.enterPhase(u.From, u.From.Voice(u.Rank), e.Phase, at, stalled)
	}
	if u.Alive {
		u.From.Beats = true
		u.Rank.Watch.beat(at, r.Patience.Tolerance())
		if e.Text != "" {
			r.takeStack(u.From, u.Rank, e, at)
		}
	}
}

func (r *Run) countDevice(u *Update, e *event.Event, at stats.Instant) {
	switch family := e.Family(); {
	case at == 0:
	case u.GPU != nil:
		r.countGPU(u, e, at)
	case family == event.FamilyNetwork:
		r.GPUs.observeTraffic(e, at)
	case family == event.FamilyStorage:
		r.GPUs.observeWrites(e, at)
	case family == event.FamilyNode:
		r.observeHost(e, at)
	}
}

func (r *Run) reporterOf(e *event.Event) *Reporter {
	if e.Source == event.SourceSDK || e.Source == "" {
		return &r.SDK
	}
	r.Log.OneVoice = true
	return &r.Log
}

// Lead is the reporter whose steps count.
func (r *Run) Lead() *Reporter {
	if r.Log.Stepped() && !r.SDK.Stepped() {
		return &r.Log
	}
	return &r.SDK
}

// Trains reports whether the job's present stage is training.
func (r *Run) Trains() bool { return r.Lead().Stepped() && r.Lead().Stage.Trains() }

// Waiting reports whether the job waits by design, as a server, a notebook or a debugger does.
func (r *Run) Waiting() bool {
	return r.Log.Waiting || r.SDK.Waiting || r.Processes.Survey.Prompts ||
		slices.ContainsFunc(r.SDK.Ranks, func(rank *Rank) bool { return rank.Doing == stacks.Prompt })
}

// LastStep is the job's latest step, and when it was made.
func (r *Run) LastStep() stats.Moment { return r.Lead().Pace.Last }

// LastHeard is the newest time at which the job was heard from.
func (r *Run) LastHeard() stats.Instant {
	return max(r.SDK.Seen, r.Log.Seen, r.GPUs.Seen, r.Processes.Seen)
}

// LastWatched is the newest time at which new work would have shown. A log without steps shows none of the SDK's.
func (r *Run) LastWatched() stats.Instant {
	if r.SDK.Stepped() && !r.Log.Stepped() {
		return max(r.SDK.Seen, r.GPUs.Seen, r.Processes.Seen)
	}
	return r.LastHeard()
}

// Witnesses says what has been heard from.
type Witnesses struct {
	SDK       bool `json:"sdk,omitempty"`
	Log       bool `json:"log,omitempty"`
	GPUs      bool `json:"gpus,omitempty"`
	Processes bool `json:"processes,omitempty"`
}

// Witnesses says what has been heard from.
func (r *Run) Witnesses() Witnesses {
	return Witnesses{SDK: len(r.SDK.Ranks) > 0, Log: len(r.Log.Ranks) > 0, GPUs: len(r.GPUs.Held) > 0, Processes: len(r.Processes.Nodes) > 0}
}
