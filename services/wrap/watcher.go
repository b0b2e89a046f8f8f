package wrap

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/gpu"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/app/collect"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// watcher feeds one job's output, devices and reports to an engine, and sends what comes of them.
type watcher struct {
	options    *Options
	job        job
	routing    route.Settings
	vocabulary *policy.Site
	engine     *local
	courier    *courier.Courier
	output     *trainlog.Log
	bytes      atomic.Int64
	listener   net.Listener
	started    time.Time
	processes  *procs.Watcher
	actor      *actor
	// requeuing is set from when the scheduler is asked to requeue the job, unless it refuses.
	requeuing atomic.Bool
	// looks has room for one request for stacks. Another that comes meanwhile would get the same answer.
	looks chan struct{}
	// shown is whose messages the terminal copies, by incident. The engine's lock guards it.
	shown map[string]recipient.Recipient

	stop    context.CancelFunc
	working sync.WaitGroup
}

func newWatcher(o *Options, j job) *watcher {
	w := &watcher{options: o, job: j, shown: map[string]recipient.Recipient{}, looks: make(chan struct{}, 1)}
	w.job.user = cmp.Or(j.user, socket.UserName(context.Background(), os.Getuid()))
	s := o.Settings
	s.PublicURL, s.Cluster = "", "" // No server knows of these incidents, so there is nothing to link to.
	settings := s.Engine()
	settings.Alerting.Site.Alone = true
	w.routing, w.vocabulary = settings.Alerting, settings.Policy()
	channels := channel.Set{}
	for name, open := range o.Channels {
		channels[name] = open
		if o.Site != nil && j.scheduled {
			channels[name] = unlessSiteSends{open, o.Site, j}
		}
	}
	w.courier = courier.New(courier.Config{Channels: channels, Composer: message.Composer{Runbooks: o.Runbooks}, Present: w.present, Terminal: o.Stderr, Log: o.Log})
	w.actor = newActor(w)
	w.engine = newLocal(settings, w.deliver, w.askForStacks, w.actor.take, o.Log)
	w.output = trainlog.New(s.Sources.Model.Logs, trainlog.Options{Job: j.id, Attempt: j.attempt, Zone: time.Local, Now: time.Now, OneProcess: j.python},
		func(e event.Event) { w.engine.apply(e) })
	var err error
	if w.listener, err = privateSocket(); err != nil {
		o.Log.Warn("the SDK will find no socket", zap.Error(err))
	}
	w.processes = w.watchProcesses()
	now := time.Now()
	w.started = now
	w.tick(now)
	w.report(event.JobSpec{State: event.StateRunning, Name: j.name, User: w.job.user, Account: j.account, Partition: j.partition, QOS: j.qos, Started: now, Nodes: w.nodes()})
	if j.anyGPU {
		// Nobody asked for the GPUs that it leaves unused.
		w.command(event.Command{Action: event.ActionLimit, Limits: event.Limits{Ignore: []event.Kind{gpu.IdleName}}})
	}
	if o.Finished {
		w.command(route.Subscription{Finished: true}.Command())
	}
	w.command(event.Command{Action: event.ActionChoose, Choices: o.Choices})
	w.takeEnvironment()
	w.output.NameLoss(w.policy().Loss)
	w.engine.use(func(e *engine.Engine) engine.Output {
		e.Planner.SetTries(j.id, j.tries)
		return engine.Output{}
	})
	w.output.Want(w.metrics())
	return w
}

// present renews the figures of a message that has waited for its channel.
func (w *watcher) present(_ context.Context, d notify.Delivery) notify.Delivery {
	if w.routing.Site.Can(d.Recipient).Program {
		return d
	}
	return d.At(time.Now(), func(id string) *incident.Incident {
		if whole := w.engine.incident(id); len(whole.Findings) > 0 {
			return &whole
		}
		return nil
	})
}

func (w *watcher) command(c event.Command) {
	w.engine.apply(event.Event{Type: event.TypeCommand, Time: time.Now(), Job: w.job.id, Attempt: w.job.attempt, Command: &c})
}

// tries is what the job's restarts have come to, with any that this try has asked for.
func (w *watcher) tries() action.Tries {
	tries := w.job.tries
	w.engine.use(func(e *engine.Engine) engine.Output {
		tries = e.Planner.Tries[w.job.id]
		return engine.Output{}
	})
	return tries
}

// choices are those in force, which the command's SDK may have added to.
func (w *watcher) choices() event.Choices { return w.policy().Choices }

