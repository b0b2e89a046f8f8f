// Package jobs is the ownership timeline: which run held which node and GPU, and when.
package jobs

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Run is one attempt of one job. It holds its nodes and GPUs from Started until, and not including, Ended.
// Its maps and slices are replaced, never changed, so a copy of a Run stays as it was.
type Run struct {
	// Key is unique in a timeline, even when ids are reused. Hours after the run's end it is forgotten, and free for another.
	Key     string `json:"key"`
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	// JobSpec is all that the scheduler has said. Its State is empty until it has said anything.
	event.JobSpec
	// Held maps nodes to the GPUs that the job was seen to use, which overrule Nodes.
	Held map[string][]string `json:"held,omitempty"`
	// Twins are the short names that its nodes share with others, as n1.east does with n1.west. Those go only by their exact names.
	Twins []string `json:"twins,omitempty"`
	// Released says when a job that shrank gave up a node.
	Released map[string]time.Time `json:"released,omitempty"`
	// Updated is the time of the newest job event.
	Updated time.Time `json:"updated,omitzero"`
	// StartStated is set when the scheduler reported Started. Otherwise Started is when the run was first seen.
	StartStated bool `json:"start_stated,omitempty"`
	// Checkpoint is the last that the job was seen to save or to resume from.
	Checkpoint string `json:"last_checkpoint,omitempty"`
	// People are what has been looked up about its owner and its account.
	People event.Answers `json:"people,omitempty"`
	// Chosen are the options that came with the run, other than in its comment.
	Chosen []event.Option `json:"chosen,omitempty"`
	// Guest is set once a member of its account other than its owner has reported for it or set its limits.
	Guest bool `json:"guest,omitempty"`
	// Policy is what those, the comment, the owner's preferences and the site's policies come to. The engine sets it.
	Policy *event.Policy `json:"policy,omitzero"`
}

// Over reports whether the run has ended.
func (r *Run) Over() bool { return r.State.Ended() || !r.Ended.IsZero() }

// Overlaps reports whether the run was in the queue or running near a span of time, of which a zero end is open.
// That tells it from another run that had its key.
func (r *Run) Overlaps(from, to time.Time) bool {
	const near = time.Hour
	began := cmp.Or(r.Submitted, r.Started, r.Updated)
	return (to.IsZero() || began.Sub(to) < near) && (r.Ended.IsZero() || from.Sub(r.Ended) < near)
}

// Displaces reports whether the run is another job's than an earlier one with the same key.
func (r *Run) Displaces(old *Run) bool {
	return old.State.Ended() && (r.State == "" || !r.Overlaps(time.Time{}, old.Ended) || r.User != "" && old.User != "" && r.User != old.User)
}

// Named reports whether id is the run's job id or one of its aliases.
func (r *Run) Named(id string) bool { return id == r.Job || slices.Contains(r.Aliases, id) }

// OwnedBy reports whether processes may be the run's, given whose a node says they are. What is not known does not differ.
func (r *Run) OwnedBy(owner *event.JobSpec) bool {
	switch {
	case owner == nil:
		return true
	case owner.UID != nil && r.UID != nil:
		return *owner.UID == *r.UID
	}
	return owner.User == "" || r.User == "" || owner.User == r.User
}

// KnownAs is the id that the job's owner knows: for an array's task 25_1, and not the scheduler's own 26.
func (r *Run) KnownAs() string {
	if i := slices.IndexFunc(r.Aliases, func(id string) bool { return strings.ContainsAny(id, "_+[") }); i >= 0 {
		return r.Aliases[i]
	}
	return r.Job
}

// TasksOf is the id under which the latest tasks of an array are looked up.
func TasksOf(array string) string { return ArrayName(array) + "_*" }

// ArrayName is the number of an array, from any way of writing all its tasks: Slurm's 25 or 25_[2-9], or PBS's 88[].server.
func ArrayName(id string) string {
	for _, tasks := range []string{"[]", "_[", "_*"} {
		id, _, _ = strings.Cut(id, tasks)
	}
	return id
}

