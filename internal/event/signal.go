package event

import (
	"fmt"
	"math"
	"strings"
)

// Signal is an entry of the catalogue. Its number travels on the wire and is stored, so it never changes.
type Signal uint16

// Family is a layer of the cluster.
type Family string

// The families. Each has a block of signal numbers, and a file of its own.
const (
	FamilyGPU     Family = "gpu"
	FamilyNetwork Family = "network"
	FamilyStorage Family = "storage"
	FamilyNode    Family = "node"
	FamilyQueue   Family = "queue"
	FamilyModel   Family = "model"
)

const familyBlock = 64

var families = [...]Family{FamilyGPU, FamilyNetwork, FamilyStorage, FamilyNode, FamilyQueue, FamilyModel}

// definition describes a signal. A value outside min and max is impossible, and counts as missing.
type definition struct {
	signal   Signal
	name     string
	min, max float64
	help     string
}

// countMax lies under the blank markers of DCGM and the all-ones of a saturated 64-bit counter.
const countMax = 9e18

var catalogue, signalsByName = index(gpuSignals, networkSignals, storageSignals, nodeSignals, queueSignals, modelSignals)

func index(tables ...[]definition) (byNumber [len(families) * familyBlock]definition, byName map[string]Signal) {
	byName = map[string]Signal{}
	for _, table := range tables {
		for _, d := range table {
			byNumber[d.signal], byName[d.name] = d, d.signal
		}
	}
	return byNumber, byName
}

// Signals lists the catalogue in the order of its numbers.
func Signals() []Signal {
	var all []Signal
	for i := range catalogue {
		if s := Signal(i); s.Known() {
			all = append(all, s)
		}
	}
	return all
}

// LookupSignal finds a signal by its name.
func LookupSignal(name string) (Signal, bool) {
	s, ok := signalsByName[name]
	return s, ok
}

// Known reports whether this version's catalogue has the signal.
func (s Signal) Known() bool { return int(s) < len(catalogue) && catalogue[s].name != "" }

func (s Signal) String() string {
	if !s.Known() {
		return fmt.Sprintf("signal_%d", uint16(s))
	}
	return catalogue[s].name
}

// Help describes the signal in a few words.
func (s Signal) Help() string {
	if !s.Known() {
		return ""
	}
	return catalogue[s].help
}

// Family is the signal's layer.
func (s Signal) Family() Family {
	if !s.Known() {
		return ""
	}
	return families[s/familyBlock]
}

// Counter reports whether the signal only grows, between resets.
func (s Signal) Counter() bool { return strings.HasSuffix(s.String(), "_total") }

// Logged reports whether the signal stands for one of the kernel's messages, other than a GPU driver's. It is no part of a series.
func (s Signal) Logged() bool {
	return s == NetAdapterFault || s == FSServerLost || s == FSCallsFailed || s == NodeOOMKill
}

// Possible reports whether v can be a true reading. Only an unbounded signal can be NaN or infinite.
func (s Signal) Possible(v float64) bool {
	if !s.Known() {
		return false
	}
	d := &catalogue[s]
	return v >= d.min && v <= d.max || math.IsNaN(v) && math.IsInf(d.max, 1)
}

// MarshalText writes the signal's name.
func (s Signal) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a signal's name.
func (s *Signal) UnmarshalText(name []byte) error {
	found, ok := signalsByName[string(name)]
	if !ok {
		return fmt.Errorf("unknown signal %q", name)
	}
	*s = found
	return nil
}
