package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/app/survey"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func (a *app) initialise() *cobra.Command {
	var answers survey.Answers
	var force bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Look at this host, and write a first settings file",
		Long: `Look for the scheduler, for exporters on its GPU nodes and for shared file systems, and write a short
settings file. It is the one that --config names, or else ` + siteConfig + `.`,
		Example: `  sudo jobwatch init --smtp smtp://mail.example.org --domain example.org --operators oncall@example.org
  jobwatch init --config jobwatch.yaml --shadow`,
		Args: cobra.NoArgs,
		// The settings are not read, because they do not exist yet, or are to be replaced.
		PersistentPreRun: func(*cobra.Command, []string) { a.started = true },
		RunE: func(cmd *cobra.Command, _ []string) error {
			path := cmp.Or(a.config, os.Getenv("JOBWATCH_CONFIG"), siteConfig)
			if exists(path) && !force {
				return fmt.Errorf("%s exists: pass --force to replace it, or name another file with --config", path)
			}
			if _, err := survey.File(survey.Site{}, answers); err != nil {
				return usagef("%w", err)
			}
			file := settingsFile(path)
			if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), file.check()); err != nil {
				return explainPermission(err)
			}
			site := survey.Look(cmd.Context(), survey.Usual())
			for _, line := range site.Summary() {
				fmt.Fprintln(a.stdout, event.Printable(line))
			}
			text, err := survey.File(site, answers)
			if err == nil {
				err = file.write(content([]byte(text)))
			}
			if err != nil {
				return explainPermission(err)
			}
			fmt.Fprintf(a.stdout, "Wrote %s. Check it with: jobwatch doctor --config %[1]s\n", path)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&answers.SMTP, "smtp", "", "the mail relay's `URL`, such as smtp://mail.example.org")
	flags.StringVar(&answers.Domain, "domain", "", "a job's owner is mailed at USER@`DOMAIN`")
	flags.StringSliceVar(&answers.Operators, "operators", nil, "an operator's mail `ADDRESS` (repeatable)")
	flags.BoolVar(&answers.Shadow, "shadow", false, "start in shadow mode, which tells only the operators")
	flags.BoolVar(&force, "force", false, "replace a settings file that exists")
	return cmd
}

// settingsFile lets everyone read the file, whatever the umask: it holds no secret, and the service and `jobwatch run` need it.
func settingsFile(path string) *output {
	// Settings that no longer load are a reason to start again, so the name counts too.
	earlier := func([]byte) bool {
		if slices.Contains([]string{".yaml", ".yml"}, filepath.Ext(resolved(path))) {
			return true
		}
		_, err := settings.Load(path)
		return err == nil
	}
	return &output{path: path, sort: "a settings file", example: "jobwatch init --config jobwatch.yaml", earlier: earlier, mode: 0o644, fixedMode: true}
}

func explainPermission(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: run it as root, or name another file with --config", err)
	}
	return err
}
