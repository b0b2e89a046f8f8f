package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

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
			site := survey.Look(cmd.Context(), survey.Usual())
			for _, line := range site.Summary() {
				fmt.Fprintln(a.stdout, event.Printable(line))
			}
			content, err := survey.File(site, answers)
			if err == nil {
				err = writeSettings(path, content, force)
			}
			if errors.Is(err, fs.ErrPermission) {
				return fmt.Errorf("%w: run it as root, or name another file with --config", err)
			} else if err != nil {
				return err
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
	flags.BoolVar(&force, "force", false, "replace a file that exists")
	return cmd
}

// writeSettings lets everyone read the file, whatever the umask: it holds no secret, and the service and `jobwatch run` need it.
func writeSettings(path, content string, replace bool) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	how := os.O_EXCL
	if replace {
		how = os.O_TRUNC
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|how, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	return errors.Join(err, f.Chmod(0o644), f.Close())
}
