package access

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// StaleAfter is how old the last word of a node, a source or a queue may be before its state is unknown.
const StaleAfter = 5 * time.Minute

// Condition sums a node or a device up in one word. Of those that apply, it is the first in Conditions.
type Condition string

// The conditions.
const (
	Critical              = Condition(event.Critical)
	Warning               = Condition(event.Warning)
	Down                  = Condition(event.NodeDown)
	Drained               = Condition(event.NodeDrained)
	Maintenance           = Condition(event.NodeMaintenance)
	Unknown     Condition = "unknown"
	Busy        Condition = "busy"
	Free        Condition = "free"
	// Working is for what is heard and has no fault, where busy and free do not apply or are not the caller's to know.
	Working Condition = "working"
)

// Conditions lists those that an operator sees of a node, the gravest first.
func Conditions() []Condition {
	return []Condition{Critical, Warning, Down, Drained, Maintenance, Unknown, Busy, Free}
}

// NodeDevice is a GPU, a port, a mount or, with no Family, a source.
type NodeDevice struct {
	Family    event.Family `json:"family,omitempty"`
	Name      string       `json:"name"`
	Condition Condition    `json:"condition"`
	Why       string       `json:"why,omitempty"`
	Heard     time.Time    `json:"heard,omitzero"`
	// Jobs are those that hold a GPU.
	Jobs []string `json:"jobs,omitempty"`
}

// nodeFacts is all that a node's condition follows from. Its faults and its jobs are those that the caller may see.
type nodeFacts struct {
	engine.Node
	status  event.NodeStatus
	faults  []NodeFault
	running []*engine.Job
	// operator is set if those are all that there are.
	operator bool
	// unscheduled is set while the scheduler is not heard, so that jobs may have started or ended unseen.
	unscheduled bool
	now         time.Time
}

// useUnknown is the reason for which a node or a GPU that is heard may be neither busy nor free.
const useUnknown = "The scheduler is not answering, so its use is unknown"

// judge sets the node's condition and its GPUs. The map, the node's page and the command all go by it.
func (f *nodeFacts) judge(n *Node) {
	n.Devices = f.gpus()
	silence, fault := f.silence(n.Devices), f.worst(func(*NodeFault) bool { return true })
	switch {
	case fault != nil && fault.Effect != event.Unwatched:
		n.Condition, n.Why = conditionOf(fault), fault.Headline
	case f.away() != "":
		n.Condition, n.Why = f.away(), cmp.Or(f.status.Reason, words.If(f.status.Off, "Powered down"))
	case f.status.Unresponsive:
		n.Condition, n.Why = Warning, "The scheduler cannot reach it"
	case fault != nil:
		n.Condition, n.Why = Unknown, fault.Headline
	case len(f.Heard) == 0:
		n.Condition, n.Why = Unknown, "It has never sent a sample"
	case silence != "":
		n.Condition, n.Why, n.Silent = Unknown, silence, true
	case f.unscheduled:
		n.Condition, n.Why = Unknown, useUnknown
	case len(f.running) > 0:
		n.Condition = Busy
	case f.operator:
		n.Condition = Free
	default:
		n.Condition = Working
	}
}

func conditionOf(fault *NodeFault) Condition {
	switch {
	case fault.Effect == event.Unwatched:
		return Unknown
	case fault.Severity == event.Critical:
		return Critical
	}
	return Warning
}

// worst returns the gravest fault that passes a test, or nil. A gap in monitoring comes after any other.
func (f *nodeFacts) worst(test func(*NodeFault) bool) (gap *NodeFault) {
	for i := range f.faults {
		if fault := &f.faults[i]; test(fault) && fault.Effect != event.Unwatched {
			return fault
		} else if test(fault) {
			gap = cmp.Or(gap, fault)
		}
	}
	return gap
}

// away is the scheduler's state of a node that is out of service, and else empty.
func (f *nodeFacts) away() Condition {
	if f.status.State == event.NodeUp {
		return ""
	}
	return Condition(f.status.State)
}

func (f *nodeFacts) stale(heard time.Time) bool { return f.now.Sub(heard) > StaleAfter }

