package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

func (a *app) backup() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:     "backup FILE",
		Short:   "Save the server's data in one file",
		Long:    "Save the server's data in one file, which only its owner can read. The server may be running.",
		Example: "  jobwatch backup --data-dir /var/lib/jobwatch jobwatch.backup",
		Args:    needs("the file to write", 1, 1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			o := a.busOptions(flags)
			if entries, _ := os.ReadDir(o.Dir); len(entries) == 0 && len(o.Settings.URLs) == 0 {
				return fmt.Errorf("%s holds no data: name the server's with --data-dir", o.Dir)
			}
			file := output{
				path: paths[0], sort: "a backup", example: "jobwatch backup jobwatch.backup", earlier: bus.IsBackup,
				mode: 0o600, fixedMode: true, inputs: append(a.filesOf(cmd), o.Dir),
			}
			ctx, stop := untilStopped(cmd.Context())
			defer stop()
			return file.write(func(w io.Writer) error { return bus.Backup(ctx, o, w) })
		},
	}
	dataDirFlag(cmd, &flags.dataDir)
	return cmd
}

func (a *app) restore() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:     "restore FILE",
		Short:   "Fill an empty installation from a backup",
		Long:    "Fill an empty data directory, or an empty NATS cluster, from a backup. Tokens go on working.",
		Example: "  jobwatch restore --data-dir /var/lib/jobwatch jobwatch.backup",
		Args:    needs("the backup to read", 1, 1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			f, err := os.Open(paths[0])
			if err != nil {
				return err
			}
			defer f.Close()
			if err := bus.Restore(cmd.Context(), a.busOptions(flags), f); err != nil {
				return fmt.Errorf("%s: %w", paths[0], err)
			}
			return nil
		},
	}
	dataDirFlag(cmd, &flags.dataDir)
	return cmd
}

func (a *app) busOptions(flags serveFlags) bus.Options {
	s := flags.over(a.settings).Server
	return bus.Options{Settings: s.NATS, Dir: s.DataDir, Log: a.logger(zap.WarnLevel)}
}
