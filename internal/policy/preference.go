package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The limits of one user's preferences.
const (
	MaxPreferences     = 20
	maxPreferenceBytes = 16 << 10
	maxPreferenceNodes = 1024
)

// CheckPreferences says why a user cannot have these preferences. A kind may be a rule of an earlier one.
func (s *Site) CheckPreferences(preferences []event.Preference) error {
	if len(preferences) > MaxPreferences {
		return fmt.Errorf("a user has at most %d preferences", MaxPreferences)
	}
	var rules []event.Option
	size, count, nodes := 0, 0, 0
	for i, p := range preferences {
		m := p.Match
		if size += len(strings.Join(slices.Concat(p.Options, m.Partition, m.Account, m.QOS, m.Name, m.Node), " ")); size > maxPreferenceBytes {
			return fmt.Errorf("a user's preferences take at most %d KiB", maxPreferenceBytes>>10)
		}
		options := ParseArguments(p.Options, event.Option{From: event.FromPreference})
		if count += len(options); count > MaxOptions {
			return fmt.Errorf("a user's preferences have at most %d options in all", MaxOptions)
		}
		compiled, fault := compile(m)
		if compiled.nodes != nil {
			nodes += len(compiled.nodes.Names) + len(compiled.nodes.Patterns)
		}
		err := s.Check(rules, options)
		switch {
		case fault != nil:
			err = fault
		case nodes > maxPreferenceNodes:
			err = fmt.Errorf("preferences name at most %d nodes: use a pattern", maxPreferenceNodes)
		case len(options) == 0:
			err = errors.New("it has no options")
		}
		if err != nil {
			return fmt.Errorf("preference %d: %w", i+1, err)
		}
		rules = append(rules, slices.DeleteFunc(options, func(o event.Option) bool { return !strings.HasPrefix(o.Key, rulePrefix) })...)
	}
	return nil
}
