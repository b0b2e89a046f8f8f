// Package detect is the one contract for detectors, and the one lifecycle of their findings.
//
// A kind is a Definition: its settings, which hand over its description and its detectors. A detector is plain
// data with cbor tags, whose zero value is ready. It does no I/O, reads no clock, and reports through its Check.
// The events that it sees hold possible values only, and must not be changed or kept.
package detect

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// Detector judges one subject for one kind. It may also implement the other interfaces in this file.
type Detector interface {
	// Observe takes each event of its Scope.
	Observe(c *Check)
}

// Ticker is called every few seconds, to notice events that have stopped arriving. A device's is called only while the device has an alarm.
type Ticker interface{ Tick(c *Check) }

// Ender judges what was waiting for more events, when the run or the input has ended.
type Ender interface{ End(c *Check) }

// Previewer sees a run as it was before a new step, a GPU's sample or the scheduler's word is counted.
type Previewer interface{ Preview(c *Check) }

// Noticer takes a device's events that tell of something that happened, such as an Xid. These are never late.
type Noticer interface{ Notice(c *Check) }

// Suspecter says whether it holds evidence of a fault, which keeps other detectors from reporting that fault's effects.
type Suspecter interface{ Suspects() bool }

// Amender is a detector of the cluster that adds to its kind's findings what no single node can know.
type Amender interface{ Amend(f *event.Finding) }

// Scope says which subjects get a detector, and which events it sees. Scopes can be joined with |.
type Scope uint8

// The scopes.
const (
	// GPUs, Ports, Mounts and Sensors see one device's periodic samples, in order.
	GPUs Scope = 1 << iota
	Ports
	Mounts
	Sensors
	// Nodes see all of a node's samples and health reports.
	Nodes
	// Clusters see every job event, every job's share of a file system, and all that has no node.
	Clusters
	// Runs see a run's own events, and the samples of its GPUs and of its nodes' other devices.
	Runs
	// Steps see a run's steps alone: the SDK's, or until it has made one, the log's. Each stage has new detectors.
	Steps
)

// Definition is a kind's settings. It embeds a Switch.
type Definition interface {
	SetDefaults()
	// Kind describes the kind, and makes its detectors with these settings.
	Kind() (kind.Spec, []Maker)
	Off() bool
}

// Switch turns a kind off, which ends its open findings and drops what its detectors have learnt.
type Switch struct {
	// Disabled turns the kind off.
	Disabled bool `yaml:"disabled"`
}

// Off reports whether the kind is turned off.
func (s *Switch) Off() bool { return s.Disabled }

// Maker makes a kind's detector for the subjects of some scopes. A kind has at most one for each subject.
type Maker struct {
	scope     Scope
	create    func() Detector
	configure func(Detector)
	name      event.Kind
	effect    event.Effect
	// previews is worked out once, since asking an interface costs more than most previews do.
	previews bool
	// reviews is set for a detector that can keep its findings on other subjects, through OfNode.
	reviews bool
}

// On returns a Maker of T. It calls configure on each new or restored detector, and when the settings change.
func On[T any, P interface {
	*T
	Detector
}](scope Scope, configure func(P)) Maker {
	_, previews := any(P(nil)).(Previewer)
	_, reviews := any(P(nil)).(Reviewer)
	return Maker{
		scope: scope, previews: previews, reviews: reviews,
		create: func() Detector { return P(new(T)) }, configure: func(d Detector) { configure(d.(P)) },
	}
}

// Set is the kinds in force, in the order in which their detectors see an event. It never changes.
type Set struct {
	// Catalog has the kinds that are turned off too.
	Catalog  kind.Catalog
	makers   []*Maker
	patience run.Patience
	// definitions are in the Catalog's order. chosen is the part of patience that is a job's own, and tuned keeps For's sets.
	definitions []Definition
	chosen      run.Patience
	tuned       map[string]*Set
}

// NewSet keeps the definitions, which must not change afterwards.
func NewSet(definitions []Definition, patience run.Patience) *Set {
	s := &Set{patience: patience, definitions: definitions}
	for _, d := range definitions {
		spec, makers := d.Kind()
		spec.OnlyOfJobs = len(makers) > 0 && !slices.ContainsFunc(makers, func(m Maker) bool { return m.scope&^(Runs|Steps) != 0 })
		s.Catalog = append(s.Catalog, &spec)
		for _, m := range makers {
			m.name, m.effect = spec.Name, spec.Effect
			if !d.Off() {
				s.makers = append(s.makers, &m)
			}
		}
	}
	return s
}

// States returns a new detector for each kind and scope, under names such as "port.link_degraded", for pinning what they store.
func (s *Set) States() map[string]any {
	states := map[string]any{}
	for _, m := range s.makers {
		for bit, subject := range [...]string{"gpu", "port", "mount", "sensor", "node", "cluster", "run", "run"} {
			if m.scope&(1<<bit) != 0 {
				states[subject+"."+string(m.name)] = m.create()
			}
		}
	}
	return states
}

// Report takes a finding when it opens, changes or ends.
type Report func(event.Finding)
