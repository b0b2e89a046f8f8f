package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/services/wrap"
)

// reactions are the flags by which run is asked to act.
type reactions struct {
	on          []string
	maxRestarts int
	warn        string
	rules       ruleFlags
}

func (r *reactions) flags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&r.on, "on", nil, "`KIND=ACTION`: stop, restart, requeue, signal:USR1 or exec:COMMAND (repeatable)")
	cmd.Flags().IntVar(&r.maxRestarts, "max-restarts", action.DefaultMaxRestarts, "the most restarts and requeues")
	cmd.Flags().StringVar(&r.warn, "warn", "", "send a signal some time before the job's limit, as in `USR1@10m`")
	r.rules.flags(cmd)
}

func (r *reactions) choices(cmd *cobra.Command, s settings.Settings) (c event.Choices, err error) {
	kinds := s.Routing().Site.Kinds
	if c.Rules, err = r.rules.rules(kinds); err != nil {
		return c, err
	}
	for _, rule := range c.Rules {
		kinds = append(kinds, rule.Name)
	}
	for _, text := range r.on {
		reaction, err := parseReaction(text, kinds)
		if err != nil {
			return c, fmt.Errorf("--on: %w", err)
		}
		known := len(c.On)
		if c = c.With(event.Choices{On: []event.Reaction{reaction}}); len(c.On) == known {
			return c, fmt.Errorf("--on names %s twice, and a kind has one action", reaction.Kind)
		}
	}
	if r.maxRestarts < 0 || r.maxRestarts > 100 {
		return c, errors.New("--max-restarts must be from 0 to 100")
	}
	if cmd.Flags().Changed("max-restarts") {
		c.MaxRestarts = &r.maxRestarts
	}
	if r.warn == "" {
		return c, nil
	}
	name, text, _ := strings.Cut(r.warn, "@")
	signal, err := event.ParseReaction("", "signal:"+name)
	before, bad := time.ParseDuration(text)
	switch {
	case err != nil || bad != nil || before <= 0:
		return c, fmt.Errorf("--warn takes a signal and a time, as in USR1@10m. The signals are %s", strings.Join(event.ProcessSignals, ", "))
	case !wrap.Scheduled():
		return c, errors.New("--warn needs a time limit, and this is no job of Slurm or PBS")
	}
	c.Warn = event.Warn{Signal: signal.With, Before: before}
	return c, nil
}

func parseReaction(text string, kinds kind.Names) (event.Reaction, error) {
	name, act, paired := strings.Cut(text, "=")
	if !paired {
		return event.Reaction{}, fmt.Errorf("%.40q is not KIND=ACTION, such as training_stalled=restart", text)
	}
	if err := kinds.Check(event.Kind(name)); err != nil {
		return event.Reaction{}, err
	}
	reaction, err := event.ParseReaction(event.Kind(name), act)
	switch {
	case err != nil:
	case reaction.Act == event.ActExec:
		_, err = wrap.SplitCommand(reaction.With)
	case reaction.Act == event.ActRequeue && !wrap.Scheduled():
		err = errors.New("requeue needs a job of Slurm or PBS: use restart")
	}
	return reaction, err
}