func (f *nodeFacts) missed(family event.Family) bool {
	return f.stale(f.Heard[family]) || slices.Contains(f.Missed, family)
}

// silence says what of the node is no longer heard, if anything.
func (f *nodeFacts) silence(gpus []NodeDevice) string {
	var silent []string
	for _, family := range slices.Sorted(maps.Keys(f.Heard)) {
		if f.missed(family) {
			silent = append(silent, string(family))
		}
	}
	for _, gpu := range gpus {
		// MIG instances come and go.
		if !gpu.Heard.IsZero() && f.stale(gpu.Heard) && !f.missed(event.FamilyGPU) && !detect.IsSlice(gpu.Name) {
			silent = append(silent, "GPU "+gpu.Name)
		}
	}
	if len(silent) > 0 {
		return "No recent samples: " + strings.Join(silent, ", ")
	}
	if failed := slices.IndexFunc(f.Sources, func(s engine.Source) bool { return s.Status == event.StatusFailed }); failed >= 0 {
		return "The source " + f.Sources[failed].Name + " is failing"
	}
	return ""
}

// device judges one by its faults and its samples.
func (f *nodeFacts) device(family event.Family, name string) NodeDevice {
	d := NodeDevice{Family: family, Name: name, Condition: Working, Heard: f.DeviceHeard(family, name)}
	fault := f.worst(func(fault *NodeFault) bool {
		whole := fault.Family == "" && fault.Device == "" && (fault.Effect == event.Crashed || fault.Effect == event.Unwatched && fault.Variant == "")
		return whole || fault.Family == family && cmp.Or(fault.Device, name) == name
	})
	switch {
	case fault != nil && fault.Family != "":
		d.Condition, d.Why = conditionOf(fault), fault.Headline
	case fault != nil || f.stale(d.Heard) || f.missed(family):
		d.Condition = Unknown
	}
	return d
}

// gpus lists all of them to an operator, and to anyone else those that their jobs hold.
func (f *nodeFacts) gpus() (gpus []NodeDevice) {
	holders, unplaced := map[string][]string{}, false
	for _, job := range f.running {
		held := job.GPUsOn(job.NodeFor(f.Name))
		unplaced = unplaced || len(held) == 0 && job.GPUCount > 0
		for _, gpu := range held {
			gpu = cmp.Or(f.Indices[gpu], gpu)
			holders[gpu] = append(holders[gpu], job.KnownAs())
		}
	}
	for _, name := range f.GPUs {
		gpu := f.device(event.FamilyGPU, name)
		switch gpu.Jobs = holders[name]; {
		case !f.operator && gpu.Jobs == nil:
			continue
		case gpu.Condition != Working:
		case f.unscheduled:
			gpu.Condition, gpu.Why = Unknown, useUnknown
		case gpu.Jobs != nil:
			gpu.Condition = Busy
		case f.away() != "":
			gpu.Condition = f.away()
		case unplaced:
			gpu.Condition, gpu.Why = Unknown, "Nothing says which GPUs the node's jobs hold"
		default:
			gpu.Condition = Free
		}
		gpus = append(gpus, gpu)
	}
	return gpus
}

// others lists the links and the file systems, to those who have a job there, and the sources to an operator.
func (f *nodeFacts) others() (devices []NodeDevice) {
	if !f.operator && len(f.running) == 0 {
		return nil
	}
	for _, family := range []event.Family{event.FamilyNetwork, event.FamilyStorage} {
		for _, name := range f.Devices(family) {
			devices = append(devices, f.device(family, name))
		}
	}
	if !f.operator {
		return devices
	}
	for _, source := range f.Sources {
		d := NodeDevice{Name: source.Name, Condition: Unknown, Heard: source.At}
		switch {
		case source.Status == event.StatusFailed:
			d.Condition, d.Why = Warning, source.Reason
		case source.Status == event.StatusStopped:
			d.Why = "It was stopped"
		case source.Status == event.StatusOK && !f.stale(source.At):
			d.Condition = Working
		}
		devices = append(devices, d)
	}
	return devices
}
