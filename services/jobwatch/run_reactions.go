package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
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

// choices reads the flags as the options of the same names, beside those in the environment, whose rules are kinds too.
func (r *reactions) choices(cmd *cobra.Command, s settings.Settings) (event.Choices, error) {
	rules, err := r.rules.rules(s.Routing().Site.Kinds)
	if err != nil {
		return event.Choices{}, err
	}
	written := policy.Spell(event.Choices{Rules: rules})
	for _, text := range r.on {
		kind, _, paired := strings.Cut(text, "=")
		if !paired {
			return event.Choices{}, fmt.Errorf("--on: %.40q is not KIND=ACTION, such as training_stalled=restart", text)
		}
		if slices.ContainsFunc(written, func(w string) bool { return strings.HasPrefix(w, "on."+kind+"=") }) {
			return event.Choices{}, fmt.Errorf("--on names %.40s twice, and a kind has one action", kind)
		}
		written = append(written, "on."+text)
	}
	if cmd.Flags().Changed("max-restarts") {
		written = append(written, fmt.Sprint("max_restarts=", r.maxRestarts))
	}
	if r.warn != "" {
		written = append(written, "warn="+r.warn)
	}
	if written == nil {
		return event.Choices{}, nil
	}
	site, flags := s.Engine().Policy(), policy.Parse(written, event.Option{From: event.FromRun})
	environment := policy.ParseEnvironment(os.Getenv(policy.Variable))
	if err := site.Check(environment, flags); err != nil {
		return event.Choices{}, err
	}
	c := site.Decide(&jobs.Run{Chosen: append(environment, flags...)}, nil).Choices
	return c, checkChoices(c)
}

// checkChoices refuses what this process could not carry out.
func checkChoices(c event.Choices) error {
	if c.Warn.Before > 0 && !wrap.Scheduled() {
		return errors.New("warn needs a time limit, and this is no job of Slurm or PBS")
	}
	for _, reaction := range c.On {
		if reaction.Act == event.ActRequeue && !wrap.Scheduled() {
			return errors.New("requeue needs a job of Slurm or PBS: use restart")
		}
		if _, err := wrap.SplitCommand(reaction.With); reaction.Act == event.ActExec && err != nil {
			return err
		}
	}
	return nil
}
