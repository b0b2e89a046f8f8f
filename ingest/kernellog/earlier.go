package kernellog

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var (
	bootLine   = regexp.MustCompile(`(?m)^btime (\d+)$`)
	kmsgRecord = regexp.MustCompile(`^\d+,\d+,(\d+),`)
)

// maxEarlier is more than the faults of all a node's GPUs.
const maxEarlier = 256

// readEarlier reports the Xids that were logged between the boot and the first poll, because a GPU that broke then is still broken.
// Of each fault it gives the last line alone, marked as old. It leaves the log at its end.
func (f *Follower) readEarlier(now time.Time, sink ingest.Sink) {
	size, err := f.file.Seek(0, io.SeekEnd)
	if err != nil {
		return // A pipe has no past.
	}
	stat, _ := os.ReadFile(filepath.Join(f.proc, "stat"))
	m := bootLine.FindSubmatch(stat)
	if m == nil {
		return
	}
	booted := time.Unix(int64(code(m[1])), 0)
	// The end of /dev/kmsg has no offset, so this finds its oldest record.
	if _, err := f.file.Seek(max(0, size-maxPollBytes/2), io.SeekStart); err != nil {
		return
	}
	var found []event.Event
	_ = f.eachLine(func(line []byte) { // The poll that follows meets the same error.
		prefix, text := driverText(line)
		if text == nil {
			return
		}
		at := timeIn(prefix, time.Local, now)
		if m := kmsgRecord.FindSubmatch(prefix); m != nil {
			micros, _ := strconv.ParseInt(string(m[1]), 10, 64)
			// The kernel's clock drifts from the wall's.
			if at = booted.Add(time.Duration(micros) * time.Microsecond); at.After(now) {
				at = now
			}
		}
		if at.Before(booted) || at.After(now) {
			return
		}
		events, _ := f.gpuEvents(prefix, text, at)
		for _, e := range events {
			found = slices.DeleteFunc(found, func(old event.Event) bool { return faultOf(&old) == faultOf(&e) })
			found = append(found[max(0, len(found)-maxEarlier):], e)
		}
	})
	if f.path == Device {
		_, _ = f.file.Seek(0, io.SeekEnd)
	}
	for _, e := range found {
		// Whether a GPU is still lost is for its other sources to say.
		if signal := e.Values[0].Signal; signal == event.GPUXid || signal == event.GPUSXid || signal == event.GPUDriverLoaded {
			e.Values.Set(event.GPUXidEarlier, 1)
			readings.Emit(e, f.storms.file, 0, sink)
		}
	}
}
