package main

import (
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// gracePeriod is how long after a fault's end a finding can still be of it, unless it dates its onset to the fault.
const gracePeriod = 3 * time.Minute

// explains reports whether a finding is true of a fault: of its kind or a symptom's, in its place and in its time.
func explains(fault *sim.Fault, f *event.Finding) bool {
	// A GPU is hot before it throttles, and a notebook's cell ends between two samples.
	late := f.Detected.After(fault.End.Add(gracePeriod)) && (f.Onset.Before(fault.Onset.Add(-gracePeriod)) || f.Onset.After(fault.End))
	if f.Detected.Before(fault.Onset.Add(-time.Minute)) || late {
		return false
	}
	if f.Kind != fault.Kind && !slices.Contains(fault.Symptoms, f.Kind) {
		return false
	}
	if f.Job != "" {
		return slices.Contains(fault.Jobs, f.Job)
	}
	if fault.Node == "" {
		return fault.Job == "" && fault.Device == f.Device
	}
	return fault.Node == f.Node && (fault.Device == "" || fault.Device == f.Device)
}

// trulyLate reports whether an alarm is of a job that nobody held up, but which did wait over an hour and
// five times the median, behind a large job. Such an alarm is neither false nor a fault found.
func (t *trial) trulyLate(a alarm) bool {
	if a[0].Kind != sim.WaitKind {
		return false
	}
	waits := slices.Sorted(maps.Values(t.tally.Waits))
	return t.tally.Waits[a[0].Job] > max(time.Hour, 5*waits[len(waits)/2])
}

// names reports whether a finding is of the fault's root, and blames the right rank where it blames one.
func names(fault *sim.Fault, f *event.Finding) bool {
	return f.Kind == fault.Kind && explains(fault, f) && (!fault.NamesRank || f.Rank != nil && *f.Rank == fault.Rank)
}
