package message

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

var outcomeWords = map[account.Outcome]string{
	account.Crashed: "crashed", account.Hung: "hung", account.TimeLimit: "ran out of time",
	account.Cancelled: "cancelled", account.Completed: "completed",
}

// finished gives the account of one job, or lists several with the worst first.
func (c Composer) finished(d notify.Delivery) Message {
	const turnedOn = ", with notices of finished jobs turned on"
	f, worst := d.Finished, d.Finished.Jobs[0]
	m := Message{Status: "Finished", Tone: ToneWarning, Why: because(f.Why, d.Viewer, turnedOn)}
	switch worst.Outcome {
	case account.Completed:
		m.Tone = ToneGood
	case account.Cancelled:
		m.Tone = ToneNeutral
	}
	if len(f.Jobs) == 1 {
		m.Title, m.Quote, m.Facts = finishedTitle(worst), excerpt(worst.Quote), c.finishedFacts(worst, d)
		m.Next = line(worst.Advice, 3*maxSentence)
	} else {
		m.Title, m.Items = finishedList(f)
		m.Why = because(f.Why, d.Viewer, among(f.Why)+turnedOn) + " Those of an array, or of a rush of jobs, are gathered."
		m.Next = "For the whole account of one, run: jobwatch explain " + line(worst.Job, maxName)
	}
	m.Subject = "[Finished] " + m.Title
	return m
}

func finishedTitle(j notify.FinishedJob) string {
	return line("Job "+line(j.Job, maxName)+words.If(j.Name != "", " (%s)", line(j.Name, maxName))+" "+j.Summary, maxTitle)
}

func (c Composer) finishedFacts(j notify.FinishedJob, d notify.Delivery) (facts []Fact) {
	add := func(label, value string) {
		if value != "" {
			facts = append(facts, Fact{label, line(value, maxSentence)})
		}
	}
	if !j.Started.IsZero() && !j.Ended.Before(j.Started) {
		add("Ran for", words.Duration(j.Ended.Sub(j.Started)))
	}
	if !j.Ended.IsZero() {
		add("Ended", newClock(c.Zone, d.Created).at(j.Ended))
	}
	add("Nodes", listed(j.Nodes, maxItems))
	if j.Rank != nil {
		add("Where", words.Rank(*j.Rank, j.Node))
	} else if len(j.Nodes) > 1 {
		add("Where", j.Node)
	}
	add("Fault", map[event.Blame]string{event.BlameJob: "the job's", event.BlameCluster: "the cluster's"}[j.Blame])
	add("Exit code", words.If(j.ExitCode != 0, "%d", j.ExitCode))
	if j.LastStep != nil {
		add("Last step", fmt.Sprint(*j.LastStep)+words.If(j.PlannedSteps > 0, " of %d", j.PlannedSteps))
	}
	add("Last checkpoint", j.LastCheckpoint)
	add("Log", j.Log)
	add("Cluster", d.Cluster)
	return facts
}

func finishedList(f *notify.Finished) (title string, items []Item) {
	total, counts := 0, []string{}
	for _, outcome := range account.Outcomes() {
		if n := f.Outcomes[outcome]; n > 0 {
			total, counts = total+n, append(counts, fmt.Sprint(n, " ", cmp.Or(outcomeWords[outcome], "unknown")))
		}
	}
	title = words.Count(total, "job")
	if f.Array != "" {
		title = words.Count(total, "task") + " of array " + line(f.Array, maxName)
	}
	for _, j := range f.Jobs[:min(len(f.Jobs), maxItems)] {
		items = append(items, Item{Text: line(finishedTitle(j)+words.If(j.Log != "", ". Log: %s", j.Log), maxSentence)})
	}
	if rest := total - len(items); rest > 0 {
		items = append(items, Item{Text: fmt.Sprintf("And %d more.", rest)})
	}
	return title + ": " + strings.Join(counts, ", "), items
}
