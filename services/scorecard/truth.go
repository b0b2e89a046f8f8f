package main

import (
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// afterglow is how long after a fault's end a finding can still be of it, unless it dates its onset to the fault.
const afterglow = 3 * time.Minute

// owed reports whether a fault is at or over the documented threshold of its kind. A smaller one is
// real, so finding it is no false alarm, but nothing was promised for it, so it does not count toward recall.
func owed(f *sim.Fault) bool {
	var least float64
	switch f.Kind {
	case event.GPUThrottling:
		least = 0.1
	case event.GPUFault:
		least = 1
	case event.GPUIdle:
		least = 30
	case event.RetransmitSpike:
		least = max(0.002, 5*f.Usual) - f.Usual
	case event.LinkDegraded:
		least = 0.5
	case event.FabricCongestion, event.Straggler:
		least = 0.2
	case event.MetadataStall:
		least = max(0.1, 10*f.Usual) - f.Usual
	case event.StorageSlow:
		least = max(0.05, 5*f.Usual) - f.Usual
	case event.NodeHardware:
		if f.Scenario == "inlet runs hot" {
			least = 35
		}
	case event.StepSlowdown:
		least = 0.15
	case event.AllReduceSlow:
		least = 1
	case event.LossSpike:
		least = max(0.2, 6*f.Usual)
	case event.LossDivergence:
		least = max(0.1, 2*f.Usual)
	case event.GradientAnomaly:
		least = 10
	}
	return f.Size == 0 || f.Size >= least
}

// explains reports whether a finding is true of a fault: of its kind or a symptom's, in its place and in its time.
func explains(fault *sim.Fault, f *event.Finding) bool {
	// A GPU is hot before it throttles, and a notebook's cell ends between two samples.
	late := f.Detected.After(fault.End.Add(afterglow)) && (f.Onset.Before(fault.Onset.Add(-afterglow)) || f.Onset.After(fault.End))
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
	if a[0].Kind != event.QueueWait {
		return false
	}
	waits := slices.Sorted(maps.Values(t.tally.Waits))
	return t.tally.Waits[a[0].Job] > max(time.Hour, 5*waits[len(waits)/2])
}

// names reports whether a finding is of the fault's root, and blames the right rank where it blames one.
func names(fault *sim.Fault, f *event.Finding) bool {
	return f.Kind == fault.Kind && explains(fault, f) && (f.Kind != event.Straggler || f.Rank != nil && *f.Rank == fault.Rank)
}
