package jobs

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Unplaced reports whether a GPU is known only by its PCI address, by which no scheduler names it.
func Unplaced(gpu string) bool { return strings.Contains(gpu, ":") }

// Alone reports whether a run was the only one with GPUs on a node at a time.
func (t *Timeline) Alone(r *Run, node string, at time.Time) bool {
	others := func(other *Run) bool { return other != r && other.TotalGPUs() > 0 }
	return r.TotalGPUs() > 0 && !slices.ContainsFunc(t.Holders(nil, node, "", at, at), others)
}

// holdersOfAll appends the runs that held every GPU that the node is known to have, from its samples and from all its runs.
func (t *Timeline) holdersOfAll(found []*Run, node string, from, to time.Time) []*Run {
	indexed, unplaced := 0, 0
	for name := range t.GPUsOf(node) {
		if Unplaced(name) {
			unplaced++
		} else if !strings.Contains(name, ".") {
			indexed++
		}
	}
	// With no samples, a run on one GPU is no sign that the node has only one.
	cards := max(cmp.Or(indexed, 2), unplaced)
	for _, r := range t.Holders(nil, node, "", time.Time{}, to) {
		own := r.NodeFor(node)
		cards = max(cards, r.countOn(own))
		for _, name := range r.Nodes[own] {
			if index, err := strconv.Atoi(strings.TrimPrefix(name, event.MinorPrefix)); err == nil {
				cards = max(cards, index+1)
			}
		}
	}
	for _, r := range t.Holders(nil, node, "", from, to) {
		if r.countOn(r.NodeFor(node)) >= cards && t.Alone(r, node, event.Later(from, r.Started)) {
			found = append(found, r)
		}
	}
	return found
}

// countOn is how many GPUs the run has on a node.
func (r *Run) countOn(node string) int {
	return max(len(r.Held[node]), cmp.Or(len(r.Nodes[node]), r.GPUCount/max(len(r.Nodes), 1)))
}
