package bus

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Query picks events by when they were stored, which for a backlog is later than their own time.
type Query struct {
	// From and To bound the time stored. Zero leaves that end open.
	From, To time.Time
	// Nodes picks those nodes' device events and events without a job. Jobs picks all events of those jobs. With neither, all is picked.
	// An agent's messages are stored under its node, so a job's steps are found only if its nodes are listed too.
	Nodes, Jobs []string
	// Ticks adds the ticks to a query for nodes or jobs.
	Ticks bool
	// Aliases maps other names of the Nodes to theirs. Events stored under those are picked too, and renamed.
	Aliases map[string]string
}

// Beyond this many partitions of one stream, reading all of it is cheaper than picking.
const maxFilters = 4

// Range hands over, in the order stored, what the buffer still holds of a query. It ends at the first
// error of each. The slice is reused between calls.
func (c *Cluster) Range(ctx context.Context, q Query, each func([]event.Event) error) error {
	cursors, picks := c.cursorsFor(q), q.picker()
	var batch Batch
	for {
		next, err := earliest(ctx, cursors)
		if err != nil || next == nil || !q.To.IsZero() && next.buffer[0].Stored.After(q.To) {
			return err
		}
		batch.Events, batch.Senders = batch.Events[:0], batch.Senders[:0]
		_ = batch.add(c.name, next.pop()) // The engine's reader names and counts what is left out.
		for i := 0; i < len(batch.Events) && len(q.Aliases) > 0; i++ {
			e := &batch.Events[i]
			e.Node = cmp.Or(q.Aliases[e.Node], e.Node)
		}
		if events := slices.DeleteFunc(batch.Events, func(e event.Event) bool { return !picks(&e) }); len(events) > 0 {
			if err := each(events); err != nil {
				return err
			}
		}
	}
}

func (q Query) picker() func(*event.Event) bool {
	nodes, jobs := set(q.Nodes), set(q.Jobs)
	return func(e *event.Event) bool {
		return len(nodes)+len(jobs) == 0 || jobs[e.Job] || nodes[e.Node] && (e.Job == "" || e.Type == event.TypeDevice) ||
			q.Ticks && e.Type == event.TypeTick
	}
}

func set(names []string) map[string]bool {
	members := make(map[string]bool, len(names))
	for _, name := range names {
		members[name] = true
	}
	return members
}

func (c *Cluster) cursorsFor(q Query) []*cursor {
	names := slices.Concat(q.Nodes, q.Jobs, slices.Collect(maps.Keys(q.Aliases)))
	filters := make([][]string, c.shards)
	for _, name := range names {
		p := partition(name)
		if filter, shard := samplesSubject(c.name, p, "*", "*"), p%c.shards; !slices.Contains(filters[shard], filter) {
			filters[shard] = append(filters[shard], filter)
		}
	}
	var cursors []*cursor
	senders := set(names)
	for shard, ofShard := range filters {
		if len(names) == 0 || len(ofShard) > maxFilters {
			ofShard = []string{everySubject}
		} else if len(ofShard) > 0 && !slices.Contains(ofShard, samplesSubject(c.name, shard, "*", "*")) {
			ofShard = append(ofShard, bundleSubject(c.name, shard))
		}
		for _, filter := range ofShard {
			cursors = append(cursors, c.cursor(c.samplesStream(shard), filter))
		}
	}
	cursors = append(cursors, c.cursor(c.factsStream(), everySubject))
	for _, cursor := range cursors {
		if cursor.from = q.From; cursor.filtered() {
			cursor.senders = senders
		}
		if q.From.IsZero() {
			cursor.next = 1
		}
	}
	return cursors
}
