package web

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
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
		if view.State != incident.StateOpen || view.FalseAlarm != nil {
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

// healthOf calls a job well only while all that has watched it is still heard.
func (v *visit) healthOf(job *engine.Job, worst map[string]trouble) badge {
	lapses, faults := v.hearing().Of(job), worst[job.Key]
	since, partly := silentSince(lapses)
	switch p := access.StillHeard(job.Progress, lapses); {
	case faults.Level() > event.Info.Level() && (faults.hurt || since == nil):
		return severityBadge(faults.Severity)
	case since != nil:
		return badge{unknown, "Unknown: " + access.LastHeard(*since)}
	case job.State != "" && job.State != event.StateRunning:
		return stateBadge(job.State)
	case !p.SDK && !p.Log && !p.GPUs && !p.Processes:
		return badge{unknown, "Not watched"}
	case partly, !p.SDK && job.Progress.LastStep == nil && (!p.Log || !p.Processes):
		return badge{unknown, "Partly watched"}
	}
	return badge{good, "No fault found"}
}

// silentSince is when the first witness that matters fell silent, or nil. partly is set if some nodes have never been heard.
func silentSince(lapses []engine.Lapse) (since *time.Time, partly bool) {
	for _, l := range access.Blinding(lapses) {
		if neverOnSome(l) {
			partly = true
		} else if since == nil || l.Heard.Before(*since) {
			since = &l.Heard
		}
	}
	return since, partly
}

func neverOnSome(l engine.Lapse) bool { return l.Heard.IsZero() && l.Silent < l.All }

// witness is one way of watching a job.
type witness struct {
	Name  string
	State badge
	// Text says what it gives or, when it is missing, how to get it.
	Text string
	// Unheard is set when it is a reason why the job's health is unknown.
	Unheard string
}

// witnesses is the part of a job's page that says what is watched.
type witnesses []witness

// Unheard is a sentence on all that has fallen silent, or nothing.
func (all witnesses) Unheard() string {
	var clauses []string
	for _, w := range all {
		if w.Unheard != "" && !slices.Contains(clauses, w.Unheard) {
			clauses = append(clauses, w.Unheard)
		}
	}
	return strings.Join(clauses, "; ")
}

// after corrects what has been heard of a witness by what no longer is.
func (w witness) after(lapses []engine.Lapse, which engine.Witness) witness {
	for _, l := range lapses {
		if l.Witness != which && (l.Witness != access.WitnessEngine || w.State.Tone != good) {
			continue
		}
		clause := access.Unheard(l)
		w.State, w.Text = badge{unknown, "Unknown"}, sentence(clause)
		switch {
		case l.Finished:
			w.State = badge{neutral, "Finished"}
		case neverOnSome(l):
			w.State.Text = "Partly watched"
		case len(access.Blinding([]engine.Lapse{l})) > 0:
			w.Unheard = clause
		}
	}
	return w
}

func (v *visit) witnessesOf(job *engine.Job, charts drawing) witnesses {
	const agent = "Ask the operators to run jobwatch agent on this job's nodes, or to point jobwatch at their exporters."
	of := func(name string, heard bool, gives, advice string) witness {
		if heard {
			return witness{Name: name, State: badge{good, "Watched"}, Text: gives}
		}
		return witness{Name: name, State: badge{unknown, "Not watched"}, Text: advice}
	}
	recently := func(name string, family event.Family, gives string) witness {
		w := of(name, charts.Heard[family], gives, "Nothing was heard in the time that is charted. "+agent)
		if charts.Pending || charts.Failed {
			w.State.Text, w.Text = "Not known", "The samples have not been read yet."
		} else if job.Over() && len(charts.Heard) == 0 {
			w.State.Text, w.Text = "Not known", "The buffer holds no samples of its time."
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
	lapses := v.hearing().Of(job)
	log := of("Log", job.Progress.Log && job.LogProblem == "", logGives, logAdvice).after(lapses, engine.WitnessLog)
	if job.LogProblem != "" && log.Unheard != "" {
		log.Text += " " + logAdvice
	}
	gpus := of("GPUs", job.Progress.GPUs, "Throttling, Xids, memory errors and idle GPUs.", agent)
	if job.State != "" && job.TotalGPUs() == 0 && !job.Progress.GPUs {
		gpus.State, gpus.Text = badge{neutral, "None"}, "The scheduler names no GPU for this job."
	}
	all := witnesses{
		of("Scheduler", job.State != "", "The owner, the nodes, the wait in the queue, and how the job ends.",
			"No scheduler has reported this job, so its owner is not known.").after(lapses, engine.WitnessScheduler),
		log,
		of("Processes", job.Progress.Processes, "Hangs within a minute, with the guilty rank and its line.",
			"Ask the operators to run jobwatch agent on this job's nodes, or start it with jobwatch run -- COMMAND.").after(lapses, engine.WitnessProcesses),
		of("SDK", job.Progress.SDK, "Each rank's steps and phases, and the slow rank.",
			"To find the slow rank, add run = jobwatch.init() and, in the loop, run.log(step, loss=loss).").after(lapses, engine.WitnessSDK),
		gpus.after(lapses, engine.WitnessGPUs),
		recently("Links", event.FamilyNetwork, "Retransmits, congestion and link faults.").after(lapses, engine.WitnessLinks),
		recently("File systems", event.FamilyStorage, "Metadata stalls, slow reads and writes, and full disks.").after(lapses, engine.WitnessStorage),
	}
	if nodes := (witness{Name: "Nodes"}).after(lapses, engine.WitnessNodes); nodes.Unheard != "" {
		all = slices.Insert(all, 1, nodes)
	}
	return all
}
