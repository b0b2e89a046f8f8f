package main

import (
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
)

func (a *app) runbook() *cobra.Command {
	return &cobra.Command{
		Use:     "runbook [KIND]",
		Short:   "Print what to do about a kind of incident",
		Long:    "Print a kind's runbook, or list the kinds. A server shows the same at /runbooks/KIND.",
		Example: "  jobwatch runbook training_stalled",
		Args:    needs("one kind", 0, 1),
		RunE: func(_ *cobra.Command, kinds []string) error {
			library, err := runbooks.Load(a.settings.Channels.Runbooks)
			if err != nil {
				return usagef("%w", err)
			}
			if len(kinds) == 0 {
				var rows [][]string
				for _, name := range library.Names() {
					rows = append(rows, []string{name, library.Title(name)})
				}
				return writeTable(a.stdout, rows)
			}
			page, ok := library.Markdown(kinds[0])
			if !ok {
				return usagef("there is no runbook %q: use one of %s", kinds[0], strings.Join(library.Names(), ", "))
			}
			_, err = io.WriteString(a.stdout, page)
			return err
		},
	}
}
