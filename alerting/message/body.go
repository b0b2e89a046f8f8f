package message

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// maxFact leaves room for a whole path.
const maxFact = 310

// headline is a finding's, made whole.
func (w wording) headline(f event.Finding) string {
	if f.Job != "" && f.Headline != "" {
		return "job " + w.KnownAs(f.Job) + " " + f.Headline
	}
	return f.Headline
}

func (w wording) verdict() string {
	var cause, blame, history, past string
	// A job's lone symptom is not its own cause, and the title has already said it.
	explains := slices.ContainsFunc(w.Findings, func(f event.Finding) bool { return f.Kind != w.cause.Kind })
	if w.cause.Headline != "" && (explains || w.AcrossNodes()) && (w.cause.Job == "" || !strings.EqualFold(w.Title, w.headline(w.cause))) {
		cause = sentence(strings.TrimSuffix("Probable cause: "+w.headline(w.cause)+", "+w.Hint, ", "))
	}
	if b := w.blame(); b.sent {
		blame = b.Why
	}
	if w.Repeats > 0 {
		history = "The same device was the cause of " + words.Count(w.Repeats, "earlier incident") + " in the last 90 days."
	}
	// The evidence that follows is in the present tense.
	if w.Outcome == incident.OutcomeRecovered && len(w.Findings) > 0 {
		past = "This is how it looked while it lasted:"
	} else if w.Outcome == incident.OutcomeWithdrawn {
		return "This is what was reported:"
	}
	return words.Sentences(cause, blame, history, past)
}

// evidence gives one finding of each kind before it gives a second of any, and says nothing twice.
func (w wording) evidence() []string {
	var firsts, others []event.Finding
	kinds, said := map[event.Kind]bool{}, map[string]bool{"": true}
	for _, f := range w.Findings {
		f.Summary = cmp.Or(f.Summary, w.headline(f))
		switch {
		case said[f.Summary]:
			continue
		case kinds[f.Kind]:
			others = append(others, f)
		default:
			firsts = append(firsts, f)
		}
		kinds[f.Kind], said[f.Summary] = true, true
	}
	var lines []string
	for _, f := range append(firsts, others...)[:min(len(firsts)+len(others), maxEvidence)] {
		lines = append(lines, sentence(w.label(f)+f.Summary))
	}
	if rest := len(w.Findings) + w.MoreFindings - len(lines); rest > 0 && len(lines) > 0 {
		lines = append(lines, "And "+words.Count(rest, "more finding")+".")
	}
	return lines
}

// label says what a finding is about, where the incident has others that it could be taken for.
func (w wording) label(f event.Finding) string {
	switch rival := func(g event.Finding) bool { return g.Job == "" && (g.Node != f.Node || g.Device != f.Device) }; {
	case f.Job != "" && len(w.Jobs) > 1:
		return "Job " + w.KnownAs(f.Job) + ": "
	case f.Job == "" && place(f, f.Node) != "" && slices.ContainsFunc(w.Findings, rival):
		return place(f, f.Node) + ": "
	}
	return ""
}

// place names a finding's device on some nodes.
func place(f event.Finding, nodes string) string {
	device := f.Device
	if device != "" && (f.Family == event.FamilyGPU || f.Job != "" && f.Family == "") {
		device = "GPU " + device
	}
	return strings.Join(distinct([]string{device, nodes}), " on ")
}

// quote gives the first finding's quote and the first stacks. The quote of a finding with frames is one of its stacks.
func (w wording) quote() string {
	var quote string
	var groups []string
	for _, f := range w.Findings {
		if !stacks.HasFrames(f.Stacks) {
			quote = cmp.Or(quote, excerpt(f.Quote))
		}
		if len(f.Stacks) > 0 && groups == nil {
			groups = quoteLines(words.If(len(w.Jobs) > 1, "Job %s:\n", w.KnownAs(f.Job)) + stacks.Text(stacks.Brief(f.Stacks)))
		}
	}
	return strings.Trim(quote+"\n"+strings.Join(groups, "\n"), "\n")
}