// privateSocket is in a folder that only this user can enter. TMPDIR may be too deep for a socket's path.
func privateSocket() (listener net.Listener, err error) {
	for _, parent := range []string{os.TempDir(), "/tmp"} {
		var dir string
		if dir, err = os.MkdirTemp(parent, "jobwatch"); err != nil {
			continue
		}
		if listener, err = socket.Listen(filepath.Join(dir, "run.sock")); err == nil {
			return listener, nil
		}
		os.Remove(dir)
	}
	return nil, err
}

// environment is what the command gets besides this process's own.
func (w *watcher) environment() []string {
	variables := []string{"JOBWATCH_JOB=" + w.job.id, "JOBWATCH_RESTARTS=" + strconv.Itoa(w.job.restarts), w.actor.tree.mark}
	if w.listener != nil {
		variables = append(variables, socket.PathVar+"="+w.listener.Addr().String())
	}
	// Python holds back what it writes to a pipe, and a job that prints in bursts looks stalled.
	if _, set := os.LookupEnv("PYTHONUNBUFFERED"); !set {
		variables = append(variables, "PYTHONUNBUFFERED=1")
	}
	return variables
}

func (w *watcher) start(ctx context.Context) {
	ctx, w.stop = context.WithCancel(ctx)
	s := w.options.Settings
	s.Sources.Node.Hooks.Disabled = true // The hooks' files are the agent's.
	w.working.Go(func() { w.keepTime(ctx) })
	go w.readDumps(ctx)
	go w.lookUpPeople(ctx)
	if w.job.scheduled {
		go w.followDeadline(ctx)
		if w.options.Site != nil {
			go w.claimActions(ctx)
		}
	}
	if o := w.options; o.Finished && o.Site != nil && w.job.scheduled {
		w.working.Go(func() { subscribeAtSite(ctx, o.Site, w.job) })
	}
	// The exit never waits for a source, which may be stuck on a dead mount.
	go w.takeStacks(ctx)
	if !s.Sources.Model.FindMetrics.Disabled {
		go w.followMetrics(ctx)
	}
	go collect.Poller{
		Sources: append(sources.OfNode(s.Sources, w.job.host), w.processes), Node: w.job.host.Node, Interval: s.Agent.Interval,
		Publish: func(_ context.Context, events []event.Event) error {
			if ctx.Err() == nil {
				w.takeSamples(events)
			}
			return nil
		},
	}.Run(ctx)
	if w.listener == nil {
		return
	}
	gate := access.New(access.Options{
		Cluster:   func(string) (access.Cluster, bool) { return served{w.engine, w}, true },
		Routing:   func() route.Settings { return w.routing },
		Policy:    func() *policy.Site { return w.vocabulary },
		Diagnoses: func() diagnosis.Rows { return s.Diagnoses },
		Settings:  s.API, Log: w.options.Log,
	})
	handler := gate.Register(http.NewServeMux(), gate.Routes(), func(*http.Request) (auth.Caller, error) {
		return auth.Caller{Role: auth.RoleUser, User: w.job.user}, nil
	})
	w.working.Go(func() { _ = socket.Serve(ctx, w.listener, handler) }) // The SDK says so when the socket has gone.
}

func (w *watcher) keepTime(ctx context.Context) {
	defer survive(w.options.Log, func() {})
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		w.output.Want(w.metrics())
		w.output.Flush()
		w.output.NameLoss(w.policy().Loss)
		now := time.Now()
		w.engine.apply(event.Event{
			Type: event.TypeHeartbeat, Time: now, Source: event.SourceLog, Job: w.job.id, Attempt: w.job.attempt,
			Values: event.Values{{Signal: event.LogBytes, Number: float64(w.bytes.Load())}},
		})
		w.tick(now)
	}
}

// takeSamples leaves out other jobs, and the health of sources, many of which fail without root.
// A command that nothing confines holds every GPU found.
func (w *watcher) takeSamples(events []event.Event) {
	events = slices.DeleteFunc(events, func(e event.Event) bool { return e.Type == event.TypeHealth || e.Job != "" && e.Job != w.job.id })
	for _, e := range events {
		if gpu := cmp.Or(e.Device, e.UUID); w.job.anyGPU && e.Family() == event.FamilyGPU && !slices.Contains(w.job.gpus, gpu) {
			w.job.gpus = append(w.job.gpus, gpu)
			w.report(event.JobSpec{State: event.StateRunning, Nodes: w.nodes()})
		}
	}
	w.engine.apply(events...)
}

