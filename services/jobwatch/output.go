package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// output is a file that the user names and a command writes. It never takes the place of an input, nor of any
// file but an earlier output of its sort: in `--html *.out` the shell makes a job's log the output's name.
type output struct {
	path string
	// sort is what the file holds, as in "a recording", and example a command line that names one rightly.
	sort, example string
	// earlier tells an output of this sort by the start of its content.
	earlier func(head []byte) bool
	// mode is that of a new file. One that is replaced keeps its own mode and owner, unless fixedMode is set.
	mode      fs.FileMode
	fixedMode bool
	// inputs are the files and folders that the command reads.
	inputs []string
}

// filesOf lists what a command reads besides its arguments: the settings, and the FILE of each flag but the output's.
func (a *app) filesOf(cmd *cobra.Command) []string {
	files := []string{a.config}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if value, _ := pflag.UnquoteUsage(f); value != "FILE" || f.Name == "output" {
			return
		} else if list, ok := f.Value.(pflag.SliceValue); ok {
			files = append(files, list.GetSlice()...)
		} else {
			files = append(files, f.Value.String())
		}
	})
	return files
}

var (
	// logName matches the names that jobs give to their logs and metrics.
	logName = regexp.MustCompile(`(?i)\.(out|err|log|ou|er|output|error|txt|csv|jsonl|[oe]\d+)([._-]\d+)*(\.gz)?$|std(out|err)$|^slurm-[\d_]+$|tfevents`)
	// descriptor matches the names of what the shell has already opened.
	descriptor = regexp.MustCompile(`^/dev/std(out|err)$|^/(dev|proc/self)/fd/\d+$`)
)

// check refuses a path that must not or cannot be written. Commands call it before they do any work.
func (o *output) check() error {
	old, err := os.Stat(o.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if why := o.objection(old); why != "" {
		return usagef("%s %s, so nothing was written. Name another file, as in: %s", o.path, why, o.example)
	}
	if o.streams(old) {
		return nil
	}
	f, err := o.draft(old)
	if err != nil {
		return err
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}

// objection says why the path is not to be written, or nothing. old is nil if there is no such file.
func (o *output) objection(old fs.FileInfo) string {
	name := filepath.Base(o.path)
	switch {
	case old != nil && old.Mode()&fs.ModeCharDevice != 0:
		return ""
	case slices.ContainsFunc(o.inputs, func(input string) bool { return o.is(old, input) }):
		return "is one of the command's inputs"
	case old == nil && strings.HasPrefix(o.path, "-"):
		return "looks like an option, not a file's name"
	case old == nil && logName.MatchString(name) && (defaultLogName.MatchString(name) || strings.Contains(name, "*")):
		return "has the name of a job's log"
	case old == nil:
		return ""
	case old.IsDir():
		return "is a folder"
	case o.streams(old):
		return ""
	case old.Size() > 0 && !o.earlier(head(o.path)):
		return "exists and is not " + o.sort
	case old.Size() == 0 && (o.mayBeLog(o.path) || o.mayBeLog(resolved(o.path))):
		return "is empty, but may be a job's log or an input"
	}
	return ""
}

// is reports whether the output and an input are one file, under whatever names.
func (o *output) is(old fs.FileInfo, input string) bool {
	if input == "-" {
		input = "/dev/stdin"
	}
	info, err := os.Stat(input)
	return err == nil && os.SameFile(old, info) || input != "" && resolved(input) == resolved(o.path)
}

// mayBeLog tells the log of a job that has printed nothing yet from a file that mktemp made.
func (o *output) mayBeLog(path string) bool {
	return logName.MatchString(filepath.Base(path)) || slices.ContainsFunc(o.inputs, func(input string) bool {
		return input != "" && strings.HasPrefix(path, resolved(input)+"/") || filepath.Ext(path) != "" && filepath.Ext(path) == filepath.Ext(input)
	})
}

// streams reports whether the output is a pipe, a device or an open descriptor, which is added to and never replaced.
func (o *output) streams(old fs.FileInfo) bool {
	return old != nil && (!old.Mode().IsRegular() || descriptor.MatchString(o.path))
}

// replaces reports whether an earlier output is there.
func (o *output) replaces() bool {
	old, err := os.Stat(o.path)
	return err == nil && !o.streams(old) && old.Size() > 0
}

// draft makes the file that is filled first. It is beside the output, unless only the output itself can be written.
func (o *output) draft(old fs.FileInfo) (*os.File, error) {
	if old != nil && !o.fixedMode {
		f, err := os.OpenFile(o.path, os.O_WRONLY, 0)
		if err != nil {
			return nil, err
		}
		f.Close()
	}
	f, err := os.OpenFile(filepath.Join(filepath.Dir(resolved(o.path)), ".jobwatch-"+rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, o.mode)
	if err != nil && old != nil && !o.fixedMode {
		return os.CreateTemp("", "jobwatch-output")
	} else if err != nil {
		return nil, &fs.PathError{Op: "cannot write", Path: o.path, Err: errors.Unwrap(err)}
	}
	return f, nil
}

// write puts what fill writes in the file. An earlier one stays until the new one is whole.
func (o *output) write(fill func(io.Writer) error) error {
	if err := o.check(); err != nil { // A job may have begun to write there since.
		return err
	}
	old, _ := os.Stat(o.path)
	if stdout, _ := os.Stdout.Stat(); o.streams(old) && os.SameFile(old, stdout) {
		return fill(os.Stdout) // Opened again, it would be overwritten by what is printed next.
	} else if o.streams(old) {
		return o.writeInPlace(os.O_APPEND, fill)
	}
	f, err := o.draft(old)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if err := cmp.Or(o.setMode(f, old), fill(f), f.Sync()); err != nil {
		return err
	}
	if err = os.Rename(f.Name(), resolved(o.path)); err == nil || old == nil || o.fixedMode {
		return err
	}
	// The file is mounted by itself, or its folder is somebody else's.
	return o.writeInPlace(os.O_TRUNC, func(w io.Writer) error {
		_, err := io.Copy(w, io.NewSectionReader(f, 0, 1<<62))
		return err
	})
}

func (o *output) writeInPlace(how int, fill func(io.Writer) error) error {
	f, err := os.OpenFile(o.path, os.O_WRONLY|os.O_CREATE|how, o.mode)
	if err != nil {
		return err
	}
	return errors.Join(fill(f), f.Close())
}

func (o *output) setMode(f *os.File, old fs.FileInfo) error {
	if o.fixedMode {
		return f.Chmod(o.mode)
	} else if old == nil {
		return nil
	}
	if owner, ok := old.Sys().(*syscall.Stat_t); ok {
		_ = f.Chown(-1, int(owner.Gid)) // Only a member may set the group, and only root the owner.
		_ = f.Chown(int(owner.Uid), -1)
	}
	return f.Chmod(old.Mode().Perm())
}

// content is a fill for what is already in memory.
func content(all []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(all)
		return err
	}
}

// head is the start of a file, and empty if it cannot be read.
func head(path string) []byte {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 16<<10))
	return start
}

// resolved is an absolute path with its links followed, also to a file that does not exist yet.
func resolved(path string) string {
	const maxLinks = 40
	if here, err := os.Getwd(); err == nil && !filepath.IsAbs(path) {
		path = here + "/" + path // Not cleaned: ".." after a link means the target's parent.
	}
	for range maxLinks {
		dir, name := filepath.Split(path)
		if known, err := filepath.EvalSymlinks(dir); err == nil {
			dir = known
		}
		path = filepath.Join(dir, name)
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if path = target; !filepath.IsAbs(target) {
			path = dir + "/" + target
		}
	}
	return path
}
