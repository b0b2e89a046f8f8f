package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
	"github.com/jobwatch-hpc/jobwatch/replay"
)

// ruleFlags are a job's own rules, as --rule gives them.
type ruleFlags []string

func (f *ruleFlags) flags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar((*[]string)(f), "rule", nil,
		"a rule over the job's own metrics, as `NAME=CONDITION`, and then NAME.for=5m, NAME.severity or NAME.summary (repeatable)")
}

// rules reads the flags as the options rule.NAME.
func (f ruleFlags) rules(taken kind.Names) ([]event.Rule, error) {
	var options []event.Option
	for _, text := range f {
		o := policy.Parse([]string{"rule." + strings.TrimSpace(text)}, event.Option{From: event.FromRun})[0]
		// As options, the later would silently replace the earlier.
		if slices.ContainsFunc(options, func(earlier event.Option) bool { return earlier.Key == o.Key }) {
			return nil, fmt.Errorf("--rule gives %.80s twice", o.Key)
		}
		options = append(options, o)
	}
	site := policy.Site{Kinds: taken}
	return site.Decide(&jobs.Run{Chosen: options}, nil).Choices.Rules, site.Check(nil, options)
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
