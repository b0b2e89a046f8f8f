package incident

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// tracked is a finding as the timeline now has it, with its links to others.
type tracked struct {
	event.Finding
	record *record
	spec   *kind.Spec
	// runs are those that the finding touches.
	runs []*jobs.Run
	// possible are the others that may have held its GPU.
	possible []*jobs.Run
	// aloneOn is, for a crash with a device error, the nodes where no other run had GPUs.
	aloneOn []string
	// until is how long it is known to have lasted.
	until time.Time
	// cut is set when it ended only because its job did.
	cut bool

	cause *tracked
	// leader is a step toward the finding that stands for the group.
	leader *tracked
	hint   string
	// place is where it stands in the list last made of it, which in the end is its incident's.
	place int
	// tied and meets save working out ties and meetings again.
	tied  []tie
	meets []place
}

// clock is how long an open finding is known by now to have lasted. It is zero for one that has ended, by itself or with its job.
func (r *record) clock(cluster Cluster) time.Time {
	switch f := &r.Finding; {
	case f.Closed:
		return time.Time{}
	case r.Run != "":
		if run := cluster.Timeline().Run(r.Run); run != nil && run.Over() {
			return time.Time{}
		}
		heard, watched := cluster.RunClock(r.Run)
		if f.Effect == event.Stalled {
			heard = watched
		}
		return event.Later(f.Detected, heard)
	default:
		return event.Later(f.Detected, cluster.NodeClock(cluster.Timeline().Name(f.Node)))
	}
}

// track places the finding on the timeline.
func (r *record) track(cluster Cluster) *tracked { return r.trackAt(r.AsOf, cluster) }

// trackAt is track for a finding that, if open, has lasted until a time.
func (r *record) trackAt(until time.Time, cluster Cluster) *tracked {
	t := &tracked{Finding: r.Finding, record: r, spec: cluster.Kinds().Of(r.Finding.Kind), until: until}
	if t.Closed {
		t.until = t.Ended
	}
	t.rename(cluster.Timeline().Name(t.Node))
	if r.Run == "" {
		t.chargeHolders(cluster)
		t.leaveOutShelved()
		return t
	}
	defer t.updateHeadline()
	run := cluster.Timeline().Run(r.Run)
	if run == nil {
		return t
	}
	t.runs, t.Job, t.Attempt = []*jobs.Run{run}, run.Job, run.Attempt
	if t.Effect == event.Crashed {
		t.placeOn(run.NodeNames())
		t.findAloneOn(run, cluster.Timeline())
	}
	if !run.Over() || t.Closed && t.Ended.Before(run.Ended) && !t.Ended.IsZero() || t.Closed && t.Onset.IsZero() {
		return t
	}
	t.Closed, t.cut = true, true
	if !t.Onset.IsZero() {
		t.Ended = event.Later(run.Ended, t.Onset)
		t.until = t.Ended
	}
	// The scheduler's late word shows that the job was silent because it had ended.
	if slices.Contains(ofSilence, t.Effect) && !run.Ended.IsZero() && run.Ended.Before(t.Detected) {
		t.Severity, t.Waste, t.Ending = event.Info, 0, event.EndingJobOver
	}
	return t
}

// rename gives the finding's node the scheduler's name, which is the one that its commands take.
func (t *tracked) rename(node string) {
	if node == t.Node {
		return
	}
	for _, text := range []*string{&t.Headline, &t.Predicate, &t.Summary, &t.Advice} {
		parts := strings.Split(*text, " ")
		for i, word := range parts {
			if rest, named := strings.CutPrefix(word, t.Node); named && slices.Contains([]string{"", ".", ",", ":", ";", "'s"}, rest) {
				parts[i] = node + rest
			}
		}
		*text = strings.Join(parts, " ")
	}
	t.Node = node
}