// NodeNames lists the run's nodes in order.
func (r *Run) NodeNames() []string {
	var names []string
	for _, nodes := range [...]map[string][]string{r.Nodes, r.Held} {
		names = slices.Grow(names, len(nodes))
		for name := range nodes {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// union returns a new, sorted list of the names that are in either.
func union(a, b []string) []string {
	names := slices.Concat(a, b)
	slices.Sort(names)
	return slices.Compact(names)
}

// GPUsOn lists the GPUs that the run is known to hold on a node.
func (r *Run) GPUsOn(node string) []string {
	if held := r.Held[node]; len(held) > 0 {
		return held
	}
	return r.Nodes[node]
}

// TotalGPUs counts the run's GPUs on all nodes.
func (r *Run) TotalGPUs() int {
	known := 0
	for _, held := range r.Held {
		known += len(held)
	}
	for node, listed := range r.Nodes {
		if len(r.Held[node]) == 0 {
			known += len(listed)
		}
	}
	return max(known, r.GPUCount)
}

// heldDuring reports whether the run held the node at any moment from from to to, both included.
func (r *Run) heldDuring(node string, from, to time.Time) bool {
	if r.Released == nil && !r.Ended.IsZero() && !r.Ended.After(from) {
		return false // Most of a node's runs are long over.
	}
	if r.State == event.StatePending || r.Started.IsZero() && r.State.Ended() || r.Started.After(to) {
		return false
	}
	end, released := r.Released[node]
	if !released {
		end = r.Ended
	}
	return end.IsZero() || end.After(from)
}

// update merges a job event. A late one fills in and corrects fields, but never reopens a run that has ended.
func (r *Run) update(at time.Time, s *event.JobSpec) {
	newest := !at.Before(r.Updated)
	if newest && r.State == event.StateSuspended && !r.Deadline.IsZero() {
		// Time spent suspended does not count against the limit.
		r.Deadline = r.Deadline.Add(at.Sub(r.Updated))
	}
	if newest && (!r.State.Ended() || s.State.Ended()) || s.State.Ended() && !r.State.Ended() {
		r.State, r.Reason, r.ExitCode = s.State, s.Reason, s.ExitCode
	}
	switch holding := s.State == event.StateRunning || s.State == event.StateSuspended; {
	case !s.Started.IsZero() && s.State != event.StatePending:
		r.Started, r.StartStated = s.Started, true
	case holding && !r.StartStated && (r.Started.IsZero() || at.Before(r.Started)):
		r.Started = at
	}
	switch {
	case !s.State.Ended():
	case !s.Ended.IsZero():
		r.Ended = s.Ended
	case r.Ended.IsZero() || at.Before(r.Ended):
		r.Ended = at
	}
	if s.State != event.StatePending {
		r.mergeNodes(at, s, newest)
	}
	if newest {
		r.Updated = at
		r.mergeDetails(s, &r.JobSpec)
	} else {
		r.mergeDetails(&r.JobSpec, s)
	}
	if r.Array == "" {
		r.Array = arrayOf(r.Job)
	}
}

var taskID = regexp.MustCompile(`^(\d+)(?:_\d+|(\[)\d+(\].*))$`)

// arrayOf names the array of a task whose id shows it, as Slurm's 88_3 and PBS's 88[3].server do.
func arrayOf(id string) string {
	if parts := taskID.FindStringSubmatch(id); parts != nil {
		return strings.Join(parts[1:], "")
	}
	return ""
}

// mergeDetails takes each field from first, or from second where first does not have it.
func (r *Run) mergeDetails(first, second *event.JobSpec) {
	r.Name, r.Partition = cmp.Or(first.Name, second.Name), cmp.Or(first.Partition, second.Partition)
	r.User, r.UID = cmp.Or(first.User, second.User), cmp.Or(first.UID, second.UID)
	r.Account, r.Array = cmp.Or(first.Account, second.Account), cmp.Or(first.Array, second.Array)
	r.Comment, r.MailUser = cmp.Or(first.Comment, second.Comment), cmp.Or(first.MailUser, second.MailUser)
	r.Stdout, r.Stderr = cmp.Or(first.Stdout, second.Stdout), cmp.Or(first.Stderr, second.Stderr)
	r.GPUCount, r.Submitted = cmp.Or(first.GPUCount, second.GPUCount), cmp.Or(first.Submitted, second.Submitted)
	r.QOS, r.Deadline = cmp.Or(first.QOS, second.QOS), cmp.Or(first.Deadline, second.Deadline)
	r.Interactive, r.Chained = first.Interactive || second.Interactive, first.Chained || second.Chained
	r.Aliases = union(first.Aliases, second.Aliases)
}

// mergeNodes keeps the GPU lists that a scheduler empties when a job ends.
func (r *Run) mergeNodes(at time.Time, s *event.JobSpec, newest bool) {
	if len(s.Nodes) == 0 {
		return
	}
	merged := make(map[string][]string, len(s.Nodes))
	for node, gpus := range r.Nodes {
		merged[node] = gpus
		_, kept := s.Nodes[node]
		if _, released := r.Released[node]; !kept && !released && newest && s.State == event.StateRunning {
			r.Released = with(r.Released, node, at)
		}
	}
	for node, gpus := range s.Nodes {
		if len(merged[node]) == 0 || newest && len(gpus) > 0 {
			merged[node] = append([]string{}, gpus...)
		}
	}
	r.Nodes = merged
}

func with[V any](m map[string]V, key string, value V) map[string]V {
	changed := make(map[string]V, len(m)+1)
	maps.Copy(changed, m)
	changed[key] = value
	return changed
}

// Opening returns the events that tell another timeline how the run began and what it holds.
// They say nothing of how it ended.
func (r *Run) Opening() []event.Event {
	spec, at := r.JobSpec, r.Started
	spec.State, spec.Ended, spec.ExitCode = event.StateRunning, time.Time{}, 0
	switch {
	case r.State == "" && r.Started.IsZero():
		return nil
	case r.Started.IsZero():
		spec.State, at = event.StatePending, cmp.Or(r.Submitted, r.Updated)
	case r.State != event.StateRunning:
		spec.Reason = ""
	}
	if !r.StartStated {
		spec.Started = time.Time{}
	}
	events := []event.Event{{Type: event.TypeJob, Time: at, Source: event.SourceScheduler, Job: r.Job, Attempt: r.Attempt, Spec: &spec}}
	for _, node := range slices.Sorted(maps.Keys(r.Held)) {
		events = append(events, event.Event{Type: event.TypeHolding, Time: at, Job: r.Job, Attempt: r.Attempt, Node: node, GPUs: r.Held[node]})
	}
	if len(r.Chosen) > 0 {
		events = append(events, r.Choosing(r.Chosen))
	}
	return events
}

// Choosing returns the event in which the run's owner gives it some options.
func (r *Run) Choosing(options []event.Option) event.Event {
	return event.Event{Type: event.TypeCommand, Job: r.Job, Attempt: r.Attempt, Command: &event.Command{Action: event.ActionChoose, By: r.User, Options: options}}
}
