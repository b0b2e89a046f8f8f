package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wire"
)

const (
	segmentBytes = 512 << 10
	// blockBytes is the least that a file takes up on disk.
	blockBytes = 4 << 10
)

// spool keeps events on disk in their order, within a cap. One goroutine uses it at a time.
type spool struct {
	dir      string
	maxBytes int64
	log      *zap.Logger

	segments []segment
	bytes    int64
	last     uint64
	// dropped counts the segments lost to the cap since the spool was last empty.
	dropped int
}

// segment is one file, which holds one batch in the wire format.
type segment struct {
	name  string
	bytes int64
	// facts is set when it holds more than periodic samples.
	facts bool
}

func openSpool(dir string, maxBytes int64, log *zap.Logger) (*spool, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(dir)
	s := &spool{dir: dir, maxBytes: maxBytes, log: log}
	for _, file := range files {
		var kind string
		info, statErr := file.Info()
		if _, err := fmt.Sscanf(file.Name(), "%d.%s", &s.last, &kind); err == nil && statErr == nil {
			s.track(file.Name(), info.Size(), kind == "facts")
		}
	}
	return s, err
}

func (s *spool) track(name string, size int64, facts bool) {
	size = (size/blockBytes + 1) * blockBytes
	s.segments, s.bytes = append(s.segments, segment{name, size, facts}), s.bytes+size
}

func (s *spool) empty() bool { return len(s.segments) == 0 }

// isFact reports whether an event happens once, unlike a periodic sample that the next one replaces.
func isFact(e event.Event) bool {
	_, xid := e.Values.Get(event.GPUXid)
	_, sxid := e.Values.Get(event.GPUSXid)
	return xid || sxid || e.Type == event.TypeJob || e.Type == event.TypeError || e.Type == event.TypeCollective || e.Status == event.StatusStopped
}

// add puts events behind all others. Over the cap it drops the oldest samples, and facts only when none are left.
func (s *spool) add(events []event.Event) error {
	batches, err := wire.Split(events, segmentBytes)
	facts, kind := slices.ContainsFunc(events, isFact), "samples"
	if facts {
		kind = "facts"
	}
	for _, batch := range batches {
		s.last++
		name := fmt.Sprintf("%020d.%s", s.last, kind)
		if err := writeSegment(filepath.Join(s.dir, name), batch, facts); err != nil {
			return err
		}
		s.track(name, int64(len(batch)), facts)
	}
	for s.bytes > s.maxBytes {
		s.dropped++
		if s.dropped == 1 {
			s.log.Warn("the spool is full: its oldest samples are being dropped")
		}
		s.remove(max(0, slices.IndexFunc(s.segments, func(old segment) bool { return !old.facts })))
	}
	return err
}

func writeSegment(path string, content []byte, sync bool) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = f.Write(content); err == nil && sync {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		os.Remove(path)
	}
	return err
}

// sendOldest removes the oldest segment once send has taken it. One that a crash has damaged is skipped.
func (s *spool) sendOldest(send func([]event.Event) error) error {
	path := filepath.Join(s.dir, s.segments[0].name)
	content, err := os.ReadFile(path)
	var events []event.Event
	if err == nil {
		events, err = wire.Decode(nil, content)
	}
	if err != nil {
		s.log.Warn("a spooled file was skipped", zap.String("file", path), zap.Error(err))
	} else if err := send(events); err != nil {
		return err
	}
	s.remove(0)
	if s.empty() {
		s.log.Info("the spool has been sent", zap.Int("dropped_files", s.dropped))
		s.dropped = 0
	}
	return nil
}

func (s *spool) remove(i int) {
	os.Remove(filepath.Join(s.dir, s.segments[i].name))
	s.bytes -= s.segments[i].bytes
	copy(s.segments[1:i+1], s.segments[:i])
	s.segments = s.segments[1:]
}