var endOfTime = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// chargeHolders finds the runs that held a device while it was seen to be sick.
func (t *tracked) chargeHolders(cluster Cluster) {
	// A fault ends at the first sample without it, so a job that starts just before then never met it.
	lasted := t.Ended.Add(-oneSample)
	if !t.Closed {
		lasted = t.until.Add(-clearing)
		if !t.Seen.IsZero() {
			lasted = t.Seen.Add(-oneSample)
		}
	}
	lasted = event.Later(lasted, t.Detected)
	if t.Stands() {
		lasted = endOfTime // It needs no new sign, so a job meets it even on a node that has gone silent.
	}
	if t.OwnFault {
		lasted = t.Onset
	} else if t.Effect == event.Crashed {
		lasted = t.Detected
	}
	// Work on a node pulls its cables and mounts. That is only for the record, unless it outlasts the work or needs a repair.
	if t.Needs == "" && t.Effect != event.Crashed && !t.Onset.IsZero() && cluster.Timeline().OutOfServiceDuring(t.Node, t.Onset, lasted) {
		t.Severity = event.Info
	}
	gpu := ""
	if t.Family == event.FamilyGPU && t.Signal != event.GPUSXid {
		gpu = t.Device
	}
	t.runs = cluster.Timeline().Holders(nil, t.Node, gpu, t.Onset, event.Later(lasted, t.Onset))
	if gpu != "" {
		t.possible = cluster.Timeline().PossibleHolders(t.Node, gpu, t.Onset, event.Later(lasted, t.Onset), t.runs)
		slices.SortFunc(t.possible, byJobID)
	}
	if t.Needs != "" && t.Family == event.FamilyGPU && gpu == "" {
		// What is wrong with all of a node's GPUs does not concern the later jobs that use none.
		t.runs = slices.DeleteFunc(t.runs, func(run *jobs.Run) bool { return run.TotalGPUs() == 0 && run.Started.After(t.Detected) })
	}
	if victim := t.Facts.Text(kind.Victim); t.Facts.Is(kind.OneVictim) {
		// The finding is dated by a poll, and what killed the job has by then often ended it.
		if !t.Onset.IsZero() {
			t.runs = cluster.Timeline().Holders(nil, t.Node, "", t.Onset.Add(-sampleGap), t.Onset)
		}
		sole := victim == "" && len(t.runs) == 1
		t.runs = slices.DeleteFunc(t.runs, func(r *jobs.Run) bool { return !sole && !r.Named(victim) })
	}
	// What an application does to its GPU ends with it.
	if t.OwnFault && !t.Closed && len(t.runs) == 1 && t.runs[0].Over() {
		t.Closed, t.cut, t.Ended = true, true, event.Later(t.runs[0].Ended, t.Onset)
	}
}

// placeOn gives a crash its job's nodes, which the scheduler may name only after it.
func (t *tracked) placeOn(nodes []string) {
	t.Nodes = slices.Clone(nodes[:min(len(nodes), event.MaxFindingNodes)])
	if len(nodes) == 1 && t.Node == "" {
		t.Node = nodes[0]
	}
}

// mayBeOfAGPU reports a crash with a device's error that is not known to be the program's own.
func (t *tracked) mayBeOfAGPU() bool {
	class := event.ErrorClass(t.Variant)
	return t.Effect == event.Crashed && (class == event.ClassECC || class == event.ClassCUDAError) && t.Facts.Text("blame") != string(event.BlameJob)
}

// findAloneOn lets a GPU that cannot be placed explain such a crash.
func (t *tracked) findAloneOn(run *jobs.Run, timeline *jobs.Timeline) {
	if !t.mayBeOfAGPU() {
		return
	}
	at := t.Onset
	if !run.Ended.IsZero() && !at.Before(run.Ended) {
		at = run.Ended.Add(-time.Nanosecond) // The next job is no neighbour.
	}
	t.aloneOn = slices.DeleteFunc(slices.Clone(run.NodeNames()), func(node string) bool { return !timeline.Alone(run, node, at) })
}

// ofSilence are the effects that a job's end also has.
var ofSilence = []event.Effect{event.Stalled, event.Unwatched, event.IdleGPUs}
