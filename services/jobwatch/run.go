package main

import (
	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/channels"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/services/wrap"
)

func (a *app) run() *cobra.Command {
	var finished bool
	var asked reactions
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARGUMENT...]",
		Short: "Watch one command, with no root and no server",
		Long: `Run a command and watch it: its output, this node's devices, and what its SDK reports.
Input, output, signals and the exit status pass through, and in a terminal the command
has a terminal. A command that a signal ends gives 128 plus the signal's number, as in a shell.

The job, user and account come from Slurm's or PBS's environment, where it is set.
Alerts go to standard error and to the channels in the settings, less those that
the site's server sends too.

With --on it also acts on a kind of finding:
  stop          end the command and all that it started
  restart       do that, and start it again
  requeue       have the scheduler start the whole job again
  signal:USR1   send a signal, as for a checkpoint
  exec:COMMAND  run a program, with no shell, and the facts in JOBWATCH_ variables
Restarts and requeues end at --max-restarts, or when a try gets no further than the last.`,
		Example: `  jobwatch run -- python train.py
  jobwatch run --config ~/jobwatch.yaml -- torchrun --nproc-per-node 8 train.py
  jobwatch run --on training_stalled=restart --on loss_nonfinite=stop -- python train.py
  jobwatch run --rule 'val_nan=isnan(val_loss)' --on val_nan=stop -- python train.py`,
		Args: needs("a command", 1, -1),
		RunE: func(cmd *cobra.Command, command []string) (err error) {
			o := wrap.Options{Command: command, Stdin: a.stdin, Stdout: untouched(a.stdout), Stderr: untouched(a.stderr), Settings: a.settings, Log: a.logger(zap.WarnLevel)}
			o.Finished = finished
			if o.Choices, err = asked.choices(cmd, a.settings); err != nil {
				return &exitError{exitUsage, err}
			}
			// A site's secrets are often not the user's to read, which is no reason to lose the job.
			if o.Channels, err = channels.Open(a.settings.Channels); err != nil {
				o.Log.Warn("not every channel can be used", zap.Error(err))
				o.Channels, _ = channels.Open(channels.Settings{Email: a.settings.Channels.Email})
			}
			if o.Runbooks, err = runbooks.Load(a.settings.Channels.Runbooks); err != nil {
				o.Log.Warn("the runbooks cannot be read", zap.Error(err))
			}
			var r remote
			if c, err := r.connect(); err != nil {
				o.Log.Warn("the site's server cannot be asked what it sends", zap.Error(err))
			} else if exists(c.to) || r.address() != "" {
				o.Site = c.Client
			}
			status, err := wrap.Run(cmd.Context(), o)
			if status == 0 {
				return nil
			}
			return &exitError{status, err}
		},
	}
	cmd.Flags().BoolVar(&finished, "finished", false, "tell me when it ends, however it ends")
	asked.flags(cmd)
	cmd.Flags().SetInterspersed(false)
	return cmd
}
