package access

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	// engineLate is how old the engine's last tick may be. A large cluster's overview is written only every 30 s.
	engineLate = time.Minute
	// hearingTimeout keeps a store that is away from holding up pages which do not need it.
	hearingTimeout = 2 * time.Second
)

// WitnessEngine is silent when the engine has stopped or is behind. Nothing is then known of any job.
const WitnessEngine engine.Witness = "engine"

// Hearing says what jobwatch does not hear just now. Its zero value is that of an engine which has never reported.
type Hearing struct {
	lapses engine.Hearing
	// reported is the engine's last tick.
	reported time.Time
	operator bool
}

// HearingOf is an overview's, as a user sees it.
func HearingOf(overview *engine.Overview) Hearing {
	return Hearing{lapses: overview.Hearing, reported: overview.Now}
}

// lastHearing is one cluster's, kept because every page needs it and an overview grows with the cluster.
type lastHearing struct {
	mu sync.Mutex
	Hearing
	until time.Time
}

// Hearing is a few seconds old. While the store is away the last one stands, until it shows the engine as late.
func (s *Session) Hearing(ctx context.Context) Hearing {
	kept, _ := s.gate.hearings.LoadOrStore(s.cluster.Name(), &lastHearing{})
	last := kept.(*lastHearing)
	last.mu.Lock()
	defer last.mu.Unlock()
	if began := time.Now(); began.After(last.until) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hearingTimeout)
		defer cancel()
		if overview, err := s.cluster.Overview(ctx); err == nil {
			last.Hearing = HearingOf(&overview)
		}
		last.until = time.Now().Add(min(20*time.Since(began), 5*time.Second))
	}
	h := last.Hearing
	h.operator = s.caller.Operator()
	return h
}

func (h Hearing) outages() []engine.Lapse {
	if time.Since(h.reported) > engineLate {
		return []engine.Lapse{{Witness: WitnessEngine, Heard: h.reported}}
	}
	return h.lapses.Outages
}

// Of lists the lapses that bear on a job which the caller may see. One that has ended has none.
func (h Hearing) Of(job *engine.Job) []engine.Lapse {
	if job.Over() {
		return nil
	}
	lapses := h.lapses.Runs[job.Key]
	for _, outage := range h.outages() {
		if outage.Witness == WitnessEngine {
			return []engine.Lapse{outage}
		} else if outage.Witness == engine.WitnessScheduler && job.State != "" {
			lapses = append([]engine.Lapse{outage}, lapses...)
		}
	}
	return lapses
}

// Blinding picks the lapses that leave a job's health unknown. Links and file systems alone do not.
func Blinding(lapses []engine.Lapse) []engine.Lapse {
	return slices.DeleteFunc(slices.Clone(lapses), func(l engine.Lapse) bool {
		return l.Finished || l.Witness == engine.WitnessLinks || l.Witness == engine.WitnessStorage
	})
}

var witnessNames = map[engine.Witness]string{
	WitnessEngine: "jobwatch's engine", engine.WitnessScheduler: "the scheduler", engine.WitnessLog: "the log reader", engine.WitnessSDK: "the SDK",
	engine.WitnessProcesses: "processes", engine.WitnessGPUs: "GPU samples", engine.WitnessLinks: "link samples", engine.WitnessStorage: "file system samples",
}

// LastHeard is a clause such as "last heard 9 min ago".
func LastHeard(at time.Time) string {
	if at.IsZero() {
		return "never heard"
	}
	return "last heard " + words.Duration(max(time.Since(at), 0).Round(time.Second)) + " ago"
}

// Unheard is a clause such as "GPU samples of 2 of 8 nodes last heard 9 min ago".
func Unheard(l engine.Lapse) string {
	part := "node"
	if l.Witness == engine.WitnessSDK {
		part = "rank"
	}
	name, share := witnessNames[l.Witness], fmt.Sprintf("%d of %s", l.Silent, words.Count(l.All, part))
	switch {
	case l.Witness == engine.WitnessNodes && l.All == 1:
		name = "its node"
	case l.Witness == engine.WitnessNodes:
		name = share
	case l.Silent < l.All:
		name += " of " + share
	}
	return name + " " + LastHeard(l.Heard)
}

// Outages tells in sentences what much of the cluster has lost. Only operators get counts of nodes and names of sources.
func (h Hearing) Outages() (sentences []string) {
	for _, l := range h.outages() {
		nodes, source := "many nodes", "a source of the cluster's samples"
		if h.operator {
			nodes, source = fmt.Sprintf("%d of %d nodes", l.Silent, l.All), "the source "+string(l.Witness)
		}
		subject, effect := cmp.Or(witnessNames[l.Witness], source), "Faults that it would show go unnoticed."
		switch {
		case l.Witness == WitnessEngine:
			effect = "Until it catches up, no new fault is found and nobody is told."
		case l.Witness == engine.WitnessScheduler:
			effect = "Jobs may have started or ended since."
		case l.Witness == engine.WitnessNodes:
			subject, effect = nodes, "Faults on them go unnoticed."
		case l.All > 0:
			subject, effect = subject+" of "+nodes, "Faults that they would show go unnoticed."
		}
		sentence := fmt.Sprintf("No word from %s, %s. %s", subject, LastHeard(l.Heard), effect)
		if !slices.Contains(sentences, sentence) {
			sentences = append(sentences, sentence)
		}
	}
	return sentences
}

// describe adds to a job's message what is not heard of it.
func (h Hearing) describe(job engine.Job) *v1.Job {
	message, lapses := jobMessage(job), h.Of(&job)
	if job.State == event.StateSuspended || job.Over() || StepsUnheard(job.Progress, lapses) {
		message.ExpectedEnd = nil
	}
	heard := StillHeard(job.Progress, lapses)
	if lapses = Blinding(lapses); len(lapses) == 0 && heard == (run.Witnesses{}) {
		lapses = h.Of(&job) // All that watched it has finished.
	}
	message.Unheard = strings.Join(each(lapses, Unheard), ", ")
	return message
}

// StillHeard is what has been heard of a job, less the witnesses that have finished.
func StillHeard(p engine.Progress, lapses []engine.Lapse) run.Witnesses {
	heard := p.Witnesses
	for _, l := range lapses {
		if l.Finished {
			heard.SDK, heard.Log = heard.SDK && l.Witness != engine.WitnessSDK, heard.Log && l.Witness != engine.WitnessLog
		}
	}
	return heard
}

// StepsUnheard reports whether what gives a job's steps has fallen silent, so that its pace is unknown.
func StepsUnheard(p engine.Progress, lapses []engine.Lapse) bool {
	return slices.ContainsFunc(Blinding(lapses), func(l engine.Lapse) bool {
		return l.Witness == WitnessEngine || l.Witness == engine.WitnessSDK && l.Silent == l.All || l.Witness == engine.WitnessLog && !p.SDK
	})
}
