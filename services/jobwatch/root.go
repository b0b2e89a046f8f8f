package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
)

// siteConfig is read when it exists and no other file is named.
const siteConfig = "/etc/jobwatch/jobwatch.yaml"

// app is what every command shares.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// config is the path of the settings file, and settings its content.
	config   string
	settings settings.Settings
	// zone is that of the times that files give without one. Nil means UTC.
	zone *time.Location
	// started is set once the command line has been accepted.
	started bool
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "jobwatch",
		Short: "Tell a training job's owner when the job is being hurt, and why",
		Long: `jobwatch watches a shared GPU cluster, notices when a training job is being hurt,
works out the probable cause, and tells the people who own the job.

Results go to standard output and logs to standard error.
Exit status: 0 done, 1 failed, 2 wrong usage or settings.`,
		Example: `  jobwatch explain slurm-4242.out    # say why a job died, and what to do
  jobwatch run -- python train.py    # watch one command, with no server
  jobwatch serve                     # watch the whole cluster
  jobwatch inspect slurm-4242.out    # see what jobwatch reads from a file`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: a.start,
	}
	root.PersistentFlags().StringVar(&a.config, "config", "",
		"settings `FILE` (default $JOBWATCH_CONFIG, or "+siteConfig+" if it can be read)")
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Watch:", []*cobra.Command{a.run(), a.serve(), a.agent()}},
		{"Jobs and incidents:", []*cobra.Command{
			a.incidents(), a.jobs(), a.nodes(), a.stacks(), a.open(), a.subscribe(), a.unsubscribe(), a.ack(), a.repaired(), a.silence(), a.route(), a.preferences(), a.runbook(), a.send(),
		}},
		{"Operate:", []*cobra.Command{a.initialise(), a.token(), a.doctor(), a.backup(), a.restore(), a.version()}},
		{"Files and the past:", []*cobra.Command{a.explain(), a.inspect(), a.replay(), a.export(), a.report()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	return root
}

// start runs before every command. Whatever fails before it ends is wrong usage or settings.
func (a *app) start(cmd *cobra.Command, _ []string) error {
	if err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
		return err
	}
	a.config = cmp.Or(a.config, os.Getenv("JOBWATCH_CONFIG"))
	if a.config == "" {
		if f, err := os.Open(siteConfig); err == nil {
			a.config = siteConfig
			f.Close()
		}
	}
	var err error
	if a.settings, err = settings.Load(a.config); err != nil {
		return &exitError{exitUsage, err}
	}
	a.started = true
	return nil
}

// sayIdle is for the commands with which settings are tried out. The others' users cannot mend the file.
func (a *app) sayIdle(s settings.Settings) {
	for _, key := range s.Idle {
		fmt.Fprintln(a.stderr, "jobwatch:", key)
	}
}

// logger writes to standard error, from the level in the settings or else from usual.
func (a *app) logger(usual zapcore.Level) *zap.Logger {
	if a.settings.Log.Level != nil {
		usual = *a.settings.Log.Level
	}
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime, config.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(config)
	if a.settings.Log.JSON {
		encoder = zapcore.NewJSONEncoder(config)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(a.stderr)), usual))
}

// untilStopped ends at the first interrupt or termination. A second one ends the process at once.
func untilStopped(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
