package detect

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stored"
)

// Subject is something that is judged: a device, a node, a run or the cluster.
type Subject struct {
	Detectors detectors `cbor:"detectors,omitzero"`
	// Alarms are by kind and name. A healthy subject has none.
	Alarms map[event.Kind]map[string]*Alarm `cbor:"alarms,omitzero"`
	// Repaired is the last sign of a standing fault that has since been repaired or, for a node, an operator's last word.
	Repaired stats.Instant `cbor:"repaired,omitzero"`
}

// detectors are a subject's, in their Set's order. They are stored as a map from kind to state.
type detectors []detector

type detector struct {
	Detector
	maker *Maker
}

// undecoded is a detector that has been read, and waits for Restore to learn its type.
type undecoded struct {
	Detector
	state stored.RawMessage
}

func (ds detectors) MarshalCBOR() ([]byte, error) {
	states := make(map[event.Kind]Detector, len(ds))
	for _, d := range ds {
		states[d.maker.name] = d.Detector
	}
	return stored.Marshal(states)
}

func (ds *detectors) UnmarshalCBOR(data []byte) error {
	var states map[event.Kind]stored.RawMessage
	err := stored.Unmarshal(data, &states)
	for name, state := range states {
		*ds = append(*ds, detector{undecoded{state: state}, &Maker{name: name}})
	}
	return err
}

func (s *Subject) detector(name event.Kind) Detector {
	for _, d := range s.Detectors {
		if d.maker.name == name {
			return d.Detector
		}
	}
	return nil
}

// equip gives the subject a detector for each of the set's kinds that is not ignored. Those that it already has keep their state.
func (s *Subject) equip(set *Set, scope Scope, ignored []event.Kind) error {
	var equipped detectors
	for _, m := range set.makers {
		if m.scope&scope == 0 || slices.Contains(ignored, m.name) {
			continue
		}
		d := s.detector(m.name)
		if saved, ok := d.(undecoded); ok {
			d = m.create()
			if err := stored.Unmarshal(saved.state, d); err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
		} else if d == nil {
			d = m.create()
		}
		m.configure(d)
		equipped = append(equipped, detector{d, m})
	}
	s.Detectors = slices.Clone(equipped)
	return nil
}

// adopt gives a subject the detectors of the current settings, and ends the findings of the kinds that are now off.
func (c *Check) adopt(f *Findings, scope Scope, ignored []event.Kind, now stats.Instant) {
	c.adoptSet(c.set, f, scope, ignored, now)
}

func (c *Check) adoptSet(set *Set, f *Findings, scope Scope, ignored []event.Kind, now stats.Instant) {
	_ = f.subject.equip(set, scope, ignored) // Only decoding can fail, and Restore has done that.
	for _, name := range slices.Sorted(maps.Keys(f.subject.Alarms)) {
		if f.kind = name; !f.judges(set) {
			f.endAll(now, event.EndingTurnedOff)
		}
	}
}

// StateOf returns the subject's detector of type T, or nil while its kind is off.
func StateOf[T any](s *Subject) *T {
	for _, d := range s.Detectors {
		if state, ok := any(d.Detector).(*T); ok {
			return state
		}
	}
	return nil
}

// each calls a method of those of the subject's detectors that have it, with the check set to their kind.
func each[T any](c *Check, method func(T, *Check)) {
	for _, d := range c.subject.Detectors {
		if able, ok := d.Detector.(T); ok {
			c.kind = d.maker.name
			method(able, c)
		}
	}
}

// observe passes the event to the subject's detectors of some scopes.
func (c *Check) observe(scope Scope) {
	for _, d := range c.subject.Detectors {
		if d.maker.scope&scope != 0 {
			c.kind = d.maker.name
			d.Observe(c)
		}
	}
}
