package event

import (
	"cmp"
	"slices"
	"time"
)

// Choices are what a job's owner decides for it. What is not set is left to the choices before.
type Choices struct {
	// On has one Reaction for a kind.
	On []Reaction `json:"on,omitempty"`
	// MaxRestarts caps a job's restarts and requeues together.
	MaxRestarts *int `json:"max_restarts,omitempty"`
	// Warn has the job signalled before its time limit.
	Warn Warn `json:"warn,omitzero"`
	// Rules are over the job's own metrics.
	Rules []Rule `json:"rules,omitempty"`
}

// Warn is a signal that is sent when a job has Before left of its time.
type Warn struct {
	Signal string        `json:"signal"`
	Before time.Duration `json:"before"`
}

// Rule is a condition that is a finding, under the rule's name, once it has held for a while.
type Rule struct {
	// Name is the kind of the rule's findings: lower-case letters, digits and underscores.
	Name Kind `json:"name" yaml:"name"`
	// When is the condition, such as gpu_memory_temperature_celsius > 90.
	When string `json:"when" yaml:"when"`
	// For is how long the condition must hold without a break. Without it, one sample is enough.
	For time.Duration `json:"for,omitempty" yaml:"for"`
	// Severity is info, warning (the default) or critical.
	Severity Severity `json:"severity,omitempty" yaml:"severity"`
	// Summary is a sentence for the message. In it {value} stands for the condition's first value, and {NAME} for any of them.
	Summary string `json:"summary,omitempty" yaml:"summary"`
}

// With returns the choices after later ones, which replace a reaction to the same kind and a rule of the same name.
func (c Choices) With(later Choices) Choices {
	return Choices{
		On:          overlay(c.On, later.On, func(r Reaction) Kind { return r.Kind }),
		MaxRestarts: cmp.Or(later.MaxRestarts, c.MaxRestarts),
		Warn:        cmp.Or(later.Warn, c.Warn),
		Rules:       overlay(c.Rules, later.Rules, func(r Rule) Kind { return r.Name }),
	}
}

func overlay[T any](earlier, later []T, key func(T) Kind) []T {
	for _, item := range later {
		earlier = append(slices.DeleteFunc(slices.Clone(earlier), func(old T) bool { return key(old) == key(item) }), item)
	}
	return earlier
}
