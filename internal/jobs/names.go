package jobs

import (
	"cmp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// A scheduler may say n2.example.org where an agent or an exporter says n2, or the reverse. Every source keeps
// its own name, and the two meet here, unless the node has a twin: another known node with the same short name.

// namesakes are the known names that have one short name.
type namesakes struct {
	// full has a domain, and scheduled is the scheduler's. Either may be unknown.
	full, scheduled string
	twins           bool
}

// Name gives the scheduler's name for a node or, failing that, its full name. A name that fits no node, or several, stays as it is.
func (t *Timeline) Name(node string) string {
	short := hostlist.Short(node)
	if short == node && !t.domains {
		return node
	}
	known := t.names[short]
	if known.twins || node != short && node != cmp.Or(known.full, node) {
		return node
	}
	return cmp.Or(known.scheduled, known.full, node)
}

// Hear learns a name that a source other than the scheduler uses.
func (t *Timeline) Hear(node string) { t.learn(node, namesakes{}) }

// learn adds a node's name, and what else is known of it, to its namesakes.
func (t *Timeline) learn(node string, news namesakes) {
	short := hostlist.Short(node)
	if short == "" {
		return
	}
	if short != node {
		news.full, t.domains = node, true
	}
	was, known := t.names[short]
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	now := namesakes{
		cmp.Or(was.full, news.full), cmp.Or(was.scheduled, news.scheduled),
		was.twins || news.twins || differ(was.full, news.full) || differ(was.scheduled, news.scheduled),
	}
	if known && now == was {
		return
	}
	if t.names == nil {
		t.names = map[string]namesakes{}
	}
	t.names[short], t.renamed = now, t.renamed || now.full != ""
	for _, r := range t.byNode[short] {
		if t.markTwin(r, short) {
			t.marked = append(t.marked, r.Key)
		}
	}
}

// markTwin notes in a run that its node with a short name has a twin, and reports whether that is news.
func (t *Timeline) markTwin(r *Run, short string) bool {
	if !t.names[short].twins || slices.Contains(r.Twins, short) {
		return false
	}
	r.Twins = union(r.Twins, []string{short})
	return true
}

// Renamed reports whether Name may answer otherwise than at the last call, and the keys of the runs that changed with it.
func (t *Timeline) Renamed() (renamed bool, runs []string) {
	renamed, runs, t.renamed, t.marked = t.renamed, t.marked, false, nil
	return renamed, runs
}

// NodeFor gives the run's own name for a node, or "" if the run was not given that node.
func (r *Run) NodeFor(node string) (own string) {
	if _, listed := r.Nodes[node]; listed {
		return node
	}
	if slices.Contains(r.Twins, hostlist.Short(node)) {
		return ""
	}
	for name := range r.Nodes {
		if hostlist.Alike(name, node) {
			if own != "" {
				return ""
			}
			own = name
		}
	}
	return own
}

// runsOn yields the runs that have had a node, each with its own name for it.
func (t *Timeline) runsOn(node string) func(yield func(*Run, string) bool) {
	return func(yield func(*Run, string) bool) {
		name, short := t.Name(node), hostlist.Short(node)
		for _, r := range t.byNode[short] {
			own := name
			if t.domains {
				own = r.NodeFor(name)
			}
			if own != "" && !yield(r, own) {
				return
			}
		}
	}
}

// History is what the scheduler has said of a node.
func (t *Timeline) History(node string) NodeHistory { return t.Nodes[t.Name(node)] }

// GPUsOf gives a node's GPUs by index, under whichever of its names they were first seen.
func (t *Timeline) GPUsOf(node string) map[string]GPU {
	if table := t.GPUs[node]; table != nil || !t.domains {
		return table
	}
	short := hostlist.Short(node)
	for _, name := range [...]string{short, t.names[short].full} {
		if table := t.GPUs[name]; table != nil && t.Name(name) == t.Name(node) {
			return table
		}
	}
	return nil
}

// takeNames gives the scheduler's names to the nodes that a run's hooks reported before it.
func (r *Run) takeNames(scheduled map[string][]string) {
	listed := Run{Twins: r.Twins}
	listed.Nodes = scheduled
	rename := func(old map[string][]string) (renamed map[string][]string) {
		for node, gpus := range old {
			renamed = with(renamed, cmp.Or(listed.NodeFor(node), node), gpus)
		}
		return renamed
	}
	r.Nodes, r.Held = rename(r.Nodes), rename(r.Held)
}
