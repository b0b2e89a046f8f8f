package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) preferences() *cobra.Command {
	var added v1.Preference
	var remove []int
	var all, interactive, asJSON bool
	var cmd *cobra.Command
	cmd = online(&cobra.Command{
		Use:   "preferences [OPTION...]",
		Short: "List, add or remove lasting options for your own jobs",
		Long: `Without options, list your preferences. With some, add a preference for those of your jobs that fit the flags, running ones too.
A later preference overrules an earlier one, and a job's comment, environment and SDK overrule them all.

  mute=KIND+KIND  unmute=KIND  severity.KIND=LEVEL  detectors.KIND.KEY=VALUE  loss=NAME  finished
  on.KIND=ACTION  max_restarts=N  warn=USR1@10m  rule.NAME=CONDITION  email=ADDRESS  slack=CHANNEL`,
		Example: `  jobwatch preferences mute=gpu_idle --partition debug
  jobwatch preferences on.training_stalled=requeue loss=train/ce --name 'llm-*'
  jobwatch preferences --remove 1`,
	}, func(ctx context.Context, c *connection, options []string) error {
		if added.Options = options; cmd.Flags().Changed("interactive") {
			added.Interactive = &interactive
		}
		if len(options) == 0 && jobsOf(&added) != "" {
			return usagef("give the options that those jobs are to have, such as mute=gpu_idle")
		}
		have, err := call(ctx, c.GetPreferences, &v1.GetPreferencesRequest{Cluster: c.cluster})
		if err != nil {
			return err
		}
		if at := slices.IndexFunc(remove, func(n int) bool { return n < 1 || n > len(have.Preferences) }); at >= 0 {
			return usagef("you have no preference %d", remove[at])
		}
		var wanted []*v1.Preference
		for i, p := range have.Preferences {
			if again := slices.Equal(p.Options, options) && jobsOf(p) == jobsOf(&added); !all && !again && !slices.Contains(remove, i+1) {
				wanted = append(wanted, p)
			}
		}
		if len(options) > 0 {
			wanted = append(wanted, &added)
		}
		if all || len(remove)+len(options) > 0 {
			if _, err := call(ctx, c.SetPreferences, &v1.SetPreferencesRequest{Cluster: c.cluster, Preferences: wanted}); err != nil {
				return err
			}
		}
		if asJSON {
			return a.printMessage(&v1.GetPreferencesResponse{Preferences: wanted})
		}
		rows := [][]string{{"NUMBER", "JOBS", "OPTIONS"}}
		for i, p := range wanted {
			rows = append(rows, []string{strconv.Itoa(i + 1), strings.TrimSpace(jobsOf(p)), strings.Join(p.Options, " ")})
			if row := rows[i+1]; row[1] == "" {
				row[1] = "all"
			}
		}
		return a.list(rows, "You have no preferences.")
	})
	flags := cmd.Flags()
	flags.StringSliceVar(&added.Partition, "partition", nil, "only for jobs in this partition: a `NAME` or a pattern (repeatable)")
	flags.StringSliceVar(&added.Account, "account", nil, "only for jobs of this account: a `NAME` or a pattern (repeatable)")
	flags.StringSliceVar(&added.Qos, "qos", nil, "only for jobs with this QOS: a `NAME` or a pattern (repeatable)")
	flags.StringArrayVar(&added.Name, "name", nil, "only for jobs with this `NAME` or pattern (repeatable)")
	flags.StringArrayVar(&added.Node, "node", nil, "only for jobs on these `NODES`: a name, a host list or a pattern (repeatable)")
	flags.BoolVar(&interactive, "interactive", false, "only for interactive jobs or, with =false, for the others")
	flags.IntSliceVar(&remove, "remove", nil, "remove the preference with this `NUMBER` (repeatable)")
	flags.BoolVar(&all, "clear", false, "remove them all")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

// jobsOf says which jobs a preference is for. It is empty for all.
func jobsOf(p *v1.Preference) (text string) {
	for i, names := range [][]string{p.Partition, p.Account, p.Qos, p.Name, p.Node} {
		if len(names) > 0 {
			text += fmt.Sprintf("%s=%s ", []string{"partition", "account", "qos", "name", "node"}[i], strings.Join(names, ","))
		}
	}
	if p.Interactive != nil {
		text += fmt.Sprint("interactive=", *p.Interactive)
	}
	return text
}
