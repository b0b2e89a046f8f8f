package stacks

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Report is where a running job's ranks are, for somebody who has asked.
type Report struct {
	// Job is the id that its owner knows.
	Job string `json:"job"`
	// Summary says in a clause what the groups show, if they show anything. The job need not have hung.
	Summary string            `json:"summary,omitempty"`
	Stacks  []event.RankGroup `json:"stacks"`
	// Size is how many ranks its launcher says that it has, if it says.
	Size int `json:"size,omitempty"`
	// Unanswered are the nodes whose ranks are missing.
	Unanswered []string  `json:"unanswered,omitempty"`
	Problems   []Problem `json:"problems,omitempty"`
}

// Problem says why some nodes gave no frames.
type Problem struct {
	Reason string   `json:"reason"`
	Nodes  []string `json:"nodes"`
}

// maxProblems bounds the reasons in a report, since each may name a process.
const maxProblems = 8

// NewReport merges the answers of a job's nodes.
func NewReport(job string, nodes []string, answers map[string]*event.Processes) Report {
	r := Report{Job: job, Stacks: []event.RankGroup{}}
	for _, node := range nodes {
		answer := answers[node]
		if answer == nil {
			r.Unanswered = append(r.Unanswered, node)
			continue
		}
		r.Size = max(r.Size, answer.Size)
		if answer.Problem != "" {
			r.addProblem(answer.Problem, node)
		}
	}
	if len(r.Unanswered) > 0 {
		// A rank that nobody has seen may be on a node that has not answered.
		answers = maps.Clone(answers)
		for node, answer := range answers {
			answers[node] = &event.Processes{Groups: answer.Groups}
		}
	}
	r.Stacks = append(r.Stacks, Merge(answers)...)
	r.Summary = Judge(r.Stacks).Clause
	return r
}

// Seen counts the ranks in the report.
func (r *Report) Seen() int { return count(r.Stacks) }

// Notes say what the report lacks, and why.
func (r *Report) Notes() (notes []string) {
	if r.Seen() < r.Size {
		notes = append(notes, fmt.Sprintf("This shows %d of its %d ranks.", r.Seen(), r.Size))
	}
	if len(r.Unanswered) > 0 {
		notes = append(notes, "No answer from "+words.Few(r.Unanswered)+": each node needs a running agent of this release.")
	}
	for _, p := range r.Problems {
		notes = append(notes, "On "+words.Few(p.Nodes)+": "+p.Reason)
	}
	return notes
}

func (r *Report) addProblem(reason, node string) {
	at := slices.IndexFunc(r.Problems, func(p Problem) bool { return p.Reason == reason })
	if at < 0 && len(r.Problems) < maxProblems {
		at, r.Problems = len(r.Problems), append(r.Problems, Problem{Reason: reason})
	}
	if at < 0 {
		at = maxProblems - 1
		r.Problems[at].Reason = "various other reasons"
	}
	r.Problems[at].Nodes = append(r.Problems[at].Nodes, node)
}
