package kernellog

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// blip is how soon a server must be back for its loss to be routine.
	blip = 30 * time.Second
	// memory is the device of an out-of-memory kill.
	memory = "memory"
)

// troubles turns the kernel's messages, other than the GPU driver's, into events.
type troubles struct {
	file ingest.File
	// devices, if set, gives this host's own names for the device that a message names.
	devices func(e *event.Event) []string

	// cgroups are, by node, those of the out-of-memory kill that is being logged.
	cgroups map[string]cgroups
	// lost holds the servers that are away, and held those losses that may still prove a blip.
	lost map[trouble]*outage
	held []*entry
	// returned is the line before, if that told of a server's return.
	returned *entry
	// sent is when each trouble was last emitted.
	sent map[trouble]time.Time
}

type cgroups struct{ limit, victim string }

type trouble struct {
	node, device, job string
	value             event.Value
}

// entry is one message. In a log with no clock, at counts from the boot.
type entry struct {
	event.Event
	at   time.Time
	line int
}

// within reports whether one time is known to follow another by less than a span.
func within(earlier, later time.Time, span time.Duration) bool {
	return !earlier.IsZero() && !later.Before(earlier) && later.Sub(earlier) < span
}

// read takes any line. timeOf gives the time of one with that prefix.
func (t *troubles) read(line []byte, number int, timeOf func(prefix []byte) time.Time, sink ingest.Sink) {
	t.readSkipped(line, sink)
	m, prefix, groups := match(line)
	if m == nil {
		return
	}
	node, fromKernel := origin(prefix)
	if !fromKernel {
		return
	}
	if t.sent == nil || len(t.sent)+len(t.cgroups)+len(t.lost) >= maxFaults {
		t.release(time.Time{}, sink)
		t.cgroups, t.lost, t.sent = map[string]cgroups{}, map[trouble]*outage{}, map[trouble]time.Time{}
	}
	text := bytes.TrimSpace(line[len(prefix):min(len(line), len(prefix)+maxText)])
	e := &entry{line: number, Event: event.Event{
		Source: sourceName, Node: node, Time: timeOf(prefix), Values: event.Values{m.value}, Text: strings.ToValidUTF8(string(text), "?"),
	}}
	if e.at = e.Time; e.at.IsZero() {
		e.at = sinceBoot(prefix)
	}
	switch m.value.Signal {
	case 0:
		t.noteCgroups(node, groups)
	case event.NodeOOMKill:
		t.kill(e, sink)
	case event.FSServerLost:
		e.Device = string(groups[1])
		t.server(e, string(groups[len(groups)-1]), sink)
	default:
		e.Device = string(groups[1])
		t.emit(e, sink)
	}
}

var uptime = regexp.MustCompile(`^\d+,\d+,(\d+),|\[ *(\d+)\.(\d{6})\]`)

func sinceBoot(prefix []byte) time.Time {
	m := uptime.FindSubmatch(prefix)
	if m == nil {
		return time.Time{}
	}
	micros, _ := strconv.ParseInt(string(slices.Concat(m[1:]...)), 10, 64)
	return time.UnixMicro(micros)
}

func (t *troubles) noteCgroups(node string, groups [][]byte) {
	limit, victim := string(groups[1]), string(groups[2])
	if bytes.HasPrefix(groups[0], []byte("Task in ")) {
		limit, victim = victim, limit
	}
	t.cgroups[node] = cgroups{limit, victim}
}

// kill leaves out a service or a login that meets its own limit, which is no job's affair.
func (t *troubles) kill(e *entry, sink ingest.Sink) {
	groups := t.cgroups[e.Node]
	delete(t.cgroups, e.Node)
	e.Device, e.Job = memory, procs.JobOfCgroup(groups.victim)
	if e.Values[0].Number == event.OOMOfJob {
		if e.Job == "" {
			return
		}
		// A limit above the job's own cgroup is what the node allows all jobs together.
		if procs.JobOfCgroup(groups.limit) == "" {
			e.Values[0].Number = event.OOMOfNode
		}
	}
	t.emit(e, sink)
}

// release emits the losses that are more than a blip by now. With the zero time it emits all, as at the end of a file.
func (t *troubles) release(now time.Time, sink ingest.Sink) {
	for len(t.held) > 0 && !within(t.held[0].at, now, blip) {
		t.send(t.held[0], sink)
		t.held = t.held[1:]
	}
}

func (t *troubles) emit(e *entry, sink ingest.Sink) {
	t.release(e.at, sink)
	t.send(e, sink)
}

// send emits an entry, unless it repeats one of a moment ago.
func (t *troubles) send(e *entry, sink ingest.Sink) {
	key := trouble{e.Node, e.Device, e.Job, e.Values[0]}
	if last, ok := t.sent[key]; ok && (e.at.IsZero() || within(last, e.at, aggregateEvery)) {
		return
	}
	t.sent[key] = e.at
	names := []string{e.Device}
	if t.devices != nil {
		names = t.devices(&e.Event)
	}
	for _, name := range names {
		out := e.Event
		out.Device, out.Values = name, slices.Clone(e.Values)
		readings.Emit(out, t.file, e.line, sink)
	}
}
