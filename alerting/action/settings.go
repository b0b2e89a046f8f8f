package action

import (
	"errors"
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// Settings are the keys under "actions".
type Settings struct {
	// Drain takes nodes at fault out of service.
	Drain Drain `yaml:"drain"`
	// Local is set under `jobwatch run`, which alone can restart a command or run another.
	Local bool `yaml:"-"`
}

// Drain says when a node is drained.
type Drain struct {
	// Kinds are those that drain a node. With none, no node is drained.
	Kinds []event.Kind `yaml:"kinds"`
	// DryRun only says which nodes would have been drained.
	DryRun bool `yaml:"dry_run"`
	// PerHour is the most nodes that are drained in any hour.
	PerHour int `yaml:"per_hour"`
	// MaxShare is the most of the cluster that may be out of service by these drains at once. One node always may.
	MaxShare float64 `yaml:"max_share"`
	// ManyNodes is how many failing within five minutes show a common cause, so that none is drained. Half of a small cluster does too.
	ManyNodes int `yaml:"many_nodes"`
	// Command stands in for scontrol or pbsnodes. It is a program and its arguments, and is given the node and the reason after them.
	Command []string `yaml:"command"`
}

// DefaultSettings drain no node.
func DefaultSettings() Settings {
	return Settings{Drain: Drain{PerHour: 2, MaxShare: 0.25, ManyNodes: 4}}
}

// Validate checks the limits.
func (d Drain) Validate() error {
	switch {
	case d.PerHour < 1:
		return errors.New("per_hour must be at least 1: to drain no node, name no kinds")
	case !(d.MaxShare >= 0 && d.MaxShare <= 1):
		return errors.New("max_share must be from 0 to 1")
	case d.ManyNodes < 2:
		return errors.New("many_nodes must be at least 2")
	case len(d.Command) > 0 && d.Command[0] == "":
		return errors.New("command must begin with a program")
	}
	return nil
}

// Check refuses a kind that could never drain a node. A name that is no kind's is left to the check of all names.
func (s Settings) Check(kinds kind.Catalog) error {
	for _, name := range s.Drain.Kinds {
		spec, f := kinds.Of(name), event.Finding{Node: "node"}
		if spec.Classify(&f); kinds.Names().Check(name) == nil && (spec.OnlyOfJobs || f.Blame != event.BlameCluster) {
			return fmt.Errorf("actions.drain.kinds: %s never shows a node at fault, so it would drain none", name)
		}
	}
	return nil
}
