// Package policy works out what the site and a job's owner have decided for the job. Policies, preferences, comments,
// the environment and the SDKs all come down to options, such as mute=gpu_idle, which one table of keys reads.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// Site is what options are read against. A check that is nil accepts everything.
type Site struct {
	Policies []Compiled
	Kinds    kind.Names
	// Alone is set under `jobwatch run`, where the owner is the only operator and has the job's process at hand.
	Alone bool
	// CheckDetector takes a setting such as "gpu_idle.after=1h", and whether it is a user who asks.
	CheckDetector  func(setting string, byUser bool) error
	CheckRecipient func(event.Address) error
	// Same, if set, reports whether two addresses are spellings of one.
	Same func(a, b event.Address) bool
}

// none is shared by all the runs of which nothing is said.
var none = &event.Policy{}

// Decide returns the policy of a run, given its owner's preferences.
func (s *Site) Decide(run *jobs.Run, preferences []event.Preference) *event.Policy {
	var options []event.Option
	for i := range s.Policies {
		if s.Policies[i].Matches(run) {
			options = append(options, s.Policies[i].options...)
		}
	}
	for i, p := range preferences {
		if m, _ := compile(p.Match); m.matches(run) {
			options = append(options, ParseArguments(p.Options, event.Option{From: event.FromPreference, Entry: i + 1})...)
		}
	}
	options = append(options, ParseComment(run.Comment)...)
	for _, o := range run.Chosen {
		// What was sent for an id before the scheduler named its owner counts only if it was the owner's.
		if o.By == "" || o.By == run.User {
			options = append(options, o)
		}
	}
	return s.resolve(options)
}

// Refuses returns those of some options that cannot be added to the ones in force.
func (s *Site) Refuses(inForce, added []event.Option) []event.Option {
	return slices.DeleteFunc(slices.Clone(s.resolve(slices.Concat(inForce, added)).Refused), func(o event.Option) bool {
		return !slices.ContainsFunc(added, func(a event.Option) bool { return a.Key == o.Key && a.Value == o.Value && a.From == o.From })
	})
}

// Check is Refuses as an error.
func (s *Site) Check(inForce, added []event.Option) error {
	var problems []error
	for _, o := range s.Refuses(inForce, added) {
		problems = append(problems, fmt.Errorf("%.80s: %s", o, o.Problem))
	}
	return errors.Join(problems...)
}

func byOrigin(a, b event.Option) int {
	return slices.Index(event.Origins(), a.From) - slices.Index(event.Origins(), b.From)
}

// draft is a policy while its options are being read.
type draft struct {
	event.Policy
	site      *Site
	detectors map[string]string
	// all are the run's options, and option the one being read.
	all    []event.Option
	option event.Option
}

func (s *Site) resolve(options []event.Option) *event.Policy {
	if len(options) == 0 {
		return none
	}
	slices.SortStableFunc(options, byOrigin)
	d := &draft{site: s, all: options, detectors: map[string]string{}}
	// Rules come first, since their names are kinds to the rest.
	for _, rules := range []bool{true, false} {
		for _, o := range options {
			if strings.HasPrefix(o.Key, rulePrefix) == rules {
				d.take(o)
			}
		}
	}
	var settings []string
	for _, key := range slices.Sorted(maps.Keys(d.detectors)) {
		settings = append(settings, key+"="+d.detectors[key])
	}
	d.Detectors = strings.Join(settings, " ")
	return new(d.Policy)
}

// take puts an option in force in place of those that it overrules, or records why it cannot be.
func (d *draft) take(o event.Option) {
	d.option = o
	// A rule that is refused is one mistake, however many keys follow it.
	if slices.ContainsFunc(d.Refused, func(rule event.Option) bool { return isPartOf(o, rule) && o.From == rule.From && o.Entry == rule.Entry }) {
		return
	}
	if o.Problem == "" {
		if err := d.apply(o); err != nil {
			o.Problem = event.Printable(err.Error())
		}
	}
	if o.Problem != "" {
		d.Refused = append(d.Refused, o)
		return
	}
	overruled := func(old event.Option) bool { return overrules(o, old) }
	d.Decisions, d.Refused = append(slices.DeleteFunc(d.Decisions, overruled), o), slices.DeleteFunc(d.Refused, overruled)
}

func (d *draft) byUser() bool { return d.option.From != fromPolicy && !d.site.Alone }

// volume is the one that the option being read may change.
func (d *draft) volume() *event.Volume {
	if d.byUser() {
		return &d.Owner
	}
	return &d.Site
}

// Add returns a run's own options after later ones, less those that are overruled. The environment is always given whole.
func Add(chosen, later []event.Option) []event.Option {
	chosen = slices.Clone(chosen)
	if slices.ContainsFunc(later, func(o event.Option) bool { return o.From == event.FromEnvironment }) {
		chosen = slices.DeleteFunc(chosen, func(old event.Option) bool { return old.From == event.FromEnvironment })
	}
	for _, o := range later {
		chosen = append(slices.DeleteFunc(chosen, func(old event.Option) bool { return old.From == o.From && old.By == o.By && overrules(o, old) }), o)
	}
	slices.SortStableFunc(chosen, byOrigin)
	return chosen[:min(len(chosen), MaxChosen)]
}

// overrules reports whether an option leaves nothing of an earlier one.
func overrules(o, old event.Option) bool {
	switch {
	case isMute(o) && isMute(old):
		return o.Value == string(event.AllKinds) || o.Value == old.Value
	case o.Key == "email", o.Key == "slack", o.Key == "kinds":
		return o.Key == old.Key && o.Value == old.Value
	case isPartOf(old, o):
		return true
	}
	return o.Key == old.Key
}

// isPartOf reports whether an option is a further key of a rule, as rule.a.for is of rule.a.
func isPartOf(o, rule event.Option) bool {
	return strings.HasPrefix(rule.Key, rulePrefix) && strings.HasPrefix(o.Key, rule.Key+".")
}

// Source says where an option came from, as "policy 2 (line 14)" or "comment".
func Source(o event.Option) string {
	source := string(cmp.Or(o.From, "nowhere"))
	if o.Entry > 0 {
		source += fmt.Sprint(" ", o.Entry)
	}
	if o.Line > 0 {
		source += fmt.Sprintf(" (line %d)", o.Line)
	}
	return source
}
