// Package procs watches jobs' processes through /proc: which rank each belongs to, what it uses and what it waits in.
// On request it takes their stacks. It never pauses a process, and never waits for one that is stuck.
package procs

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// deepEvery is how many polls there are to each deep one.
const deepEvery = 6

// Settings are the keys under "sources.processes".
type Settings struct {
	// Disabled turns the source off, and stacks with it.
	Disabled bool `yaml:"disabled"`
	// Path is a folder to read in place of /proc.
	Path string `yaml:"path"`
	// PySpy is the path of py-spy, which takes Python's stacks, or off. By default it is looked for in PATH.
	PySpy string `yaml:"py_spy"`
}

// Options say whose processes are watched.
type Options struct {
	// Command, if set, is the only job. Otherwise every scheduled job on the node is watched.
	Command *Command
	// UserName, if set, names a job's user, for schedulers that give no uid.
	UserName func(ctx context.Context, uid int) string
}

// Command is a job that one process has started, as `jobwatch run` does.
type Command struct {
	Job     string
	Attempt int
	// Parent is the process that started it.
	Parent int
	// Socket is the JOBWATCH_SOCKET of its environment, which marks those of its processes that do not descend from Parent.
	Socket string
}

// Watcher is the source of processes events. Its methods may be called concurrently.
type Watcher struct {
	settings Settings
	host     ingest.Host
	options  Options
	stacks   stackTaker

	// mu is held while /proc is read, which takes a bounded time.
	mu    sync.Mutex
	table *Table
	polls int
	// last is the latest poll's scan, and jobs what it found.
	last *scan
	jobs map[jobKey]*job
}

// New starts nothing: the first Poll or Stacks reads /proc.
func New(s Settings, host ingest.Host, o Options) *Watcher {
	host.Proc = cmp.Or(s.Path, host.Proc)
	return &Watcher{settings: s, host: host, options: o, table: NewTable(host.Proc), stacks: newStackTaker()}
}

// Name is the source's.
func (w *Watcher) Name() string { return event.SourceProcesses }

// Poll emits one event for each job that has processes here. If several users' processes claim one job,
// each user gets an event, and the engine takes only that of the job's owner.
func (w *Watcher) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	if w.settings.Disabled {
		return ingest.ErrAbsent
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	d := light
	if w.polls++; w.polls%deepEvery == 0 {
		d = deep
	}
	current, jobs, err := w.look(ctx, now, d, w.last, w.jobs, func(jobKey) bool { return true })
	if errors.Is(err, fs.ErrNotExist) {
		return ingest.ErrAbsent
	} else if err != nil {
		return err
	}
	for _, j := range sorted(w.jobs) {
		// Silence alone would not tell a job that has left the node from an agent that has died.
		if jobs[j.jobKey] == nil {
			sink.Emit(w.event(event.TypeProcesses, &job{jobKey: j.jobKey, attempt: j.attempt, user: j.user}, nil))
		}
	}
	w.last, w.jobs = current, jobs
	for _, j := range sorted(jobs) {
		groups := make([]event.RankGroup, len(j.ranks))
		for i, r := range j.ranks {
			groups[i] = r.RankGroup
		}
		sink.Emit(w.event(event.TypeProcesses, j, groups))
	}
	return nil
}

// Close releases the files that are kept open. A later call opens them again.
func (w *Watcher) Close() error {
	w.table.io.keep(func(int) bool { return false })
	return nil
}

// look scans the node, and describes the wanted jobs against an earlier look, which may be nil.
func (w *Watcher) look(ctx context.Context, now time.Time, d depth, before *scan, earlier map[jobKey]*job, wanted func(jobKey) bool) (*scan, map[jobKey]*job, error) {
	current, err := w.table.scan(ctx, now, d)
	if err != nil {
		return nil, nil, err
	}
	jobs := w.findJobs(current)
	maps.DeleteFunc(jobs, func(key jobKey, _ *job) bool { return !wanted(key) })
	for key, j := range jobs {
		j.assignRanks(ctx, w.table)
		j.measure(ctx, w.table, current, before, earlier[key] != nil)
		// Only the polls have followed the job for long enough to know which ranks have gone.
		j.gatherRanks(w.jobs[key])
		j.readStates(ctx, w.table, current, before)
		j.measureMemory(w.host.Sys)
		if known := w.jobs[key]; known != nil {
			j.user = known.user
		} else if w.options.UserName != nil {
			j.user = w.options.UserName(ctx, key.uid)
		}
	}
	return current, jobs, ctx.Err()
}

func (w *Watcher) event(t event.Type, j *job, groups []event.RankGroup) event.Event {
	return event.Event{
		Type: t, Source: event.SourceProcesses, Node: w.host.Node, Job: j.id, Attempt: j.attempt,
		Spec: &event.JobSpec{UID: new(j.uid), User: j.user}, Values: slices.Clone(j.totals),
		Processes: &event.Processes{Size: j.size, Options: j.options(), Groups: group(groups), Scripted: !slices.ContainsFunc(j.members, func(p *process) bool {
			return (p.role == roleWork || p.role == roleLauncher && p.name != stepDaemon) && !p.side()
		})},
	}
}

// Process is one of a job's processes.
type Process struct {
	PID, UID int
	// Rank is nil for a process outside the ranks, such as a launcher.
	Rank *int
}

// Processes lists those that claimed to be the job's at the last poll, parents first. The caller must check each UID.
func (w *Watcher) Processes(id string) (found []Process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, j := range sorted(w.jobs) {
		for _, p := range j.members {
			if !j.named(id) {
				break
			}
			listed := Process{PID: p.pid, UID: p.owner.uid}
			if p.mark != nil {
				listed.Rank = new(p.mark.rank)
			}
			found = append(found, listed)
		}
	}
	return found
}

// Members are the processes of one claim.
type Members struct {
	// PIDs has parents first.
	PIDs []int
	// HasFirstRank is set if rank 0 is among them.
	HasFirstRank bool
	// Options is the value of JOBWATCH_OPTIONS among them.
	Options string
}

// Jobs lists the claims of the last poll.
func (w *Watcher) Jobs() map[Claim]Members {
	w.mu.Lock()
	defer w.mu.Unlock()
	all := map[Claim]Members{}
	for _, j := range w.jobs {
		all[Claim{j.id, j.attempt, j.uid}] = Members{pidsOf(j.members), len(j.ranks) > 0 && j.ranks[0].rank == 0, j.options()}
	}
	return all
}

// Proc is the folder that is read as /proc.
func (w *Watcher) Proc() string { return w.host.Proc }

// ShortID is the job's id without the name of PBS's server.
func (c Claim) ShortID() string {
	id, _, _ := strings.Cut(c.Job, ".")
	return id
}

// named allows for the server's name, with which PBS ends an id in one place and not in another.
func (k jobKey) named(id string) bool {
	ours, _, _ := strings.Cut(k.id, ".")
	theirs, _, _ := strings.Cut(id, ".")
	return ours == theirs
}

func sorted(jobs map[jobKey]*job) []*job {
	return slices.SortedFunc(maps.Values(jobs), func(a, b *job) int { return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.uid, b.uid)) })
}
