package sdk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	interval      = time.Second
	capacity      = 20_000
	maxRequests   = 1000
	maxTextBytes  = 4 << 10
	finishTimeout = 5 * time.Second
	beatsPerStack = 30
)

// Run is one rank's reports. It is safe for concurrent use. Of its own methods, only Finish waits.
type Run struct {
	*Job
	who     *v1.ReportRequest
	onError func(error)
	cancel  context.CancelFunc
	closing chan struct{}
	workers sync.WaitGroup

	mu       sync.Mutex
	progress []*v1.Progress
	requests []func(context.Context) error
	dropped  int
	closed   bool
	failed   bool
	phases   []*Phase
	pace     pace
}

// pace times the steps, leaving out the phases between them.
type pace struct {
	stepped bool
	step    int64
	// logged is when the last step came, and gap how long after the one before.
	logged time.Time
	gap    time.Duration
	// paused is the time spent in phases since then, up to the present one, which began at pausedAt.
	paused   time.Duration
	pausedAt time.Time
}

// Start begins reporting for this rank, with a heartbeat each second. Call Finish at the end.
// With nothing to talk to it tells OnError once, and the run's calls do no harm.
func Start(o Options) *Run {
	r := &Run{Job: NewJob(o), onError: o.OnError, closing: make(chan struct{})}
	r.who = &v1.ReportRequest{
		Cluster: r.cluster, Job: r.id, Attempt: o.attempt(), Rank: o.rank(), Node: node(), Device: o.device(), PlannedSteps: o.PlannedSteps,
	}
	if r.onError == nil {
		r.onError = func(err error) { fmt.Fprintln(os.Stderr, "jobwatch:", err) }
	}
	if r.unusable != nil {
		r.closed = true
		r.onError(fmt.Errorf("nothing is reported: %w", r.unusable))
		return r
	}
	r.sendEnvironment()
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(context.Background())
	r.workers.Go(func() { (&sender{Run: r, began: time.Now(), told: map[string]bool{}}).work(ctx) })
	r.workers.Go(r.beat)
	return r
}

// Log reports a step, counted over all epochs. Unless [StepTime] is given, the step's time is
// the time since the last call, per step, less the time in phases.
func (r *Run) Log(step int64, values ...Value) {
	if step < 0 {
		return // The service would refuse the whole batch.
	}
	numbers := make(map[string]float64, len(values)+1)
	for _, v := range values {
		numbers[v.name] = v.number
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now, last := time.Now(), r.pace
	if !last.stepped || step != last.step {
		r.pace = pace{stepped: true, step: step, logged: now, pausedAt: now}
		if last.stepped && step > last.step && len(r.phases) == 0 {
			r.pace.gap = now.Sub(last.logged) - last.paused
			if _, given := numbers[stepSeconds]; !given {
				numbers[stepSeconds] = r.pace.gap.Seconds() / float64(step-last.step)
			}
		}
	}
	r.add(now, &v1.Progress{What: &v1.Progress_Step{Step: &v1.Step{Number: step, Values: numbers}}})
}

// Phase begins a phase, which lasts until end is called. One that is unknown counts as Eval.
func (r *Run) Phase(phase Phase) (end func()) {
	if phase != Startup && phase != Checkpoint {
		phase = Eval
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.phases) == 0 {
		r.pace.pausedAt = time.Now()
	}
	r.phases = append(r.phases, &phase)
	r.heartbeat(r.phase(), "")
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.phases = slices.DeleteFunc(r.phases, func(p *Phase) bool { return p == &phase })
		if len(r.phases) == 0 {
			r.pace.paused += time.Since(r.pace.pausedAt)
		}
		r.heartbeat(r.phase(), "")
	})
}

