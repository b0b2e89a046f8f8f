package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// Overview describes the nodes, sources and queues.
func (e *Engine) Overview() Overview {
	nodes, aliases, listener := map[string]*Node{}, map[string][]string{}, e.listener()
	for _, w := range e.Nodes {
		name := e.Timeline.Name(w.Name)
		node := cmp.Or(nodes[name], &Node{Name: name, Heard: map[event.Family]time.Time{}})
		if others := e.otherNames(name); others != nil {
			aliases[name] = others
		}
		// A node's source reports only changes in its health, so a good report holds for as long as the node is heard from.
		for _, source := range w.Sources {
			if source.Status == event.StatusOK {
				source.At = event.Later(source.At, w.Arrived)
			}
			node.Sources = append(node.Sources, source)
		}
		for _, h := range w.Heard {
			if !h.At.After(node.Heard[h.Family]) {
				continue // It is heard under another of its names.
			}
			node.Heard[h.Family] = h.At
			node.Missed = slices.DeleteFunc(node.Missed, func(f event.Family) bool { return f == h.Family })
			if h.Family != event.FamilyStorage && listener.missed(&h) {
				node.Missed = append(node.Missed, h.Family)
			}
		}
		node.GPUs = slices.SortedFunc(maps.Keys(e.Timeline.GPUsOf(name)), byNumber)
		node.addDevices(&w.Detectors)
		nodes[name] = node
	}
	for _, run := range e.Timeline.Runs {
		for name := range run.Nodes {
			if !run.Over() {
				nodes[name] = cmp.Or(nodes[name], &Node{Name: name})
				nodes[name].addIndices(run.GPUsOn(name), e.Timeline.Indices(run, name))
			}
		}
	}
	delete(nodes, "")
	overview := Overview{Now: e.Clock.Now, Aliases: aliases, Histories: maps.Clone(e.Timeline.Nodes), Sources: slices.Clone(e.Sources), Queues: slices.Clone(e.Queues)}
	overview.Hearing = e.hearing()
	for _, name := range slices.SortedFunc(maps.Keys(nodes), byNumber) {
		overview.Nodes = append(overview.Nodes, *nodes[name])
	}
	return overview
}

// Knows reports whether a node has reported, holds a job, or is in the scheduler's list.
func (o *Overview) Knows(node string) bool {
	return o.Histories[node] != nil || slices.ContainsFunc(o.Nodes, func(n Node) bool { return n.Name == node })
}

// Name gives the name that a node has here, for one that a person has typed. One that fits no node, or several, stays as it is.
func (o *Overview) Name(typed string) string {
	names := slices.Collect(maps.Keys(o.Histories))
	for _, node := range o.Nodes {
		names = append(names, node.Name)
	}
	names = slices.Compact(slices.DeleteFunc(names, func(name string) bool { return !hostlist.Alike(name, typed) }))
	if len(names) != 1 {
		return typed
	}
	return names[0]
}

// byNumber puts n9 before n10.
func byNumber(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// maxNamed bounds the sources and queues, whose names come from outside.
const maxNamed = 1024

func noteSource(sources []Source, ev *event.Event) []Source {
	source := Source{Name: ev.Source, Status: ev.Status, Reason: ev.Text[:min(len(ev.Text), 300)], At: ev.Arrived}
	return upsert(sources, source, func(s Source) bool { return s.Name == source.Name })
}

func (e *Engine) noteQueue(ev *event.Event) {
	queue := Queue{Name: ev.Device, At: ev.Arrived, Values: map[string]float64{}}
	for _, v := range ev.Values {
		queue.Values[v.Signal.String()] = v.Number
	}
	e.Queues = upsert(e.Queues, queue, func(q Queue) bool { return q.Name == queue.Name })
}

func upsert[T any](list []T, item T, same func(T) bool) []T {
	if i := slices.IndexFunc(list, same); i >= 0 {
		list[i] = item
	} else if len(list) < maxNamed {
		list = append(list, item)
	}
	return list
}
