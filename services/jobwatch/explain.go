package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func (a *app) explain() *cobra.Command {
	var asJSON bool
	var job string
	cmd := &cobra.Command{
		Use:   "explain FILE...",
		Short: "Say what became of a job, why, and what to do",
		Long: `Say what became of one job, why, and what to do, from its logs. It needs no server.

Give all the files of the job: its output, its errors, and if you have it what sacct or qstat
says of it. A FILE of - is standard input. The exit status is 0 however the job ended.`,
		Example: `  jobwatch explain slurm-4242.out
  jobwatch explain train.out train.err --json
  sacct -j 4242 --json | jobwatch explain slurm-4242.out -`,
		Args: needs("one or more files", 1, -1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			evidence, err := a.readEvidence(cmd.Context(), paths, job)
			if err != nil {
				return err
			}
			return writeAccount(a.stdout, evidence.Account(a.settings.Diagnoses), asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	cmd.Flags().StringVar(&job, "job", "", "the job's `ID`, where a file lists several")
	return cmd
}

var blames = map[event.Blame]string{event.BlameJob: "the job's", event.BlameCluster: "the cluster's"}

func writeAccount(out io.Writer, a account.Account, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(a)
	}
	var page strings.Builder
	// A field's further lines stand under its first.
	field := func(name, value string) {
		for line := range strings.Lines(value) {
			fmt.Fprintf(&page, "  %-11s %s\n", name, strings.TrimSpace(event.Printable(line)))
			name = ""
		}
	}
	title := strings.TrimSpace("Job " + a.Job)
	if a.Name != "" {
		title += " (" + a.Name + ")"
	}
	fmt.Fprintln(&page, event.Printable(title+" "+a.Summary+"."))
	if a.Diagnosis == "failed" {
		field("last lines", a.Quote)
	} else {
		field("error", a.Quote)
	}
	field("advice", strings.ReplaceAll(a.Advice, ". ", ".\n"))
	field("fault", blames[a.Blame])
	if a.Rank != nil {
		field("rank", fmt.Sprint(*a.Rank))
	}
	field("node", cmp.Or(a.Node, shortList(a.Nodes)))
	if a.ExitCode != 0 {
		field("exit code", fmt.Sprint(a.ExitCode))
	}
	if a.LastStep != nil {
		field("last step", strings.TrimSuffix(fmt.Sprintf("%d of %d", *a.LastStep, a.PlannedSteps), " of 0"))
	}
	field("checkpoint", a.LastCheckpoint)
	field("other error", a.OtherError)
	field("log", a.Log)
	_, err := io.WriteString(out, page.String())
	return err
}

func shortList(names []string) string {
	const shown = 8
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
