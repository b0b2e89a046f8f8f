package recorder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

// limitsWindow is how long after a run's start its own limits are looked for.
const limitsWindow = 15 * time.Minute

var errEnough = errors.New("enough was read")

// capture is one reading of the buffer into a recording.
type capture struct {
	scope
	options *Options
	round   *round
	limit   int
	header  recording.Header
	out     recording.Builder

	// from is where the reading began, and first the arrival of the first event taken.
	from, first time.Time
	// flowing is set once an event from the start on has been taken. Until then, tick holds back the latest tick.
	tick    event.Event
	flowing bool
	// stepping has the jobs whose steps are being taken. captured has the facts that opening need not restate.
	stepping   map[string]bool
	captured   map[fact]bool
	firstSteps map[string]int64
	// counted is how many samples had arrived by countThrough.
	countThrough time.Time
	counted      int

	extending, full bool
}

// fact is a run's start, a job's subscriber or a silence.
type fact struct {
	job     string
	attempt int
	name    string
}

func (r *round) newCapture(s scope, limit int) *capture {
	t := &capture{scope: s, options: &r.options, round: r, limit: limit, stepping: map[string]bool{}, captured: map[fact]bool{}, firstSteps: map[string]int64{}}
	if t.out.Packer = &r.packer; !r.alone {
		t.out.FrameSize = roundFrame
	}
	t.header = recording.Header{Incident: s.incident, Settings: r.options.Settings(), Nodes: s.nodes, Omitted: s.omitted}
	t.header.Settings.Cluster = r.options.Streams.Name()
	for i := 0; i < len(s.runs) && !s.everything; i++ {
		t.header.Runs = append(t.header.Runs, s.runs[i].Run)
	}
	return t
}

func (t *capture) query() (q bus.Query) {
	if !t.everything {
		// The empty name picks what belongs to no node: the queue, the cluster's sources and the silences.
		q.Nodes, q.Ticks = append([]string{""}, t.nodes...), true
		for _, run := range t.runs {
			q.Jobs = append(append(q.Jobs, run.Job), run.Aliases...)
		}
	}
	return q
}

