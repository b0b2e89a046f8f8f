// Package hooks reads the files that the scheduler hooks in deploy/hooks leave, which make short jobs exact.
package hooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

const (
	defaultSpool = "/run/jobwatch-hooks"
	// keepFor is how long a file stays after it is written, so that a restarted or second reader still finds it.
	keepFor = 10 * time.Minute
	// keepOpenFor is how long a start record stays while its job has no end record.
	keepOpenFor = 30 * 24 * time.Hour
)

// Settings configure the source.
type Settings struct {
	// Disabled turns the source off.
	Disabled bool `yaml:"disabled"`
	// Path is the folder that the hooks write to, /run/jobwatch-hooks by default.
	Path string `yaml:"path"`
}

// Source turns the spool's files into holdings.
type Source struct {
	Settings Settings
	Host     ingest.Host
	// GPUPrefix goes before each GPU's index.
	GPUPrefix string

	records map[string]*record
}

// record is one file of the spool. If a hook did not write it, Spec is nil and the file is never removed.
type record struct {
	event.Event
	name string
	sent bool
}

// Name is "hooks".
func (*Source) Name() string { return "hooks" }

// Poll reports the new files, and removes the old ones.
func (s *Source) Poll(_ context.Context, now time.Time, sink ingest.Sink) error {
	spool := cmp.Or(s.Settings.Path, defaultSpool)
	records, err := s.read(spool, sink)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && s.Settings.Path == "" {
		return ingest.ErrAbsent
	}
	if err != nil {
		return err
	}
	open := map[string]*record{}
	// keep holds the starts that have no end, or whose end is still kept.
	keep := map[*record]bool{}
	for _, r := range records {
		if r.Spec == nil {
			continue
		}
		if start := open[r.Job]; r.Spec.Ended.IsZero() {
			delete(keep, start)
			open[r.Job], keep[r] = r, now.Sub(r.Time) < keepOpenFor
		} else {
			delete(open, r.Job)
			keep[start] = now.Sub(r.Time) < keepFor
			r.pairWith(start)
		}
		if !r.sent {
			e, spec := r.Event, *r.Spec
			e.Spec, e.GPUs, r.sent = &spec, slices.Clone(r.GPUs), true
			sink.Emit(e)
		}
	}
	for _, r := range records {
		if r.Spec != nil && !keep[r] && now.Sub(r.Time) >= keepFor {
			_ = os.Remove(filepath.Join(spool, r.name))
		}
	}
	return nil
}

// pairWith copies the attempt and GPUs from a start record to its end record.
// The end's own attempt cannot be trusted: Slurm's epilog of a requeued job already counts the next one.
func (r *record) pairWith(start *record) {
	if start != nil {
		r.Attempt, r.GPUs, r.Spec.Started = start.Attempt, start.GPUs, start.Time
	} else if r.Attempt > 0 {
		r.sent = true // There is no telling which run has ended.
	}
}

// read returns the spool's records, oldest first.
func (s *Source) read(spool string, sink ingest.Sink) ([]*record, error) {
	if err := checkOwner(spool); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(spool)
	if err != nil {
		return nil, err
	}
	known := s.records
	s.records = make(map[string]*record, len(entries))
	var records []*record
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || !entry.Type().IsRegular() {
			continue
		}
		r := known[entry.Name()]
		if r == nil {
			info, err := entry.Info()
			if err != nil {
				continue
			}
			r = s.load(spool, info, sink)
		}
		s.records[r.name], records = r, append(records, r)
	}
	slices.SortStableFunc(records, func(a, b *record) int { return a.Time.Compare(b.Time) })
	return records, nil
}

func (s *Source) load(spool string, info fs.FileInfo, sink ingest.Sink) *record {
	r := &record{name: info.Name(), Event: event.Event{Time: info.ModTime().UTC()}}
	err := ingest.ReadIn(os.DirFS(spool), r.name, ingest.File{Name: spool}, func(content io.Reader, file ingest.File) error {
		e, err := parse(content, r.Time, s.Host.Node, s.GPUPrefix)
		if err != nil {
			return file.Errorf(0, "%w", err)
		}
		r.Event = e
		// Slurm numbers MIG instances as if they were cards, so on a node that has any, its numbers name no GPU.
		if instances, _ := filepath.Glob(filepath.Join(s.Host.Proc, "driver/nvidia/capabilities/gpu*/mig/gi*")); len(instances) > 0 {
			r.GPUs = slices.DeleteFunc(r.GPUs, func(name string) bool { return !isUUID(name) })
		}
		return nil
	})
	if err != nil {
		sink.Problem(err)
	}
	return r
}

// checkOwner refuses a folder that users can write to, since they could forge records there.
func checkOwner(spool string) error {
	info, err := os.Stat(spool)
	if err != nil {
		return err
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || stat.Uid != 0 && int(stat.Uid) != os.Geteuid() || info.Mode().Perm()&0o022 != 0 {
		return fmt.Errorf("%s must belong to root, and be writable by nobody else", spool)
	}
	return nil
}

const maxRecordBytes = 8 << 10

// parse reads a hook's key=value lines. The record's time is that of its file.
func parse(r io.Reader, at time.Time, node, gpuPrefix string) (event.Event, error) {
	content, err := io.ReadAll(io.LimitReader(r, maxRecordBytes))
	if err != nil {
		return event.Event{}, err
	}
	fields := map[string]string{}
	for line := range strings.Lines(string(content)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		// A key's first value wins. The account comes last and is the user's own text, so it could imitate other keys.
		if _, seen := fields[key]; !seen {
			fields[key] = value
		}
	}
	if fields["version"] != "1" {
		return event.Event{}, errors.New("not a hook's record of version 1")
	}
	attempt, _ := strconv.ParseUint(fields["attempt"], 10, 16)
	e := event.Event{
		Type: event.TypeHolding, Time: at, Node: node, Job: fields["job"], Attempt: int(attempt),
		GPUs: gpus(fields["gpus"], gpuPrefix), Spec: &event.JobSpec{User: fields["user"], Account: fields["account"]},
	}
	if uid, err := strconv.ParseUint(fields["uid"], 10, 32); err == nil {
		e.Spec.UID = new(int(uid))
	}
	switch fields["event"] {
	case "start":
		e.Spec.Started = at
	case "end":
		e.Spec.Ended = at
	default:
		return e, errors.New("the event is neither start nor end")
	}
	return e, e.Validate()
}

func isUUID(gpu string) bool { return strings.HasPrefix(gpu, "GPU-") || strings.HasPrefix(gpu, "MIG-") }

// gpus reads indices or UUIDs. Anything else, such as NoDevFiles, names no GPU.
func gpus(list, prefix string) []string {
	var all []string
	for item := range strings.SplitSeq(list, ",") {
		if isUUID(item) {
			all = append(all, item)
		}
		indices, _ := hostlist.Numbers(item, scheduler.MaxGPUsPerNode-len(all))
		for _, index := range indices {
			all = append(all, prefix+index)
		}
	}
	return all
}
