package lustre

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
)

const name = "lustre"

var (
	statistics = regexp.MustCompile(`(?m)^\s*(snapshot_time\s+\d+\.\d+|job_stats:\s*$|- job_id:\s.*\n\s+snapshot_time:|(llite|mdc|mdt|obdfilter)\.[\w-]+\.(md_|job_)?stats=)`)
	others     = regexp.MustCompile(`(?m)^((llite|mdc|mdt|obdfilter|osc|osd-\w+|ldlm)\.[\w.@-]+|health_check)=`)
)

// Formats lists the output of lctl get_param, which includes a single stats or job_stats file.
func Formats() []ingest.Format {
	return []ingest.Format{
		{Name: "Lustre statistics", Recognise: statistics.Match, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			p := newParser(sink, false)
			defer p.flush()
			return p.read(r, file)
		}},
		ingest.Unread("lctl output without statistics", "save lctl get_param llite.*.stats mdc.*.stats, or a server's job_stats", others.Match),
	}
}

// Tree reads a copy of Lustre's folder in /proc or in debugfs.
func Tree() ingest.Tree {
	return ingest.Tree{Name: "Lustre statistics", Read: func(root fs.FS, folder ingest.File, sink ingest.Sink) error {
		p := newParser(sink, false)
		defer p.flush()
		found, err := p.readFolder(root, folder, "sys/kernel/debug/lustre", "proc/fs/lustre")
		if !found {
			return ingest.ErrAbsent
		}
		return err
	}}
}

// readFolder reads each kind of file from the first of the places that has it.
func (p *parser) readFolder(root fs.FS, folder ingest.File, places ...string) (found bool, err error) {
	for _, pattern := range []string{"llite/*/stats", "mdc/*/stats", "mdt/*/job_stats", "obdfilter/*/job_stats"} {
		var names []string
		for _, place := range places {
			if len(names) == 0 {
				names = ingest.Locate(root, place, pattern)
			}
		}
		for _, name := range names {
			found, err = true, errors.Join(err, ingest.ReadIn(root, name, folder, p.read))
		}
	}
	return found, err
}

// Settings configure the live source.
type Settings struct {
	// Disabled turns the source off.
	Disabled bool `yaml:"disabled"`
	// Path is the folder that holds llite and mdc. By default debugfs and /proc/fs/lustre are read.
	Path string `yaml:"path"`
}

// Source reads this host's statistics: a client's, and a server's by job.
// A poll emits nothing if any file fails, because a partial sum would look like a reset.
func Source(s Settings, host ingest.Host) ingest.Source {
	return tool.Source(name, tool.EveryPoll, func(_ context.Context, sink ingest.Sink) error {
		folders := []string{filepath.Join(host.Sys, "kernel/debug/lustre"), filepath.Join(host.Proc, "fs/lustre")}
		if s.Path != "" {
			folders = []string{s.Path}
		}
		p, anywhere := newParser(sink, true), false
		for _, folder := range folders {
			found, err := p.readFolder(os.DirFS(folder), ingest.File{Name: folder}, "")
			if err != nil {
				return err
			}
			anywhere = anywhere || found
		}
		if anywhere {
			p.flush()
			return nil
		}
		if s.Path != "" {
			return errors.New(s.Path + " holds no statistics of Lustre")
		}
		if mounts, _ := os.ReadDir(filepath.Join(host.Sys, "fs/lustre/llite")); len(mounts) > 0 {
			return errors.New("a Lustre file system is mounted, but its statistics cannot be read: they need root, and debugfs mounted")
		}
		return ingest.ErrAbsent
	})
}