func (t *capture) read(ctx context.Context, from time.Time) error {
	q := t.query()
	q.Aliases = store.AliasesIn(t.round.overview(), q.Nodes)
	t.from, q.From, q.To = from, from, time.Now()
	if !t.end.IsZero() {
		q.To = t.end
	}
	err := t.round.read(ctx, q, func(events []event.Event) error {
		t.full = t.out.Size() >= t.limit
		if t.full || t.past(&events[0]) {
			return errEnough
		}
		before := t.out.Size()
		for i := range events {
			if t.wants(&events[i]) {
				t.add(&events[i])
			}
		}
		return t.round.hold(t.out.Size() - before)
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// past reports whether a live sample is well after the end of an info incident, so that the reading can stop.
func (t *capture) past(e *event.Event) bool {
	i := t.incident
	return i != nil && i.Severity == event.Info && !i.Resolved.IsZero() && len(e.Values) > 0 &&
		e.Time.After(i.Resolved.Add(trail)) && e.Arrived.Sub(e.Time) < time.Minute
}

func (t *capture) wants(e *event.Event) bool {
	early := e.Arrived.Before(t.start) || t.budget.byOwnTime && !e.Time.IsZero() && e.Time.Before(t.start)
	switch e.Type {
	case event.TypeTick:
		if !t.flowing {
			t.tick = *e
		}
		return t.flowing
	case event.TypeCommand:
		return t.wantsCommand(e)
	case event.TypeJob:
		t.noteJob(e)
		return true
	case event.TypeNode, event.TypeAlert:
		if !early {
			t.flow()
		}
		return true
	case event.TypeError, event.TypeCollective, event.TypeHolding:
		return true
	case event.TypeStep, event.TypeHeartbeat, event.TypeMetrics:
		if t.budget.ranks > 0 && e.Rank >= t.budget.ranks && !t.blames(e.Rank) {
			return false
		}
		if t.budget.nodes == len(t.nodes) && e.Node != "" && t.budget.nodes > 0 && !slices.Contains(t.nodes, e.Node) {
			return false
		}
		if onset, known := t.onsetSteps[e.Job]; known && e.Type == event.TypeStep && e.Step >= onset-t.budget.steps {
			t.stepping[e.Job] = true
		}
		if early {
			return t.stepping[e.Job]
		}
	}
	if !early {
		t.flow()
	}
	return !early
}

// flow starts taking ticks, from the one held back. Earlier ones would add hours of nothing before a backlog.
func (t *capture) flow() {
	if !t.flowing && t.tick.Type != "" {
		t.add(&t.tick)
	}
	t.flowing = true
}

// lacksSteps reports whether a job that ran before the reading began has too few steps for its detectors.
func (t *capture) lacksSteps() bool {
	return slices.ContainsFunc(t.runs, func(run engine.Job) bool {
		onset, stepped := t.onsetSteps[run.Job]
		first, seen := t.firstSteps[run.Job]
		return stepped && t.concerns(&run.Run) && run.Started.Before(t.from) && (!seen || first > max(onset-enoughSteps, 1))
	})
}

func (t *capture) wantsCommand(e *event.Event) bool {
	switch c := e.Command; c.Action {
	case event.ActionDelivered, event.ActionUndeliverable:
		return false
	case event.ActionAcknowledge, event.ActionFalseAlarm, event.ActionUndoFalseAlarm:
		return t.everything || t.incident != nil && c.Incident == t.incident.ID
	case event.ActionAnswer:
		return t.everything || slices.ContainsFunc(t.runs, func(run engine.Job) bool { return run.People.Include(c.Answer) })
	case event.ActionSubscribe:
		t.captured[fact{job: e.Job, name: c.To}] = true
	case event.ActionSilence:
		t.captured[fact{name: c.ID}] = true
	}
	return true
}

// noteJob records whether a run's start is among the events. It also starts the ticks, because a job that
// waits in the queue sends nothing else.
func (t *capture) noteJob(e *event.Event) {
	key := fact{job: e.Job, attempt: e.Attempt}
	if _, known := t.captured[key]; !known {
		t.captured[key] = e.Spec.State == event.StatePending || e.Spec.State == event.StateRunning
	}
	if !e.Arrived.Before(t.start) {
		t.flow()
	}
}

func (t *capture) add(e *event.Event) {
	if len(e.Values) > 0 && !e.Arrived.After(t.countThrough) {
		t.counted++
	}
	if _, seen := t.firstSteps[e.Job]; e.Type == event.TypeStep && !seen {
		t.firstSteps[e.Job] = e.Step
	}
	t.first = cmp.Or(t.first, e.Arrived)
	if e.Arrived.After(t.header.Through) {
		t.header.Through = e.Arrived
	}
	t.out.Add(*e)
}

func (t *capture) finish(ctx context.Context) ([]byte, error) {
	const over = "what came after "
	if t.full && !slices.ContainsFunc(t.header.Omitted, func(said string) bool { return strings.HasPrefix(said, over) }) {
		t.header.Omitted = append(t.header.Omitted, fmt.Sprintf("%s%s, over the limit of %d MiB", over, t.header.Through.UTC().Format(time.RFC3339), t.limit>>20))
	}
	if t.extending {
		return t.out.Finish(t.header)
	}
	opening, err := t.opening(ctx)
	if err != nil {
		return nil, err
	}
	for i := range opening {
		opening[i].Arrived = cmp.Or(t.first, time.Now())
	}
	return t.out.Finish(t.header, opening...)
}

// opening restates what was already so when the reading began: the runs, their limits and subscribers, and the silences.
func (t *capture) opening(ctx context.Context) (events []event.Event, err error) {
	for _, run := range t.runs {
		if !t.concerns(&run.Run) {
			continue
		}
		if !t.captured[fact{job: run.Job, attempt: run.Attempt}] {
			events = append(events, run.Opening()...)
			if events, err = t.appendLimits(ctx, events, run.Job, run.Started); err != nil {
				return nil, err
			}
		}
		for _, answer := range run.People {
			if answer.Since.Before(t.from) {
				events = append(events, answer.Event(time.Time{}))
			}
		}
		if preferred := run.Policy.From(event.FromPreference); len(preferred) > 0 {
			events = append(events, run.Choosing(preferred))
		}
		for _, s := range run.Subscribers {
			if !t.captured[fact{job: run.Job, name: s.To}] {
				events = append(events, s.Event(&run.Run))
			}
		}
	}
	silences, err := t.round.silences()
	for _, s := range silences {
		if s.Until.After(t.start) && !t.captured[fact{name: s.ID}] {
			events = append(events, s.Event())
		}
	}
	return events, err
}

func (t *capture) appendLimits(ctx context.Context, events []event.Event, job string, started time.Time) ([]event.Event, error) {
	if t.everything || started.IsZero() || !started.Before(t.from) {
		return events, nil
	}
	err := t.round.read(ctx, bus.Query{From: started, To: started.Add(limitsWindow), Jobs: []string{job}}, func(found []event.Event) error {
		for _, e := range found {
			if e.Command != nil && e.Command.Action == event.ActionLimit {
				events = append(events, e)
			}
		}
		return nil
	})
	return events, err
}
