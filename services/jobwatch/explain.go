package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) explain() *cobra.Command {
	var asJSON bool
	var job string
	var server remote
	cmd := &cobra.Command{
		Use:   "explain JOB | FILE...",
		Short: "Say what became of a job, why, and what to do",
		Long: `Say what became of one job, why, and what to do, from the server or from its logs.

A JOB is any id of a running or ended job of your own accounts, such as 25_1.

Files need no server. Give all the files of the job: its output, its errors, and if you
have it what sacct or qstat says of it. A FILE of - is standard input.

The exit status is 0 however the job ended.`,
		Example: `  jobwatch explain 4242
  jobwatch explain slurm-4242.out
  jobwatch explain train.out train.err --json
  sacct -j 4242 --json | jobwatch explain slurm-4242.out -`,
		Args: needs("a job's id, or one or more files", 1, -1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 1 && job == "" && namesJob(paths[0]) {
				told, err := askServer(cmd.Context(), &server, paths[0])
				if err != nil {
					return fmt.Errorf("%s: no such file, and %w", event.Printable(paths[0]), err)
				}
				return writeAccount(a.stdout, told, asJSON)
			}
			evidence, err := a.readEvidence(cmd.Context(), paths, job)
			if err != nil {
				return err
			}
			return writeAccount(a.stdout, evidence.Account(a.settings.Diagnoses), asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	cmd.Flags().StringVar(&job, "job", "", "the job's `ID`, where a file lists several")
	server.flags(cmd)
	return cmd
}

// fileName matches what no job is called: a path, or a name with an extension. PBS's 4242.head begins with a digit.
var fileName = regexp.MustCompile(`^-$|/|^\D.*\.`)

// namesJob passes over a folder, because a job's results are often in one that has its id as its name.
func namesJob(argument string) bool {
	info, err := os.Stat(argument)
	return !fileName.MatchString(argument) && (err != nil || info.IsDir())
}

func askServer(ctx context.Context, server *remote, job string) (a account.Account, err error) {
	c, err := server.connect()
	if err != nil {
		return a, err
	}
	response, err := call(ctx, c.Explain, &v1.ExplainRequest{Cluster: c.cluster, Job: job})
	if err != nil {
		return a, c.explain(err)
	}
	err = json.Unmarshal([]byte(response.Line), &a)
	return a, err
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
	} else if !stacks.HasFrames(a.Stacks) {
		field("error", a.Quote)
	}
	for _, row := range stackRows(a.Stacks) {
		fmt.Fprintf(&page, "  %-11s %s\n", row[0], event.Printable(row[1]))
	}
	for _, act := range a.Actions {
		field("action", act.String())
	}
	field("advice", strings.ReplaceAll(a.Advice, ". ", ".\n"))
	for _, f := range a.Findings {
		if f.Recovered {
			field("recovered", f.Summary)
		} else {
			field(string(f.Severity), f.Summary)
		}
	}
	field("fault", blames[a.Blame])
	if a.Rank != nil {
		field("rank", fmt.Sprint(*a.Rank))
	}
	field("node", cmp.Or(a.Node, words.Few(a.Nodes)))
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
