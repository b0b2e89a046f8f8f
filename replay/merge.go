package replay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Input reads one file or one range of history into a sink, oldest first.
type Input func(ctx context.Context, sink ingest.Sink) error

// placed is an event with its place in time, which an event with no clock takes from its neighbours.
type placed struct {
	event.Event
	at time.Time
	// stepless marks an error from a file with no steps, which belongs to whatever attempt its job is in.
	stepless bool
}

// Merge reads the inputs side by side, and gives each of their events to play, oldest first.
// It reads what it can of each, and returns their errors in order. problem is never called twice at once.
func Merge(ctx context.Context, inputs []Input, play func(event.Event), problem func(error)) []error {
	failures := make([]error, len(inputs))
	var reporting sync.Mutex
	var streams []*stream
	files, dumped := make([]fates, len(inputs)), make([][]event.Event, len(inputs))
	for i, input := range inputs {
		batches := make(chan []placed, 1)
		streams = append(streams, &stream{order: i, batches: batches})
		go func() {
			defer close(batches)
			file := newPlacer(ctx, batches, func(err error) {
				reporting.Lock()
				defer reporting.Unlock()
				problem(err)
			})
			mended := &mender{Sink: file}
			failures[i] = input(ctx, mended)
			mended.flush()
			file.end()
			files[i], dumped[i] = file.fates, file.dumped
		}()
	}
	for _, s := range streams {
		s.batch = <-s.batches
	}
	streams = slices.DeleteFunc(streams, func(s *stream) bool { return len(s.batch) == 0 })
	slices.SortFunc(streams, compareStreams)

	attempts := map[string]int{}
	for len(streams) > 0 {
		s := streams[0]
		next := &s.batch[0]
		if next.stepless {
			next.Attempt = attempts[next.Job]
		} else if next.Source == event.SourceLog && next.Attempt != attempts[next.Job] {
			attempts[next.Job] = next.Attempt
		}
		play(next.Event)
		s.batch = s.batch[1:]
		if len(s.batch) == 0 {
			s.batch = <-s.batches
		}
		if len(s.batch) == 0 {
			streams = streams[1:]
			continue
		}
		// The first stream moves back to its place in the order.
		place, _ := slices.BinarySearchFunc(streams[1:], s, compareStreams)
		copy(streams, streams[1:place+1])
		streams[place] = s
	}
	if err := ctx.Err(); err != nil && len(failures) > 0 {
		failures[0] = errors.Join(failures[0], err)
		return failures
	}
	for _, e := range append(lastErrors(files), placeDumps(files, slices.Concat(dumped...))...) {
		e.Attempt = attempts[e.Job]
		play(e)
	}
	return failures
}

type stream struct {
	order   int
	batches <-chan []placed
	batch   []placed
}

// compareStreams orders streams by their next event's time, and then as the inputs were given.
func compareStreams(a, b *stream) int {
	return cmp.Or(a.batch[0].at.Compare(b.batch[0].at), a.order-b.order)
}

const (
	readAhead = 256
	// maxEarlyErrors bounds the errors held while a file may still turn out to have steps.
	maxEarlyErrors = 10_000
)

// afterAll places what must follow every event that has a time.
var afterAll = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// placer is the sink of one input. It puts that input's events in their places in time.
type placer struct {
	ctx     context.Context
	out     chan<- []placed
	problem func(error)
	batch   []placed
	// sent are the last two batches: one may be in the channel, and one being played. Older ones are free to fill again.
	sent  [2][]placed
	clock time.Time

	// jobs are the job events that open the input, as in a scheduler's listing, which is not in order of time.
	jobs []*event.Event
	// earlyErrors are a log's errors before its first step.
	earlyErrors []event.Event
	flowing     bool

	senders []sender
	seen    map[sender]bool
	fates   fates
	// dumped is what a flight recorder's dump says. It names no job, so it waits until all the files are read.
	dumped []event.Event
}

// sender is a job, node or source that has sent events, and is reported as stopped when the input ends.
type sender struct {
	source, node, job string
	attempt           int
}

func newPlacer(ctx context.Context, out chan<- []placed, problem func(error)) *placer {
	return &placer{ctx: ctx, out: out, problem: problem, seen: map[sender]bool{}, fates: fates{}}
}

func (p *placer) Problem(err error) { p.problem(err) }

