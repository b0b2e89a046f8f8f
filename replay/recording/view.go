package recording

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// ErrNotTheirs means that a viewer may see nothing of a recording.
var ErrNotTheirs = errors.New("the recording holds none of the viewer's jobs")

// For cuts a recording to what a viewer may see: their own jobs, the devices that those held while
// they held them, and the contacts of those jobs.
func For(file []byte, viewer incident.Viewer) ([]byte, error) {
	if viewer.Operator {
		return file, nil
	}
	whole, err := Load(file)
	if err != nil {
		return nil, err
	}
	return whole.For(viewer)
}

// Loaded is a recording whose header has been read, which in a storm is most of the work of cutting it.
// Any number of viewers may use it at once.
type Loaded struct {
	file   []byte
	header Header
	// events is where the first frame after the header begins.
	events int64
}

// Load reads the header of a recording that is in memory.
func Load(file []byte) (*Loaded, error) {
	r, err := Open(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	return &Loaded{file, r.Header, r.next}, nil
}

// Runs is how many runs it has.
func (l *Loaded) Runs() int { return len(l.header.Runs) }

func (l *Loaded) each(take func(*event.Event)) error {
	r := newReader(bytes.NewReader(l.file[l.events:]))
	r.next = l.events
	return r.each(take)
}

// For does what the function of that name does.
func (l *Loaded) For(viewer incident.Viewer) ([]byte, error) {
	if viewer.Operator {
		return l.file, nil
	}
	v := &view{viewer: viewer, flowing: map[device]bool{}}
	// Who held a GPU can depend on how many the node has, so all are learnt first.
	err := l.each(func(e *event.Event) {
		if _, onSwitch := e.Values.Get(event.GPUSXid); e.Family() == event.FamilyGPU && !onSwitch {
			v.timeline.SeeGPU(e)
		}
	})
	if err != nil {
		return nil, err
	}
	h, err := v.header(l.header)
	if err != nil {
		return nil, err
	}
	if err := l.each(v.take); err != nil {
		return nil, err
	}
	return v.out.Finish(h)
}

type device struct{ node, name string }

type view struct {
	viewer   incident.Viewer
	timeline jobs.Timeline
	findings []event.Finding
	// partitions are those of the viewer's runs.
	partitions []string
	// people are the answers about their owners and accounts.
	people event.Answers
	// flowing has the devices whose last sample was let through.
	flowing map[device]bool
	holders []*jobs.Run
	out     Builder
}

func (v *view) sees(run *jobs.Run) bool {
	return run != nil && v.viewer.Sees(run.Key, run.User, run.Account)
}

// header leaves whole as it was, for other viewers.
func (v *view) header(whole Header) (Header, error) {
	whole.Runs, whole.Nodes, whole.Omitted = slices.Clone(whole.Runs), slices.Clone(whole.Nodes), slices.Clip(whole.Omitted)
	h := Header{Through: whole.Through, Omitted: append(whole.Omitted, "other accounts' jobs, devices and contacts, so a replay has fewer peers to compare with")}
	for i := range whole.Runs {
		run := &whole.Runs[i]
		run.Twins = slices.Clone(run.Twins) // The timeline adds to them.
		v.timeline.Runs = append(v.timeline.Runs, run)
		if v.sees(run) {
			h.Runs, h.Nodes = append(h.Runs, *run), append(h.Nodes, run.NodeNames()...)
			v.partitions = append(v.partitions, run.Partition)
			v.people = append(v.people, run.People...)
		}
	}
	v.timeline.Index()
	if len(h.Runs) == 0 {
		return h, ErrNotTheirs
	}
	if whole.Incident != nil {
		incident, ok := whole.Incident.For(v.viewer)
		if !ok {
			return h, ErrNotTheirs
		}
		h.Incident, v.findings = &incident, incident.Findings
	}
	h.Nodes = slices.DeleteFunc(whole.Nodes, func(node string) bool { return !slices.Contains(h.Nodes, node) })
	h.Settings = thresholds(whole.Settings)
	h.Settings.Cluster, h.Settings.Alerting = whole.Settings.Cluster, contactsOf(h.Runs, whole.Settings.Alerting)
	return h, nil
}

// thresholds returns the settings that name nobody and nothing.
func thresholds(s engine.Settings) engine.Settings {
	d := s.Detectors
	d.GPUFault.Expect, d.LinkDegraded.Expect, d.TrainingCrashed.Diagnoses = nil, nil, nil
	return engine.Settings{Detectors: d, Alerting: route.Settings{Alerts: s.Alerting.Alerts, Shadow: s.Alerting.Shadow}}
}

// contactsOf keeps the entries by which somebody is told of the runs.
func contactsOf(runs []jobs.Run, whole route.Settings) route.Settings {
	s := whole
	s.Operators, s.Site.Refreshed, s.Site.Chats = route.Contact{}, nil, nil
	s.Policies = policy.Narrow(whole.Policies, runs)
	s.Users, s.Accounts = maps.Clone(whole.Users), maps.Clone(whole.Accounts)
	maps.DeleteFunc(s.Users, func(user string, _ route.Contact) bool {
		return !slices.ContainsFunc(runs, func(run jobs.Run) bool { return whole.UserEntry(run.User) == user })
	})
	maps.DeleteFunc(s.Accounts, func(name string, contact route.Contact) bool {
		alone := route.Settings{Accounts: map[string]route.Contact{name: contact}}
		return !slices.ContainsFunc(runs, func(run jobs.Run) bool {
			return len(alone.Questions("", run.Account))+len(alone.Routes(&jobs.Run{JobSpec: event.JobSpec{Account: run.Account}}, nil)) > 0
		})
	})
	return s
}

func (v *view) take(e *event.Event) {
	switch {
	case e.Type == event.TypeTick:
	case e.Command != nil && v.people.Include(e.Command.Answer):
	case e.Job != "":
		if !v.ownsJob(e) {
			return
		}
	case e.Family() == event.FamilyQueue:
		if !slices.Contains(v.partitions, e.Device) {
			return
		}
	case e.Type == event.TypeDevice:
		theirs := v.follow(e)
		if !theirs {
			return
		}
	case e.Type == event.TypeNode && slices.ContainsFunc(v.findings, func(f event.Finding) bool { return f.Node == e.Node }):
		// The reason for another state may name another's job.
		if s := e.NodeStatus; !slices.ContainsFunc(v.findings, func(f event.Finding) bool { return f.Quote == s.Reason }) {
			e.NodeStatus = &event.NodeStatus{State: s.State, Since: s.Since, Booted: s.Booted, Unresponsive: s.Unresponsive, Off: s.Off}
		}
	case e.Alert != nil && slices.ContainsFunc(v.findings, func(f event.Finding) bool {
		return f.Node == e.Node && f.Device == e.Device && f.Variant == e.Alert.Name
	}):
	case e.Type == event.TypeHealth && v.holds(e.Node, "", e.Time):
		// A source's complaint can name anything on the node.
		if !slices.ContainsFunc(v.findings, func(f event.Finding) bool { return strings.Contains(f.Summary+f.Quote, e.Text) }) {
			e.Text = ""
		}
	default:
		return
	}
	v.out.Add(*e)
}

func (v *view) ownsJob(e *event.Event) bool {
	if e.Command != nil {
		// A command names no attempt, and an id may have been a stranger's.
		attempts := v.timeline.Attempts(e.Job)
		return len(attempts) > 0 && !slices.ContainsFunc(attempts, func(run *jobs.Run) bool { return !v.sees(run) })
	}
	run := v.timeline.Find(e.Job, e.Attempt, e.Time)
	return v.sees(run) && (e.Spec == nil || e.Spec.User == "" || e.Spec.User == run.User)
}

// follow reports whether a sample is the viewer's. When a device stops being theirs, its node is
// shown to shut down, or a replay would take the silence for a fault.
func (v *view) follow(e *event.Event) bool {
	named := slices.ContainsFunc(v.findings, func(f event.Finding) bool { return f.Device == e.Device && f.Node == e.Node })
	var theirs bool
	switch _, onSwitch := e.Values.Get(event.GPUSXid); {
	case e.Family() == event.FamilyGPU && !onSwitch:
		v.timeline.SeeGPU(e)
		theirs = v.holds(e.Node, e.Device, e.Time)
	case e.Family() == event.FamilyStorage:
		// Other mounts can be named after other accounts.
		theirs = named && v.holds(e.Node, "", e.Time)
	default:
		theirs = v.holds(e.Node, "", e.Time)
	}
	key := device{e.Node, e.Device}
	if !theirs && v.flowing[key] {
		v.out.Add(event.Event{Type: event.TypeHealth, Source: event.SourceAgent, Status: event.StatusStopped, Node: e.Node, Time: e.Time, Arrived: e.Arrived})
	}
	v.flowing[key] = theirs
	return theirs
}

func (v *view) holds(node, gpu string, at time.Time) bool {
	v.holders = v.timeline.Holders(v.holders[:0], node, gpu, at, at)
	return slices.ContainsFunc(v.holders, v.sees)
}
