package wrap

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/internal/app/control"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// actor carries out what the engine asks for during one try of the command.
type actor struct {
	watcher *watcher
	// started is closed once tree is set.
	started chan struct{}
	working sync.WaitGroup
	// exit is set when the command has ended, and interrupted when somebody else asks that it should.
	exit        atomic.Pointer[ending]
	interrupted atomic.Bool
	// ctx ends the owner's commands.
	ctx    context.Context
	cancel context.CancelFunc

	// mu keeps the acts on the tree apart.
	mu   sync.Mutex
	tree tree
	// ended is the act that ended the try, if one did.
	ended atomic.Value
}

func newActor(w *watcher) *actor {
	a := &actor{watcher: w, started: make(chan struct{})}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.tree = tree{mark: fmt.Sprintf("JOBWATCH_TRY=%d.%d", os.Getpid(), time.Now().UnixNano()), seen: map[int]uint64{}}
	return a
}

func (a *actor) start(command *os.Process) {
	a.tree.root = command
	close(a.started)
}

func (a *actor) interrupt() {
	a.interrupted.Store(true)
	a.cancel()
}

func (a *actor) endedBy() event.Act {
	act, _ := a.ended.Load().(event.Act)
	return act
}

// take does not wait, since the engine calls it.
func (a *actor) take(r action.Request) {
	a.working.Go(func() {
		w := a.watcher
		defer survive(w.options.Log, func() {})
		<-a.started
		outcome := a.do(&r)
		if outcome.Status == event.ActDone && r.Act.Ends() {
			a.ended.Store(r.Act)
		}
		if r.Incident == "" {
			// No message tells of a signal ahead of the time limit.
			fmt.Fprintln(w.options.Stderr, "jobwatch:", event.ActRecord{Act: r.Act, With: r.With, Job: w.job.id, Status: outcome.Status, Why: outcome.Note})
		}
		w.command(event.Command{Action: event.ActionActed, ID: r.ID, Status: outcome.Status, Note: outcome.Note})
	})
}

func (a *actor) do(r *action.Request) control.Outcome {
	if r.Act == event.ActExec {
		return control.OutcomeOf("", a.watcher.execute(a.ctx, r, a.tree.root.Pid))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch exit := a.exit.Load(); {
	case a.interrupted.Load():
		return control.OutcomeOf("", errInterrupted)
	case exit != nil && (!r.Act.Repeats() || exit.status == 0 || exit.stopped):
		return control.OutcomeOf("", control.Held("it had already ended"))
	case r.Act == event.ActSignal:
		return control.OutcomeOf("", a.tree.signal(unix.SignalNum("SIG"+r.With)))
	case r.Act == event.ActRequeue:
		return a.watcher.requeue(r)
	}
	if left := a.tree.end(termGrace); left > 0 {
		return control.OutcomeOf("", fmt.Errorf("%d of its processes could not be killed, and may be stuck in a driver or a file system", left))
	}
	if r.Act == event.ActRestart && a.interrupted.Load() {
		return control.OutcomeOf("", errInterrupted)
	}
	return control.OutcomeOf("", nil)
}

var errInterrupted error = control.Held("it was told to stop")
