package web

import (
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// trouble sums up a run's open incidents.
type trouble struct {
	// Severity is that of the worst.
	event.Severity
	// hurt is set if one says more than that jobwatch has lost sight of something.
	hurt bool
}

// worstByRun gives each run's trouble, by its key.
func worstByRun(views []incident.Incident) map[string]trouble {
	worst := map[string]trouble{}
	hurts := func(f event.Finding) bool { return f.Effect != event.Unwatched && f.Severity != event.Info }
	for i := range views {
		view := &views[i]
		if view.State != incident.StateOpen {
			continue
		}
		hurt := slices.ContainsFunc(view.Findings, hurts)
		for _, job := range view.Jobs {
			t := worst[job.Run]
			if t.hurt = t.hurt || hurt; view.Severity.Level() > t.Level() {
				t.Severity = view.Severity
			}
			worst[job.Run] = t
		}
	}
	return worst
}

// healthOf calls a job well only when something has been heard from it.
func (v *visit) healthOf(job *engine.Job, worst map[string]trouble) badge {
	switch p := job.Progress; {
	case worst[job.Key].Level() > event.Info.Level():
		return severityBadge(worst[job.Key].Severity)
	case job.State != "" && job.State != event.StateRunning:
		return badge{neutral, strings.TrimSuffix(sentence(strings.ReplaceAll(string(job.State), "_", " ")), ".")}
	case !p.SDK && !p.Log && !p.GPUs:
		return badge{unknown, "Not watched"}
	case !p.SDK && p.LastStep == nil:
		return badge{unknown, "Partly watched"}
	}
	return badge{good, "No fault found"}
}

// witness is one way of watching a job.
type witness struct {
	Name  string
	State badge
	// Text says what it gives or, when it is missing, how to get it.
	Text string
}

func (v *visit) witnessesOf(job *engine.Job, charts drawing) []witness {
	const agent = "Ask the operators to run jobwatch agent on this job's nodes, or to point jobwatch at their exporters."
	of := func(name string, heard bool, gives, advice string) witness {
		if heard {
			return witness{name, badge{good, "Watched"}, gives}
		}
		return witness{name, badge{unknown, "Not watched"}, advice}
	}
	recently := func(name string, family event.Family, gives string) witness {
		w := of(name, charts.Heard[family], gives, "Nothing was heard in the time that is charted. "+agent)
		if charts.Pending || charts.Failed {
			w.State.Text, w.Text = "Not known", "The samples have not been read yet."
		}
		return w
	}
	logAdvice := "The scheduler names no log. Send the job's output to a shared file system, or start it with jobwatch run -- COMMAND."
	if job.LogProblem != "" {
		logAdvice = sentence(job.LogProblem)
	} else if job.Stdout != "" {
		logAdvice = "Nothing has been read from " + job.Stdout + " yet."
	}
	logGives := "Errors, and the steps and loss that the job prints."
	if job.Progress.LastStep == nil {
		logGives = "Errors only: no step has been recognised. Print a line such as “step 10 loss 2.31”, and flush it."
	}
	return []witness{
		of("Scheduler", job.State != "", "The owner, the nodes, the wait in the queue, and how the job ends.", "No scheduler has reported this job, so its owner is not known."),
		of("Log", job.Progress.Log && job.LogProblem == "", logGives, logAdvice),
		of("Processes", job.Progress.Processes, "Hangs within a minute, with the guilty rank and its line.",
			"Ask the operators to run jobwatch agent on this job's nodes, or start it with jobwatch run -- COMMAND."),
		of("SDK", job.Progress.SDK, "Each rank's steps and phases, and the slow rank.",
			"To find the slow rank, add run = jobwatch.init() and, in the loop, run.log(step, loss=loss)."),
		of("GPUs", job.Progress.GPUs, "Throttling, Xids, memory errors and idle GPUs.", agent),
		recently("Links", event.FamilyNetwork, "Retransmits, congestion and link faults."),
		recently("File systems", event.FamilyStorage, "Metadata stalls, slow reads and writes, and full disks."),
	}
}
