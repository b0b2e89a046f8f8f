// Package control carries actions out through the scheduler's own programs, with no shell.
package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/pbs"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/asuser"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// Timeout is how long one program may take.
const Timeout = 30 * time.Second

// Outcome is how an action turned out. Its Note adds to what the status says, or gives the reason.
type Outcome struct {
	Status event.ActStatus `json:"status"`
	Note   string          `json:"note,omitempty"`
}

// Held is the error of an action that is not to be tried.
type Held string

func (h Held) Error() string { return string(h) }

func heldf(format string, args ...any) error { return Held(fmt.Sprintf(format, args...)) }

// OutcomeOf is that of a check or a Step.
func OutcomeOf(note string, err error) Outcome {
	switch held, isHeld := errors.AsType[Held](err); {
	case isHeld:
		return Outcome{event.ActHeld, string(held)}
	case err != nil:
		return Outcome{event.ActFailed, err.Error()}
	}
	return Outcome{event.ActDone, note}
}

// Step is an action that has been checked, and is to be taken at once.
type Step func(context.Context) (note string, err error)

// orders are one scheduler's commands. Only a Step changes anything.
type orders interface {
	forJob(ctx context.Context, r *action.Request, job *target) (Step, error)
	drain(node, reason string) (tool.Command, error)
	rights(ctx context.Context, user string) []Right
}

// target is a job as the scheduler has just described it, with its owner's ids.
type target struct {
	scheduler.Job
	owner *syscall.Credential
}

// Controller acts on the scheduler of this host.
type Controller struct {
	desks []scheduler.Desk
	// drainCommand is the site's own.
	drainCommand []string
}

// New returns a Controller of the scheduler that the sources name.
func New(from sources.Settings, s action.Settings) *Controller {
	return &Controller{desks: sources.DesksOf(from), drainCommand: s.Drain.Command}
}

func ordersOf(desk scheduler.Desk) orders {
	if _, isPBS := desk.(pbs.Queue); isPBS {
		return pbsOrders{desk}
	}
	return slurmOrders{desk}
}

// Do checks an action and takes it.
func (c *Controller) Do(ctx context.Context, r *action.Request) Outcome {
	step, err := c.Check(ctx, r)
	if err != nil {
		return OutcomeOf("", err)
	}
	return OutcomeOf(step(ctx))
}

// Check asks the scheduler whether the request still fits its job or node, and changes nothing.
func (c *Controller) Check(ctx context.Context, r *action.Request) (Step, error) {
	switch {
	case r.Act == event.ActDrain:
		return c.checkDrain(ctx, r)
	case r.Act.Local():
		return nil, heldf("only jobwatch run can %s", r.Act)
	case r.Act == event.ActSignal && !slices.Contains(event.ProcessSignals, r.With):
		return nil, heldf("%.20q is no signal that can be sent", r.With)
	}
	desk, job, err := c.job(ctx, r.Job)
	// A job that is finishing may have been cancelled, which shows only once it has finished.
	for give := time.Now().Add(2 * Timeout); err == nil && job.Finishing && r.Act == event.ActRequeue && time.Now().Before(give) && wait.Sleep(ctx, time.Second); {
		desk, job, err = c.job(ctx, r.Job)
	}
	failed := job.State == event.StateFailed || job.State == event.StateNodeFail
	switch {
	case errors.Is(err, scheduler.ErrNotListed):
		return nil, Held("the scheduler no longer lists the job")
	case err != nil:
		return nil, err
	case !job.sameOwner(r.Job):
		return nil, Held("its id now belongs to another user's job")
	case job.Attempt != r.Job.Attempt || job.Started.Unix() != r.Job.Started.Unix():
		return nil, Held("that attempt of the job is over")
	case job.Finishing:
		return nil, Held("the job is already ending")
	case job.State != event.StateRunning && (!failed || r.Act != event.ActRequeue):
		return nil, heldf("the job is no longer running: its state is %s", job.State)
	}
	return ordersOf(desk).forJob(ctx, r, &job)
}

func (t *target) sameOwner(asked action.Job) bool {
	if t.UID != nil && asked.UID != nil {
		return *t.UID == *asked.UID
	}
	return t.User == asked.User
}

// job asks as the owner, who sees their own job where others' are private.
func (c *Controller) job(ctx context.Context, asked action.Job) (desk scheduler.Desk, job target, err error) {
	if job.owner, err = asuser.Credential(asked.User, asked.UID); err != nil {
		return nil, job, err
	}
	desk, job.Job, err = ask(ctx, c.desks, func(ctx context.Context, desk scheduler.Desk) (scheduler.Job, error) {
		return desk.Job(ctx, asked.ID, job.owner)
	})
	return desk, job, err
}