// Fail reports the error that has ended the training. It ignores nil, and takes [context.Canceled] for no fault.
func (r *Run) Fail(err error) {
	if err == nil {
		return
	}
	failure := &v1.Failure{Class: "exception", Text: clip(err.Error())}
	if errors.Is(err, context.Canceled) {
		failure.Class = "cancelled"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed = true
	r.add(time.Now(), &v1.Progress{What: &v1.Progress_Error{Error: failure}})
}

// Finish says that this rank is done, unless it has failed, and sends what is left. It waits until
// ctx ends, or for five seconds if ctx has no deadline. Its error says how much was never delivered.
func (r *Run) Finish(ctx context.Context) error {
	r.mu.Lock()
	if !r.failed {
		r.heartbeat(done, "")
	}
	wasClosed := r.closed
	r.closed = true
	r.mu.Unlock()
	if wasClosed {
		return nil
	}
	if _, limited := ctx.Deadline(); !limited {
		defer time.AfterFunc(finishTimeout, r.cancel).Stop()
	}
	defer r.cancel()
	defer context.AfterFunc(ctx, r.cancel)()
	close(r.closing)
	r.workers.Wait()
	r.connection.transport.CloseIdleConnections()
	if lost := r.Dropped(); lost > 0 {
		return fmt.Errorf("%d reports and requests were not delivered", lost)
	}
	return nil
}

// Dropped counts the reports and requests that were lost to a full buffer, a refusal or the deadline of Finish.
func (r *Run) Dropped() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.dropped
}

func (r *Run) beat() {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for overdueBeats := 0; ; {
		select {
		case <-r.closing:
			return
		case <-ticker.C:
		}
		r.mu.Lock()
		overdue := r.pace.stepped && time.Since(r.pace.logged) > max(2*r.pace.gap, interval)
		r.mu.Unlock()
		var stack string
		overdueBeats++
		if !overdue {
			overdueBeats = 0
		} else if overdueBeats%beatsPerStack == 1 {
			stack = otherGoroutines()
		}
		r.mu.Lock()
		r.heartbeat(r.phase(), stack)
		r.mu.Unlock()
	}
}

// otherGoroutines lists their stacks, which begin with main's.
func otherGoroutines() string {
	dump := make([]byte, 2*maxTextBytes)
	_, others, _ := strings.Cut(string(dump[:runtime.Stack(dump, true)]), "\n\n")
	return clip(others)
}

func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxTextBytes)], "") }

// The methods below need the lock.

func (r *Run) phase() Phase {
	switch {
	case len(r.phases) > 0:
		return *r.phases[len(r.phases)-1]
	case r.pace.stepped:
		return training
	}
	return Startup
}

func (r *Run) heartbeat(phase Phase, stack string) {
	r.add(time.Now(), &v1.Progress{What: &v1.Progress_Heartbeat{Heartbeat: &v1.Heartbeat{Phase: string(phase), Stack: stack}}})
}

// add loses the oldest report when the buffer is full.
func (r *Run) add(now time.Time, p *v1.Progress) {
	if r.closed {
		return
	}
	if len(r.progress) == capacity {
		r.progress[0] = nil
		r.progress = r.progress[1:]
		r.dropped++
	}
	p.Time = timestamppb.New(now)
	r.progress = append(r.progress, p)
}

// Value is one measurement of a step.
type Value struct {
	name   string
	number float64
}

const stepSeconds = "step_seconds"

// Loss is the training loss. It may be NaN or infinite.
func Loss(loss float64) Value { return Value{"loss", loss} }

// GradNorm is the norm of the gradient, unscaled and before clipping. It may be NaN or infinite.
func GradNorm(norm float64) Value { return Value{"grad_norm", norm} }

// StepTime is the time of one step.
func StepTime(d time.Duration) Value { return Value{stepSeconds, d.Seconds()} }

// ComputeTime is the part of a step that this rank did not spend waiting for others. It names a straggler.
func ComputeTime(d time.Duration) Value { return Value{"compute_seconds", d.Seconds()} }

// AllReduceTime is the part of a step spent in AllReduce.
func AllReduceTime(d time.Duration) Value { return Value{"allreduce_seconds", d.Seconds()} }

// DataWait is the part of a step spent waiting for data.
func DataWait(d time.Duration) Value { return Value{"data_wait_seconds", d.Seconds()} }

// BatchSize is the number of samples in a step, which tells a ramp from a slowdown.
func BatchSize(samples int) Value { return Value{"batch_size", float64(samples)} }

// Skipped marks a step that a loss scaler skipped.
func Skipped() Value { return Value{"step_skipped", 1} }

// Phase is a stretch that makes no steps.
type Phase string

// The phases, each with a time limit of its own.
const (
	Startup    Phase = "startup"
	Eval       Phase = "eval"
	Checkpoint Phase = "checkpoint"

	training Phase = "train"
	done     Phase = "done"
)
