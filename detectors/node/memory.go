package node

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// OutOfMemory is out_of_memory: the kernel has killed a process, because its node or its job had no memory left.
type OutOfMemory struct {
	detect.Switch `yaml:",inline"`
}

// SetDefaults implements detect.Definition.
func (*OutOfMemory) SetDefaults() {}

// Kind implements detect.Definition.
func (*OutOfMemory) Kind() (kind.Spec, []detect.Maker) {
	// A process that is killed cannot say so. What is left to see is its launcher's words, or its peers' errors.
	killed := kind.CrashOf(event.ClassHostOOM, event.ClassSignal, event.ClassNCCLTimeout, event.ClassNCCLError)
	return kind.Spec{
		Name: "out_of_memory", Words: memoryWords, CauseAtInfo: true, Charts: kind.Only(event.NodeMemoryAvailable),
		Blame: func(f *event.Finding) event.Blame {
			if f.OwnFault {
				return event.BlameJob
			}
			return event.BlameUnknown // Where memory is not limited, the victim may be the one that took it all.
		},
		Groups: []*kind.Group{{Places: sameShortage, Within: time.Hour, Longest: 24 * time.Hour}},
		Explains: []kind.Link{
			{Effects: kind.Effects(event.Crashed), When: killed},
			{Effects: kind.Effects(event.Stalled, event.IdleGPUs), When: kind.Acute},
		},
	}, []detect.Maker{detect.On(detect.Sensors, func(*kills) {})}
}

// sameShortage joins a node's kills, and those of one user's like jobs at their own limits.
func sameShortage(f *event.Finding, runs []*jobs.Run) []string {
	switch {
	case !f.OwnFault:
		return []string{f.Node}
	case len(runs) == 0 || runs[0].User == "":
		return []string{"job " + f.Facts.Text(kind.Victim)}
	}
	return []string{"user " + runs[0].User + " " + runs[0].Name}
}

func memoryWords(f *event.Finding) kind.Words {
	if f.OwnFault {
		return kind.Words{
			Predicate: words.On("The kernel", f.Node) + " killed a process at its job's memory limit",
			Summary:   "The job used all the memory that it had asked for.",
		}
	}
	return kind.Words{Subject: "Memory", Predicate: "has run out", Summary: "The node had no memory left, so the kernel killed a process."}
}

type kills struct {
	Logged detect.Logged `cbor:"logged,omitzero"`
}

func (*kills) Observe(*detect.Check) {}

func (k *kills) Notice(c *detect.Check) {
	code, ok := c.Event.Values.Get(event.NodeOOMKill)
	if !ok {
		return
	}
	job := c.Event.Job
	f := event.Finding{Variant: "node", Signal: event.NodeOOMKill, Value: code, Facts: event.Facts{kind.OneVictim: true, kind.Victim: job}}
	// Some jobs outlive the loss of a worker, so their own limit is news only as the cause of something worse.
	if code == event.OOMOfJob {
		f.Variant, f.OwnFault, f.Severity = "limit", true, event.Info
	}
	f.Variant += words.If(job != "", "_%s", job)
	k.Logged.Raise(c, f)
}

func (k *kills) Tick(c *detect.Check) {
	k.Logged.Expire(c, func(*event.Finding) bool { return false })
}
