package api

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

// stored is an access.Cluster whose engine may run in any process. It keeps copies of the jobs and silences, and indexes of the incidents and the ended jobs.
type stored struct {
	*server.Cluster
	incidents *store.Index
	jobIndex  *store.JobIndex
	jobs      mirror[engine.Job]
	silences  mirror[route.Silence]
}

// openStored returns a cluster once it has read the store. Work that lasts as long as the server is handed to start.
func openStored(ctx context.Context, s *server.Cluster, start func(func(context.Context))) (access.Cluster, error) {
	c := &stored{Cluster: s, incidents: s.NewIndex()}
	c.jobIndex = store.NewJobIndex(s.Jobs, c.jobs.inOrder)
	s.Index = c.incidents
	c.jobs.order = func(a, b *engine.Job) int {
		return cmp.Or(len(a.Job)-len(b.Job), cmp.Compare(a.Job, b.Job), a.Attempt-b.Attempt, cmp.Compare(a.Key, b.Key))
	}
	c.silences.order = func(a, b *route.Silence) int { return cmp.Or(a.Until.Compare(b.Until), cmp.Compare(a.ID, b.ID)) }
	for _, ready := range []<-chan struct{}{
		c.startIndex(start), c.jobs.start(s.Active, start), c.silences.start(s.Silences, start),
	} {
		select {
		case <-ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	// There may be a million ended jobs, so the server does not wait for them.
	start(func(ctx context.Context) {
		wait.Every(ctx, time.Second, func() { _ = c.jobIndex.Follow(ctx) }) // The bus logs what broke a watch.
	})
	start(func(ctx context.Context) { wait.Every(ctx, rereadEvery, func() { c.jobIndex.Expire(ctx) }) })
	return c, nil
}

func (c *stored) Store(ctx context.Context, events []event.Event) error {
	return c.Cluster.Ordered().Publish(ctx, events)
}

func (c *stored) Relay(ctx context.Context, events []event.Event) error {
	return c.Cluster.Relay().Publish(ctx, events)
}

func (c *stored) Stacks(ctx context.Context, run *jobs.Run) ([]event.Event, error) {
	nodes := run.NodeNames()
	aliases := slices.Collect(maps.Keys(c.Aliases(ctx, nodes)))
	return c.Gather(ctx, bus.Look{Job: run.Job, Attempt: run.Attempt, UID: run.UID}, nodes, aliases...)
}

func (c *stored) Incidents() *store.Index { return c.incidents }

func (c *stored) startIndex(start func(func(context.Context))) <-chan struct{} {
	ready := make(chan struct{})
	caughtUp := sync.OnceFunc(func() { close(ready) })
	start(func(ctx context.Context) {
		wait.Every(ctx, 200*time.Millisecond, func() {
			// The bus logs what broke a watch. Incidents are never deleted: they expire.
			_ = c.Cluster.Incidents.Watch(ctx, func(entry bus.Entry[incident.Incident]) {
				if !entry.Deleted {
					c.incidents.Put(entry.Value, entry.Revision)
				}
			}, caughtUp)
		})
	})
	start(func(ctx context.Context) { wait.Every(ctx, rereadEvery, func() { c.incidents.Expire(ctx) }) })
	return ready
}

func (c *stored) Jobs() []engine.Job { return c.jobs.list() }

func (c *stored) JobIndex() *store.JobIndex { return c.jobIndex }

func (c *stored) Silences() []route.Silence { return c.silences.list() }

// rereadEvery is how often a mirror starts afresh, because a watch does not report what has expired.
const rereadEvery = time.Hour

// mirror is a bucket's content, in memory.
type mirror[T any] struct {
	// order finds no two values equal.
	order func(a, b *T) int

	mu sync.Mutex
	// ordered is kept in order as it changes, because sorting a long queue for each request takes too long. Its values never change.
	ordered *[]*T
	// copied is nil after a change. A slice that was handed out never changes.
	copied []T
}

func (m *mirror[T]) start(kv *bus.KV[T], start func(func(context.Context))) <-chan struct{} {
	ready := make(chan struct{})
	caughtUp := sync.OnceFunc(func() { close(ready) })
	start(func(ctx context.Context) {
		wait.Every(ctx, 200*time.Millisecond, func() { m.follow(ctx, kv, caughtUp) })
	})
	return ready
}

// follow reads the bucket into a new map, swaps that in once it is complete, and keeps it current.
func (m *mirror[T]) follow(ctx context.Context, kv *bus.KV[T], caughtUp func()) {
	ctx, cancel := context.WithTimeout(ctx, rereadEvery)
	defer cancel()
	values, ordered := map[string]*T{}, []*T{}
	_ = kv.Watch(ctx, func(entry bus.Entry[T]) { // The bus logs what broke a watch, and the caller starts another.
		m.mu.Lock()
		defer m.mu.Unlock()
		if old := values[entry.Key]; old != nil {
			at, _ := slices.BinarySearchFunc(ordered, old, m.order)
			ordered = slices.Delete(ordered, at, at+1)
			delete(values, entry.Key)
		}
		if !entry.Deleted {
			at, _ := slices.BinarySearchFunc(ordered, &entry.Value, m.order)
			ordered, values[entry.Key] = slices.Insert(ordered, at, &entry.Value), &entry.Value
		}
		m.copied = nil
	}, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.ordered, m.copied = &ordered, nil
		caughtUp()
	})
}

func (m *mirror[T]) inOrder() []*T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(*m.ordered)
}

func (m *mirror[T]) list() []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.copied == nil {
		m.copied = make([]T, len(*m.ordered))
		for n, value := range *m.ordered {
			m.copied[n] = *value
		}
	}
	return m.copied
}