func (c *Controller) node(ctx context.Context, name string) (scheduler.Desk, scheduler.Node, error) {
	return ask(ctx, c.desks, func(ctx context.Context, desk scheduler.Desk) (scheduler.Node, error) { return desk.Node(ctx, name) })
}

var errNoScheduler = errors.New("the server's host has no Slurm or PBS commands that reach the scheduler")

// ask puts a question to the first scheduler that is installed.
func ask[T any](ctx context.Context, desks []scheduler.Desk, question func(context.Context, scheduler.Desk) (T, error)) (desk scheduler.Desk, answer T, err error) {
	for _, desk = range desks {
		answer, err = inTime(ctx, func(ctx context.Context) (T, error) { return question(ctx, desk) })
		if !errors.Is(err, ingest.ErrAbsent) {
			return desk, answer, err
		}
	}
	return nil, answer, errNoScheduler
}

// inTime does not wait for a program past its time. Its user may have stopped it, and the service cannot kill what is another's.
func inTime[T any](ctx context.Context, work func(context.Context) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = work(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, fmt.Errorf("the scheduler gave no answer: %w", ctx.Err())
	}
}

// run returns what a program prints.
func run(ctx context.Context, command tool.Command) (string, error) {
	return inTime(ctx, func(ctx context.Context) (string, error) {
		output, _, err := command.Output(ctx)
		return strings.TrimSpace(string(output)), err
	})
}

// runAs runs one of a scheduler's programs as a user, or with nil as the service.
func runAs(ctx context.Context, desk scheduler.Desk, user *syscall.Credential, name string, args ...string) (string, error) {
	command, err := desk.Program(name, args...)
	if err != nil {
		return "", err
	}
	command.As = user
	return run(ctx, command)
}

// stepAs is a Step of one program.
func stepAs(desk scheduler.Desk, user *syscall.Credential, note, name string, args ...string) Step {
	return func(ctx context.Context) (string, error) {
		_, err := runAs(ctx, desk, user, name, args...)
		return note, err
	}
}

// oneNode keeps out what a program would read as an option or as a list.
var oneNode = regexp.MustCompile(`^\w[\w.-]*$`)

func (c *Controller) checkDrain(ctx context.Context, r *action.Request) (Step, error) {
	if !oneNode.MatchString(r.Node) {
		return nil, heldf("%.80q is not one node's name", r.Node)
	}
	desk, node, err := c.node(ctx, r.Node)
	switch {
	case errors.Is(err, errNoScheduler) && len(c.drainCommand) > 0:
	case errors.Is(err, scheduler.ErrNotListed):
		return nil, fmt.Errorf("the scheduler has no node %s", r.Node)
	case err != nil:
		return nil, err
	case node.State != event.NodeUp || node.Reason != "":
		return nil, heldf("the node is already %s", node.NodeStatus)
	}
	var command tool.Command
	if len(c.drainCommand) > 0 {
		command = tool.Command{Path: c.drainCommand[0], Args: slices.Concat(c.drainCommand[1:], []string{r.Node, reasonOf(r)})}
	} else if command, err = ordersOf(desk).drain(r.Node, reasonOf(r)); err != nil {
		return nil, err
	}
	return func(ctx context.Context) (string, error) {
		_, err := run(ctx, command)
		return "", err
	}, nil
}

var unsafeInReason = regexp.MustCompile(`[^\pL\pN .,:/%+=_-]+`)

// reasonOf leaves only plain words, since a site's own script may be careless with them.
func reasonOf(r *action.Request) string {
	words := strings.Fields(unsafeInReason.ReplaceAllString(cmp.Or(r.Reason, "jobwatch "+r.Incident), " "))
	return strings.TrimLeft(strings.Join(words, " "), "-")
}

// Shows reports whether the scheduler shows the effect of an action. It is for one whose Step was cut short.
func (c *Controller) Shows(ctx context.Context, r *action.Request) bool {
	if r.Act == event.ActDrain {
		_, node, err := c.node(ctx, r.Node)
		return err == nil && node.State == event.NodeDrained && node.Reason != "" && strings.HasPrefix(reasonOf(r), node.Reason)
	}
	_, job, err := c.job(ctx, r.Job)
	return err == nil && job.sameOwner(r.Job) &&
		(r.Act == event.ActRequeue && job.Attempt > r.Job.Attempt || r.Act == event.ActStop && job.State == event.StateCancelled)
}

// Right is something that an action needs in the scheduler.
type Right struct {
	Act event.Act
	// Lacking says how to grant it, and is empty if the user has it.
	Lacking string
}

// Rights says which of those that a service lacks by default a user has. It only reads.
func (c *Controller) Rights(ctx context.Context, user string) ([]Right, error) {
	desk, _, err := c.node(ctx, "jobwatch-no-such-node")
	if err != nil && !errors.Is(err, scheduler.ErrNotListed) {
		return nil, err
	}
	return ordersOf(desk).rights(ctx, user), nil
}
