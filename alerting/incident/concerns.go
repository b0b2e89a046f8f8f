package incident

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// maxListedNodes bounds a job's NodeList. The end of a larger job says next to nothing of any one node.
const maxListedNodes = 4096

// Concerned yields the nodes in whose history the incident belongs, some of them more than once: those that
// a finding names, and all of a job's where its trouble could be on any.
func (i *Incident) Concerned(yield func(node string) bool) {
	all := func(nodes ...string) bool {
		return !slices.ContainsFunc(nodes, func(node string) bool { return node != "" && !yield(node) })
	}
	for n := range i.Findings {
		if f := &i.Findings[n]; !all(f.Node) || f.Node == "" && !all(f.Nodes...) {
			return
		}
	}
	for n := range i.Jobs {
		if job := &i.Jobs[n]; i.onAnyNode(job) {
			listed, _ := hostlist.Expand(job.NodeList) // Without a list, the first few nodes stand for all.
			if !all(job.Nodes...) || !all(listed...) {
				return
			}
		}
	}
}

// Concerns reports whether Concerned yields a node, with or without its domain.
func (i *Incident) Concerns(node string) bool {
	for name := range i.Concerned {
		if hostlist.Alike(name, node) {
			return true
		}
	}
	return false
}

// onAnyNode reports whether a job lost a node, or crashed or stalled with nothing to say where.
func (i *Incident) onAnyNode(job *Job) bool {
	var stalled, placed bool
	for _, place := range job.Findings {
		f := &i.Findings[place]
		if f.Job != "" && f.Effect == event.Crashed && (f.Node == "" || event.ErrorClass(f.Variant) == event.ClassNodeFailure) {
			return true
		}
		stalled, placed = stalled || f.Effect == event.Stalled, placed || f.Node != ""
	}
	return job.State == event.StateNodeFail || stalled && !placed
}

// giveNodes tells one of the incident's jobs where it ran.
func (i *Incident) giveNodes(job *Job, nodes []string) {
	if len(nodes) > 0 {
		job.Nodes, job.NodeCount = nodes[:min(len(nodes), maxNodes)], len(nodes)
	}
	if len(nodes) > maxNodes && len(nodes) <= maxListedNodes && i.onAnyNode(job) {
		job.NodeList = hostlist.Join(nodes)
	}
}

// RecallNodes fills in the nodes that Concerned needs, and that format 1 did not store. nodesOf takes a run's key.
func (i *Incident) RecallNodes(nodesOf func(run string) []string) {
	for n := range i.Jobs {
		if job := &i.Jobs[n]; job.NodeCount == 0 && job.Run != "" && i.onAnyNode(job) {
			i.giveNodes(job, nodesOf(job.Run))
		}
	}
}

// withoutNodeLists returns the jobs less their NodeList, which no message uses. It copies them only to change one.
func withoutNodeLists(jobs []Job) []Job {
	if slices.ContainsFunc(jobs, func(job Job) bool { return job.NodeList != "" }) {
		jobs = slices.Clone(jobs)
		for n := range jobs {
			jobs[n].NodeList = ""
		}
	}
	return jobs
}