func (p *placer) Emit(e event.Event) {
	p.fates.add(&e)
	switch {
	case e.Bearing == event.BearingIfFailed && e.Source == event.SourceLog && e.Arrived.IsZero():
		return // a saved log's last words are only for its job's fate
	case e.Source == event.SourceFlightRecorder && e.Arrived.IsZero():
		p.dumped = append(p.dumped, e)
		return
	case p.flowing || !e.Arrived.IsZero():
	case e.Type == event.TypeJob:
		p.listJob(e)
		return
	case (e.Type == event.TypeError || e.Type == event.TypeCollective) && e.Source == event.SourceLog && len(p.earlyErrors) < maxEarlyErrors:
		p.earlyErrors = append(p.earlyErrors, e)
		return
	case e.Type == event.TypeHeartbeat && e.Source == event.SourceLog && e.Time.IsZero():
		return
	}
	if !p.flowing {
		p.startFlow(false)
	}
	p.place(e, false)
}

// listJob holds a job event. If the job had started earlier, it adds the event of that start, which the listing lacks.
func (p *placer) listJob(e event.Event) {
	if s := e.Spec; s != nil && s.State != event.StatePending && !s.Started.IsZero() && s.Started.Before(e.Time) {
		start, spec := e, *s
		spec.State, spec.Ended, spec.Reason, spec.ExitCode = event.StateRunning, time.Time{}, "", 0
		start.Time, start.Spec = s.Started, &spec
		p.jobs = append(p.jobs, &start)
	}
	p.jobs = append(p.jobs, &e)
}

func (p *placer) startFlow(stepless bool) {
	p.flowing = true
	slices.SortStableFunc(p.jobs, func(a, b *event.Event) int { return a.Time.Compare(b.Time) })
	if timed := slices.IndexFunc(p.earlyErrors, func(e event.Event) bool { return !e.Time.IsZero() }); stepless && timed >= 0 {
		p.clock = p.earlyErrors[timed].Time
	} else if stepless && len(p.earlyErrors) > 0 {
		p.clock = afterAll
	}
	for _, e := range p.earlyErrors {
		p.place(e, stepless)
	}
}

func (p *placer) place(e event.Event, stepless bool) {
	// A stored event keeps the place that it had in the live run.
	if at := e.Arrived; !at.IsZero() {
		p.clock = at
	} else {
		if !e.Time.IsZero() {
			p.clock = e.Time
		}
		p.noteSender(&e)
	}
	for len(p.jobs) > 0 && (!p.jobs[0].Time.After(p.clock) || p.clock.IsZero() && !p.jobs[0].Spec.State.Ended()) {
		p.sendJob()
	}
	p.send(placed{e, p.clock, stepless})
}

func (p *placer) noteSender(e *event.Event) {
	var s sender
	switch {
	case e.Type == event.TypeStep || e.Type == event.TypeHeartbeat:
		s = sender{source: e.Source, job: e.Job, attempt: e.Attempt}
	case e.Type == event.TypeDevice && e.Node != "":
		s = sender{source: event.SourceAgent, node: e.Node}
	case e.Type == event.TypeHealth && e.Node == "" && e.Job == "":
		s = sender{source: e.Source}
	default:
		return
	}
	if n := len(p.senders); n > 0 && p.senders[n-1] == s || p.seen[s] {
		return
	}
	p.seen[s], p.senders = true, append(p.senders, s)
}

// end has every sender shut down cleanly, because the end of a file is no evidence of anything.
func (p *placer) end() {
	if !p.flowing {
		p.startFlow(true)
	}
	for _, s := range p.senders {
		stop := event.Event{Type: event.TypeHealth, Status: event.StatusStopped, Source: s.source, Node: s.node, Job: s.job, Attempt: s.attempt}
		if !p.clock.Equal(afterAll) {
			stop.Time = p.clock
		}
		p.send(placed{Event: stop, at: p.clock})
	}
	for len(p.jobs) > 0 {
		p.sendJob()
	}
	p.flush()
}

// sendJob sends the first of the listing's events, and lets go of it: a month's listing is large.
func (p *placer) sendJob() {
	p.send(placed{Event: *p.jobs[0], at: p.jobs[0].Time})
	p.jobs[0], p.jobs = nil, p.jobs[1:]
}

func (p *placer) send(e placed) {
	p.batch = append(p.batch, e)
	if len(p.batch) == readAhead {
		p.flush()
	}
}

func (p *placer) flush() {
	if len(p.batch) > 0 && p.ctx.Err() == nil {
		p.out <- p.batch
		p.batch, p.sent = p.sent[0], [2][]placed{p.sent[1], p.batch}
	}
	p.batch = p.batch[:0]
}
