package recording

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/detectors/rule"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
)

// Anonymise replaces the names in a recording, and drops its free text, paths and addresses.
// It builds each event anew from the fields that are known to be safe.
func Anonymise(file []byte) ([]byte, error) {
	var out Builder
	a := &aliases{given: map[[2]string]string{}, counts: map[string]int{}}
	h, err := Each(file, func(e *event.Event) {
		if e.Command == nil || e.Command.Action == event.ActionLimit || e.Command.Action == event.ActionRepaired {
			out.Add(a.event(e))
		}
	})
	if err != nil {
		return nil, err
	}
	h.Settings.Detectors.Extra = rule.Among(h.Settings.Detectors.Extra).Anonymous().Definitions()
	return out.Finish(Header{Settings: thresholds(h.Settings), Through: h.Through, Omitted: append(h.Omitted, "real names, addresses, paths and free text")})
}

// aliases numbers the names of each kind in the order met.
type aliases struct {
	given  map[[2]string]string
	counts map[string]int
}

func (a *aliases) of(kind, name string) string {
	key := [2]string{kind, name}
	if name != "" && a.given[key] == "" {
		a.counts[kind]++
		a.given[key] = fmt.Sprintf("%s%d", kind, a.counts[kind])
	}
	return a.given[key]
}

var (
	// plainDevice matches what the kernel calls a GPU or a port, which is the same at every site.
	plainDevice = regexp.MustCompile(`^((minor:|nvswitch)?[\d.]+|(mlx\d_|hfi\d_|eth|ib|bond)\d+(/\d+)?|tcp)$`)
	oneWord     = regexp.MustCompile(`^[A-Za-z]*$`)
	knownSource = regexp.MustCompile(`^[a-z_-]*$`)
)

func (a *aliases) device(name string) string {
	if plainDevice.MatchString(name) {
		return name
	}
	return a.of("device", strings.ToLower(name))
}

func (a *aliases) devices(names []string) (replaced []string) {
	for _, name := range names {
		replaced = append(replaced, a.device(name))
	}
	return replaced
}

func (a *aliases) event(e *event.Event) event.Event {
	out := event.Event{
		Type: e.Type, Time: e.Time, Sent: e.Sent, Arrived: e.Arrived, Source: e.Source, Model: e.Model,
		Node: a.of("node", e.Node), Device: a.device(e.Device), UUID: a.device(e.UUID), GPUs: a.devices(e.GPUs),
		Job: a.of("job", e.Job), Attempt: e.Attempt, Rank: e.Rank, Step: e.Step, PlannedSteps: e.PlannedSteps,
		Phase: e.Phase, Values: e.Values, Class: e.Class, Bearing: e.Bearing, Status: e.Status, Stage: e.Stage,
	}
	out.Stage.Loss = a.of("loss", e.Stage.Loss)
	if !knownSource.MatchString(e.Source) {
		out.Source = a.of("source", e.Source)
	}
	if e.Text != "" {
		out.Text = "(text removed)"
	}
	if e.Collective != nil {
		out.Collective = new(*e.Collective)
		out.Collective.Frame = ""
	}
	if e.Command != nil {
		out.Command = &event.Command{Action: e.Command.Action, Limits: e.Command.Limits, Guest: e.Command.Guest}
	}
	if s := e.NodeStatus; s != nil {
		out.NodeStatus = &event.NodeStatus{
			State: s.State, Reason: a.of("reason", s.Reason), By: a.of("user", s.By), Since: s.Since, Booted: s.Booted, Unresponsive: s.Unresponsive, Off: s.Off,
		}
	}
	for _, m := range e.Metrics {
		out.Metrics = append(out.Metrics, event.Metric{Name: a.of("metric", m.Name), Number: m.Number})
	}
	if s := e.Alert; s != nil {
		out.Alert = &event.Alert{Name: a.of("alert", s.Name), ID: a.of("id", s.ID), Severity: s.Severity, Since: s.Since, Resolved: s.Resolved}
	}
	if e.Spec != nil {
		out.Spec = a.spec(e.Spec)
	}
	if e.Processes != nil {
		out.Processes = a.processes(e.Processes)
	}
	return out
}

func (a *aliases) processes(p *event.Processes) *event.Processes {
	out := &event.Processes{Size: p.Size, Problem: a.of("problem", p.Problem)}
	for _, g := range p.Groups {
		group := event.RankGroup{
			Ranks: g.Ranks, State: g.State, Busy: g.Busy, Wait: a.of("wait", g.Wait), Mount: a.device(g.Mount),
			Own: a.of("frame", g.Own), Worker: g.Worker, Motion: g.Motion,
		}
		inLibrary := true
		for _, frame := range g.Frames {
			// The frames by which jobwatch knows a library's wait are the same at every site, and a replay needs them.
			inLibrary = inLibrary && frame != g.Own
			doing := stacks.DoingOf(&event.RankGroup{Frames: []string{frame}})
			if known := inLibrary && doing != stacks.Other || frame != g.Own && doing == stacks.Loading; !known {
				frame = a.of("frame", frame)
			}
			group.Frames = append(group.Frames, frame)
		}
		out.Groups = append(out.Groups, group)
	}
	return out
}

func (a *aliases) spec(s *event.JobSpec) *event.JobSpec {
	out := &event.JobSpec{
		State: s.State, User: a.of("user", s.User), Account: a.of("account", s.Account), Name: a.of("name", s.Name),
		Partition: a.device(s.Partition), Array: a.of("job", s.Array), GPUCount: s.GPUCount, Nodes: map[string][]string{},
		Submitted: s.Submitted, Started: s.Started, Ended: s.Ended, ExitCode: s.ExitCode,
		QOS: a.of("qos", s.QOS), Interactive: s.Interactive, Chained: s.Chained, Deadline: s.Deadline,
	}
	if reason, _, _ := strings.Cut(s.Reason, ":"); oneWord.MatchString(reason) {
		out.Reason = reason
	}
	for _, alias := range s.Aliases {
		out.Aliases = append(out.Aliases, a.of("job", alias))
	}
	for _, node := range slices.Sorted(maps.Keys(s.Nodes)) {
		out.Nodes[a.of("node", node)] = a.devices(s.Nodes[node])
	}
	return out
}
