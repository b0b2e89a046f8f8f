package incident

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// title says what happened to which job, and then why.
func (i *Incident) title() string {
	cause, symptom := &i.Findings[0], i.Symptom()
	if cause.Job == "" {
		switch {
		case slices.ContainsFunc(i.Jobs, i.apart):
			return i.titleApart()
		case len(i.Jobs) == 0:
			return words.Capital(i.causeClause())
		case len(i.Jobs) == 1 && symptom != nil:
			return fmt.Sprintf("Job %s %s: %s", i.KnownAs(symptom.Job), symptom.Headline, i.causeMidSentence())
		case len(i.Jobs) == 1 && i.NodeDied() && i.Jobs[0].State == event.StateRequeued:
			return i.jobList() + " was requeued: " + i.causeMidSentence()
		}
		return i.jobList() + ": " + i.causeMidSentence()
	}
	title := fmt.Sprintf("Job %s %s", i.KnownAs(cause.Job), cause.Headline)
	switch others := len(i.Jobs) + i.MoreJobs - 1; {
	case others > 0 && i.JobLostNode() && i.sharedNode() != "":
		return i.jobList() + " lost the node " + i.sharedNode()
	case others > 0 && i.Jobs[0].Array != "" && i.Jobs[0].Array == i.Jobs[len(i.Jobs)-1].Array:
		return fmt.Sprintf("%s, like %s of array %s", title, words.Count(others, "more task"), i.Jobs[0].Array)
	case others > 0:
		return fmt.Sprintf("%s, like %s", title, words.Count(others, "more job"))
	case symptom == nil || symptom.Kind == cause.Kind || cause.Effect == event.Crashed:
		return title
	case symptom.Effect == event.Crashed:
		return title + ", then " + symptom.Headline
	case strings.Contains(symptom.Headline, ": "):
		return title + ", and " + symptom.Headline // Nothing can follow the clause after its colon.
	}
	return fmt.Sprintf("Job %s %s and %s", i.KnownAs(cause.Job), symptom.Headline, cause.Headline)
}

// apart reports whether a job's trouble only came at the same time as a node's fault, on other nodes.
func (i *Incident) apart(job Job) bool {
	node := i.Findings[0].Node
	return node != "" && len(job.Findings) > 0 && !slices.Contains(job.Nodes, node) && !slices.ContainsFunc(job.Findings, func(place int) bool {
		f := &i.Findings[place]
		return f.Job == "" || f.Node == node || slices.Contains(f.Nodes, node)
	})
}

// titleApart tells of the cause and its own jobs, and then of those that are apart from it.
func (i *Incident) titleApart() string {
	near, apart := *i, map[string]bool{}
	near.Jobs = nil
	for _, job := range i.Jobs {
		if i.apart(job) {
			apart[job.Job] = true
		} else {
			near.Jobs = append(near.Jobs, job)
		}
	}
	// The findings keep their places, which the jobs refer to.
	near.Findings = slices.Clone(i.Findings)
	var told string
	for n := range near.Findings {
		if f := &near.Findings[n]; apart[f.Job] {
			told = cmp.Or(told, fmt.Sprintf("job %s %s", i.KnownAs(f.Job), f.Headline))
			*f = event.Finding{}
		}
	}
	return near.title() + "; elsewhere, " + told + words.If(len(apart) > 1, ", like %s", words.Count(len(apart)-1, "more job"))
}

// Symptom is the finding of a job's own that matters most, or nil.
func (i *Incident) Symptom() *event.Finding {
	var worst *event.Finding
	for n := range i.Findings {
		f := &i.Findings[n]
		if f.Job != "" && (worst == nil || cmp.Or(
			cmp.Compare(worst.Severity.Level(), f.Severity.Level()),
			cmp.Compare(worst.Effect.Harm(), f.Effect.Harm())) < 0) {
			worst = f
		}
	}
	return worst
}

// AcrossNodes reports whether the title sums up a device's fault on several nodes, in place of the cause's own headline.
func (i *Incident) AcrossNodes() bool { return i.causeNodes() > 1 && i.Findings[0].Subject != "" }

func (i *Incident) causeClause() string {
	cause := &i.Findings[0]
	clause := cause.Headline
	nodes := i.causeNodes()
	if i.AcrossNodes() {
		clause = fmt.Sprintf("%s %s across %d nodes", cause.Subject, cause.Predicate, nodes)
	} else if nodes > 1 {
		// A node that has only fallen silent is not "like" one that is down.
		alike := len(i.Nodes())
		clause += words.If(alike > 1, ", like %s", words.Count(alike-1, "more node")) +
			words.If(nodes > alike, ", with trouble on %s", words.Count(nodes-alike, "other node"))
	} else if i.Hint != "" {
		clause += ", as on other nodes"
	} else if more := i.causeDevices() - 1; more > 0 && cause.Family == event.FamilyGPU {
		clause += ", like " + words.Count(more, "more GPU") + " there"
	}
	if i.Hint != "" {
		clause += ", " + i.Hint
	}
	return clause
}

// causeDevices counts the devices of which the cause's own words are true.
func (i *Incident) causeDevices() int {
	devices := map[string]bool{}
	for _, f := range i.Findings {
		if cause := &i.Findings[0]; f.Kind == cause.Kind && f.Variant == cause.Variant && f.Needs == cause.Needs {
			devices[f.Device] = true
		}
	}
	return len(devices)
}

func (i *Incident) jobList() string {
	switch total := len(i.Jobs) + i.MoreJobs; total {
	case 1:
		return "Job " + i.Jobs[0].KnownAs()
	case 2:
		return fmt.Sprintf("Jobs %s and %s", i.Jobs[0].KnownAs(), i.Jobs[1].KnownAs())
	case 3:
		return fmt.Sprintf("Jobs %s, %s and %s", i.Jobs[0].KnownAs(), i.Jobs[1].KnownAs(), i.Jobs[2].KnownAs())
	default:
		return fmt.Sprintf("Jobs %s, %s and %d more", i.Jobs[0].KnownAs(), i.Jobs[1].KnownAs(), total-2)
	}
}

// causeMidSentence lowers the first word of the cause's clause, unless it is a node's name or an abbreviation.
func (i *Incident) causeMidSentence() string {
	clause := i.causeClause()
	if word, _, _ := strings.Cut(clause, " "); word != i.Findings[0].Node && capitalised.MatchString(word) {
		return strings.ToLower(word) + clause[len(word):]
	}
	return clause
}

var capitalised = regexp.MustCompile(`^[A-Z][a-z]+$`)
