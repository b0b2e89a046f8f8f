package action

import "github.com/jobwatch-hpc/jobwatch/internal/event"

// Settings are the keys under "actions".
type Settings struct {
	// Drain takes nodes at fault out of service.
	Drain Drain `yaml:"drain"`
}

// Drain says when a node is drained.
type Drain struct {
	// Kinds are those that drain a node. With none, no node is drained.
	Kinds []event.Kind `yaml:"kinds"`
	// Command stands in for scontrol or pbsnodes. It is a program and its arguments, and is given the node and the reason after them.
	Command []string `yaml:"command"`
}