func (w wording) facts() []Fact {
	var facts []Fact
	add := func(label, value string) {
		if value != "" {
			facts = append(facts, Fact{label, line(value, maxFact)})
		}
	}
	if len(w.Jobs) == 1 {
		add("Job", describe(w.Jobs[0]))
	} else if len(w.Jobs) > 1 {
		add("Jobs", fmt.Sprint(len(w.Jobs)+w.MoreJobs))
	}
	add("Possibly hurt", w.possiblyHurt())
	add("Where", w.where())
	add("When", w.period())
	if len(w.Jobs) == 1 {
		job := w.Jobs[0]
		add("Nodes", strings.Join(job.Nodes, ", ")+words.If(job.NodeCount > len(job.Nodes), " and %d more", job.NodeCount-len(job.Nodes)))
		add("Last step"+words.If(w.delivery.Late() && w.resolved() && job.State == "", " then"), w.lastStep(job))
		add("Last checkpoint", job.Checkpoint)
	}
	if n := slices.IndexFunc(w.Jobs, func(j incident.Job) bool { return len(w.Jobs) == 1 || j.Job == w.cause.Job }); n >= 0 {
		for _, path := range w.Jobs[n].Logs {
			add("Log", path)
		}
	}
	if symptom := w.Symptom(); symptom != nil {
		add("In the code", symptom.Place)
	}
	add("GPU-hours lost", w.lost())
	for _, text := range w.marks(event.ActionAcknowledge) {
		add("Acknowledged", text)
	}
	for _, text := range w.marks(event.ActionFalseAlarm) {
		add("Marked a false alarm", text)
	}
	add("Cluster", cmp.Or(w.Cluster, w.delivery.Cluster))
	return facts
}

// possiblyHurt names the first few jobs that may have held the sick GPU.
func (w wording) possiblyHurt() string {
	var names []string
	for _, p := range w.PossiblyHurt[:min(len(w.PossiblyHurt), 4)] {
		names = append(names, "job "+describe(p.AsJob()))
	}
	more := len(w.PossiblyHurt) + w.MorePossiblyHurt - len(names)
	return strings.Join(names, ", ") + words.If(more > 0, " and %d more", more)
}

func describe(j incident.Job) string {
	text := line(j.KnownAs(), maxName)
	if j.Name != "" {
		text += " “" + line(j.Name, maxName) + "”"
	}
	details := distinct([]string{line(j.User, maxName), line(j.Account, maxName)})
	if j.Attempt > 0 {
		details = append(details, "after "+words.Count(j.Attempt, "restart"))
	}
	if len(details) > 0 {
		text += " (" + strings.Join(details, ", ") + ")"
	}
	return text
}

func (w wording) where() string {
	nodes := w.Nodes()
	where := place(w.cause, listedOf(nodes, len(nodes)+w.MoreNodes, 4))
	if w.cause.Rank != nil {
		where = strings.TrimSuffix(fmt.Sprintf("rank %d, %s", *w.cause.Rank, where), ", ")
	}
	return where
}

func (w wording) lastStep(job incident.Job) string {
	step := job.LastStep
	for _, f := range w.Findings {
		step = cmp.Or(step, f.DetectedStep)
	}
	if step == nil {
		return ""
	}
	return fmt.Sprint(*step)
}

func (w wording) lost() string {
	var lost string
	switch hours := w.GPUHoursLost; {
	case hours >= 10:
		lost = fmt.Sprintf("about %.0f", hours)
	case hours >= 0.01:
		lost = fmt.Sprintf("about %.2g", hours)
	default:
		return ""
	}
	if !w.resolved() {
		lost += " so far"
	}
	return lost
}