// deliver sends only what is about this job, by the channels that exist. The terminal
// gets a copy of what each incident's first recipient is told, so that it says each thing once.
func (w *watcher) deliver(d notify.Delivery) {
	if d.Incident != nil && len(d.Incident.Jobs) == 0 {
		return
	}
	if _, configured := w.options.Channels[d.Channel]; configured {
		w.courier.Add(d)
	}
	about := string(d.Reason)
	if d.Incident != nil {
		about = d.Incident.ID
		unaddressed := *d.Incident
		unaddressed.Recipients, d.Incident = nil, &unaddressed
	}
	w.shown[about] = cmp.Or(w.shown[about], d.Recipient)
	if w.shown[about] != d.Recipient {
		return
	}
	if d.Reason != notify.ReasonEdited && d.Reason != notify.ReasonRefreshed {
		d.ID, d.Optional, d.Viewer = "terminal-"+d.ID, false, incident.Viewer{User: w.job.user}
		d.Recipient = recipient.Recipient{Channel: recipient.ChannelTerminal, To: w.job.user}
		w.courier.Add(d)
	}
}

// finish ends the try, and carries out what that calls for.
func (w *watcher) finish(end ending) {
	w.stop()
	w.working.Wait()
	w.actor.working.Wait()
	spec := event.JobSpec{State: event.StateFailed, Ended: time.Now(), ExitCode: end.status}
	if act := w.actor.endedBy(); act.Repeats() {
		spec.State = event.StateRequeued
	} else if act == event.ActStop {
		spec.State = event.StateCancelled
	} else if end.status == 0 {
		spec.State = event.StateCompleted
		if !w.job.shell {
			w.output.Flush()
			w.engine.apply(event.Event{
				Type: event.TypeHeartbeat, Time: time.Now(), Source: event.SourceLog, Job: w.job.id, Attempt: w.job.attempt, Bearing: event.BearingOutlived,
			})
		}
	} else if end.stopped {
		spec.State = event.StateCancelled
	} else {
		w.output.Exited(end.status)
		w.engine.apply(event.Event{
			Type: event.TypeError, Time: time.Now(), Source: event.SourceLog, Job: w.job.id, Attempt: w.job.attempt, Class: event.ClassFailed, Bearing: event.BearingExit,
		})
	}
	w.report(spec)
	w.tick(time.Now())
	w.engine.use((*engine.Engine).Conclude)
	w.actor.working.Wait()
	if w.actor.endedBy().Repeats() {
		// The job has not finished, so nobody is to be told that it has.
		next := event.JobSpec{State: event.StatePending, User: w.job.user}
		w.engine.apply(event.Event{Type: event.TypeJob, Time: time.Now(), Job: w.job.id, Attempt: w.job.attempt + 1, Spec: &next})
	}
	w.engine.use((*engine.Engine).Flush)
}

// close sends what is owed, for a while or until ctx ends.
func (w *watcher) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	if err := w.courier.Drain(ctx); err != nil {
		w.options.Log.Warn("some alerts were not sent", zap.Error(err))
	}
	w.actor.cancel()
	w.courier.Close()
	if w.listener != nil {
		w.listener.Close()
		os.Remove(filepath.Dir(w.listener.Addr().String()))
	}
}

func (w *watcher) nodes() map[string][]string {
	return map[string][]string{w.job.host.Node: slices.Clone(w.job.gpus)}
}

func (w *watcher) tick(now time.Time) { w.engine.apply(event.Event{Type: event.TypeTick, Time: now}) }

func (w *watcher) report(spec event.JobSpec) {
	spec.Array, spec.Aliases = w.job.array, w.job.aliases
	w.engine.apply(event.Event{Type: event.TypeJob, Time: time.Now(), Job: w.job.id, Attempt: w.job.attempt, Spec: &spec})
}

// stream reads one of the command's outputs as its log.
func (w *watcher) stream() io.WriteCloser { return &stream{watcher: w, log: w.output.Stream()} }

type stream struct {
	watcher *watcher
	log     io.WriteCloser
	failed  bool
}

func (s *stream) Write(p []byte) (int, error) {
	s.watcher.bytes.Add(int64(len(p)))
	s.guard(func() { _, _ = s.log.Write(p) })
	return len(p), nil
}

func (s *stream) Close() error {
	s.guard(func() { s.log.Close() })
	return nil
}

func (s *stream) guard(read func()) {
	defer survive(s.watcher.options.Log, func() { s.failed = true })
	if !s.failed {
		read()
	}
}
