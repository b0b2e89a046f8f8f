package jobs

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// GPU holds the other names of a GPU that is known by its index.
type GPU struct {
	UUID string `cbor:"uuid,omitzero"`
	// Minor is event.MinorPrefix and the number of its device file.
	Minor string `cbor:"minor,omitzero"`
}

// SeeGPU learns the names of a device event's GPU, and gives an event that has only a UUID its index. It reports whether it learnt any.
func (t *Timeline) SeeGPU(e *event.Event) (learnt bool) {
	table := t.GPUsOf(e.Node)
	if e.Device == "" {
		e.Device = e.UUID
		for index, gpu := range table {
			if gpu.UUID == e.UUID && (e.Device == e.UUID || index < e.Device) {
				e.Device = index
			}
		}
	}
	known, seen := table[e.Device]
	gpu := known
	if e.UUID != "" {
		gpu.UUID = e.UUID
	}
	if minor, ok := e.Values.Get(event.GPUMinor); ok {
		if number := strconv.Itoa(int(minor)); strings.TrimPrefix(gpu.Minor, event.MinorPrefix) != number {
			gpu.Minor = event.MinorPrefix + number
		}
	}
	if seen && gpu == known {
		return false
	}
	if t.GPUs == nil {
		t.GPUs = map[string]map[string]GPU{}
	}
	if table == nil {
		table = map[string]GPU{}
		t.GPUs[e.Node] = table
	}
	table[e.Device] = gpu
	return true
}

// NameGPU gives its index to a GPU that a rank knows only by UUID, once the node has reported that.
func (t *Timeline) NameGPU(e *event.Event) {
	if e.Device == "" && e.UUID != "" {
		if index := t.indexOf(e.Node, e.UUID); index != e.UUID {
			e.Device = index
		}
	}
}

// Holders appends to found the runs that held a node, or the GPU on it if one is named, at any
// moment from from to to. They are in the order first heard of, those known to hold it first.
func (t *Timeline) Holders(found []*Run, node, gpu string, from, to time.Time) []*Run {
	start := len(found)
	var candidates []*Run
	for r, node := range t.runsOn(node) {
		if !r.heldDuring(node, from, to) {
			continue
		}
		if gpu == "" {
			found = append(found, r)
		} else if held := r.GPUsOn(node); t.covers(node, held, gpu) {
			found = append(found, r)
		} else if len(held) < len(r.Nodes[node]) && t.covers(node, r.Nodes[node], gpu) || len(held) == 0 && r.GPUCount > 0 {
			candidates = append(candidates, r)
		}
	}
	// A GPU with no known holder is given to a run only if that is the sole candidate of its time, and must be holding it.
	if rivals := found[start:]; len(candidates) > 0 && len(candidates)+len(rivals) > 1 {
		if from.Equal(to) {
			candidates = nil
		} else {
			candidates = oneAtATime(candidates, rivals)
		}
	}
	for _, r := range candidates {
		if t.mustHold(r, r.NodeFor(t.Name(node)), gpu) {
			found = append(found, r)
		}
	}
	if len(found) == start && Unplaced(gpu) {
		return t.holdersOfAll(found, node, from, to)
	}
	return found
}

// Allotted counts the most GPUs that runs can have held on a node at a time, and says when those runs were last heard of.
// The count is unknown under a run that has named no GPU, since not every scheduler counts them.
func (t *Timeline) Allotted(node string, at time.Time) (gpus int, known bool, heard time.Time) {
	for r, node := range t.runsOn(node) {
		if heard = event.Later(heard, r.Updated); !r.heldDuring(node, at, at) {
			continue
		}
		most := max(cmp.Or(len(r.Nodes[node]), r.GPUCount), len(r.Held[node]))
		if most == 0 {
			return 0, false, heard
		}
		gpus += most
	}
	return gpus, true, heard
}

// mustHold reports whether a run must be holding the GPU, when the run's GPUs on the node are not all known.
func (t *Timeline) mustHold(r *Run, node, gpu string) bool {
	if listed := r.Nodes[node]; len(listed) > 0 {
		// The scheduler's list is trusted for GPUs not yet in use, provided that it includes all those seen in use.
		return !slices.ContainsFunc(r.Held[node], func(used string) bool { return !t.covers(node, listed, used) })
	}
	cards := 0
	for index := range t.GPUsOf(node) {
		if !strings.Contains(index, ".") {
			cards++
		}
	}
	_, known := t.GPUsOf(node)[gpu]
	return known && r.GPUCount >= cards*len(r.Nodes)
}

// covers reports whether a list of GPUs includes the one with an index. A card and its MIG
// instances include each other, but one instance does not include the next.
func (t *Timeline) covers(node string, held []string, index string) bool {
	if slices.Contains(held, index) {
		return true
	}
	card, _, _ := strings.Cut(index, ".")
	for _, name := range held {
		if len(name) <= 2 && name != card {
			continue
		}
		name = t.indexOf(node, name)
		if heldCard, _, _ := strings.Cut(name, "."); name == index || name == card || heldCard == index {
			return true
		}
	}
	return false
}

func (t *Timeline) indexOf(node, name string) string {
	found := ""
	for index, gpu := range t.GPUsOf(node) {
		if (name == gpu.Minor || strings.EqualFold(name, gpu.UUID)) && (found == "" || index < found) {
			found = index
		}
	}
	if found != "" {
		return found
	}
	// Without a reported minor number, assume the usual case: it equals the index.
	if number, ok := strings.CutPrefix(name, event.MinorPrefix); ok && t.GPUsOf(node)[number].Minor == "" {
		return number
	}
	return name
}