// jobList puts the jobs that lost most first.
func (w wording) jobList() []Item {
	if len(w.Jobs) < 2 {
		return nil
	}
	jobs := slices.Clone(w.Jobs)
	slices.SortStableFunc(jobs, func(a, b incident.Job) int { return cmp.Compare(b.GPUHoursLost, a.GPUHoursLost) })
	var items []Item
	for _, job := range jobs[:min(len(jobs), maxItems)] {
		text := "Job " + describe(job)
		if nodes := w.NodesOf(job); len(nodes) > 0 && w.Cause.Node == "" && w.cause.Job == "" {
			text += ", on " + line(listed(nodes, 2), maxTitle)
		}
		if job.LastStep != nil {
			text += fmt.Sprintf(", last step %d", *job.LastStep)
		}
		items = append(items, Item{Text: text})
	}
	if rest := len(jobs) + w.MoreJobs - len(items); rest > 0 {
		items = append(items, Item{Text: "And " + words.Count(rest, "more job") + "."})
	}
	return items
}

func (w wording) next(library *runbooks.Library) string {
	// An operator whose own job has a bug needs an owner's advice.
	viewer := w.delivery.Viewer
	operator := viewer.Operator && (w.Infrastructure || !slices.ContainsFunc(w.Jobs, func(j incident.Job) bool { return j.User != "" && j.User == viewer.User }))
	switch {
	case w.Outcome == incident.OutcomeRecovered && operator && w.Repeats > 0:
		return "Nothing is urgent, but this fault keeps coming back: have the device looked at."
	case w.Outcome == incident.OutcomeRecovered && operator && w.Repair().Evidence != "":
		return "If the node was drained for this, test it and return it to service."
	case w.Outcome == incident.OutcomeRecovered, w.Outcome == incident.OutcomeWithdrawn:
		return "There is nothing to do."
	case w.endedBy().Repeats() && (!operator || !w.Infrastructure):
		return "The job goes on by itself. If this happens again, read the runbook."
	case w.endedBy() != "" && !operator:
		return "Check the job's output, and read the runbook before you resubmit."
	case w.Outcome == incident.OutcomeJobEnded && !w.crashed() && !operator && len(w.Jobs) == 1 && w.Jobs[0].State == event.StateCompleted:
		return "The job completed. Check its output, and read the runbook before the next run."
	case w.Outcome == incident.OutcomeJobEnded && !w.crashed() && !operator:
		return "Check the job's output, and read the runbook before you resubmit."
	case w.Outcome == incident.OutcomeUnknown && w.OutOfService():
		return ""
	// Advice on a fault of the cluster is for its users, unless the fault is jobwatch's own, which has no node or job.
	case w.cause.Advice != "" && (!operator || !w.Infrastructure || w.cause.Node == "" && w.cause.Job == ""):
		lingers := w.crashed() && !w.resolved() && w.cause.Severity == event.Warning && len(w.Jobs) == 1 && w.Jobs[0].GPUs > 0
		return line(w.cause.Advice, incident.MaxSummaryBytes) + words.If(lingers, " The job still held its GPUs when this was sent: end it if it does not exit.")
	case library == nil:
		return ""
	}
	cause := w.cause
	cause.Needs = cmp.Or(w.Needs(), cause.Needs)
	return words.Sentences(w.namingNodes(sentence(library.Next(cause, operator))), w.standing())
}

func (w wording) why() string {
	for _, told := range w.Recipients {
		if told.Recipient == w.delivery.Recipient && len(told.Why) > 0 {
			return because(told.Why, w.delivery.Viewer, "")
		}
	}
	return because(nil, w.delivery.Viewer, "")
}

// because gives a recipient's roles, and then more. A delivery that an earlier release stored may have none, but has its viewer.
func because(roles []string, v incident.Viewer, more string) string {
	why := line(listed(roles, 3), maxSentence)
	switch {
	case why != "":
	case v.Operator:
		why = "you are an operator of the cluster"
	case v.User != "":
		why = "it concerns a job of yours"
	case len(v.Accounts) > 0:
		why = "you are a contact for " + listed(v.Accounts, 3)
	case len(v.Runs) > 0:
		why = "it concerns a job that you hear of"
	default:
		return ""
	}
	return sentence("Why you got this: " + why + more)
}
