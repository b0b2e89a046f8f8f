package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/condition"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/replay"
)

// ruleFlags are a job's own rules, as --rule gives them.
type ruleFlags []string

func (f *ruleFlags) flags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar((*[]string)(f), "rule", nil,
		"a rule over the job's own metrics, as `NAME=CONDITION`, and then NAME.for=5m, NAME.severity or NAME.summary (repeatable)")
}

func (f ruleFlags) rules(taken kind.Names) (rules []event.Rule, err error) {
	for _, text := range f {
		key, value, _ := strings.Cut(text, "=")
		name, part, _ := strings.Cut(strings.TrimSpace(key), ".")
		at := slices.IndexFunc(rules, func(r event.Rule) bool { return string(r.Name) == name })
		switch {
		case part == "" && (at >= 0 || slices.Contains(taken, event.Kind(name))):
			err = fmt.Errorf("the name %s is taken", name)
		case part == "" && len(rules) == condition.MaxOwnRules:
			err = fmt.Errorf("a job has at most %d rules", condition.MaxOwnRules)
		case part == "":
			at, rules = len(rules), append(rules, event.Rule{Name: event.Kind(name), When: value})
		case at < 0:
			err = fmt.Errorf("write %.40s=CONDITION before this", name)
		case part == "for":
			rules[at].For, err = time.ParseDuration(value)
		case part == "severity":
			rules[at].Severity = event.Severity(value)
		case part == "summary":
			rules[at].Summary = value
		default:
			err = fmt.Errorf("a rule has for, severity and summary, and no %.40q", part)
		}
		if err == nil {
			_, err = condition.OfOwnRule(rules[at])
		}
		if err != nil {
			return nil, fmt.Errorf("--rule %.60q: %w", text, err)
		}
	}
	return rules, nil
}

// withRules has an input give the rules to each job, just before its first step or metric.
func withRules(input replay.Input, rules []event.Rule) replay.Input {
	return func(ctx context.Context, sink ingest.Sink) error {
		return input(ctx, &ruleSink{Sink: sink, rules: rules, given: map[string]bool{}})
	}
}

type ruleSink struct {
	ingest.Sink
	rules []event.Rule
	given map[string]bool
}

func (s *ruleSink) Emit(e event.Event) {
	if e.Type == event.TypeStep || e.Type == event.TypeMetrics {
		if run := fmt.Sprint(e.Job, "/", e.Attempt); !s.given[run] {
			s.given[run] = true
			s.Sink.Emit(event.Event{
				Type: event.TypeCommand, Time: e.Time, Arrived: e.Arrived, Job: e.Job, Attempt: e.Attempt,
				Command: &event.Command{Action: event.ActionChoose, Choices: event.Choices{Rules: s.rules}},
			})
		}
	}
	s.Sink.Emit(e)
}
