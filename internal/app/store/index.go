package store

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

const (
	// readAhead is how many incidents a listing holds at once, and readers how many it asks for at once.
	readAhead, readers = 32, 4
	// termsAhead ends a batch early, so that it holds few large incidents.
	termsAhead = 4096
	// readTimeout bounds a read while the bus is away.
	readTimeout = 30 * time.Second
)

// Index lists incidents without holding them. It has the open ones whole, and a small card for each of the others,
// which it reads from the bucket when a listing needs them. It is safe for concurrent use.
type Index struct {
	// bucket is nil where there is none, and every incident is then kept whole.
	bucket *bus.KV[incident.Incident]
	// runs, if set, has the nodes of the jobs in incidents that were stored without them.
	runs  *bus.KV[engine.Job]
	seed  maphash.Seed
	large largeReads

	mu sync.RWMutex
	// A card never changes. listed has those that were not merged into another, in the order opened.
	byID   map[string]*card
	listed []*card
	// lastPut is the newest card's put.
	lastPut uint64
}

// puts numbers the cards of every index, so that a mark still holds for an index that is built again, as jobwatch run does.
var puts atomic.Uint64

// NewIndex returns an empty index of a bucket, or of none.
func NewIndex(bucket *bus.KV[incident.Incident]) *Index {
	return &Index{bucket: bucket, seed: maphash.MakeSeed(), byID: map[string]*card{}}
}

// NewIndex returns an empty index of the store's incidents.
func (s *Store) NewIndex() *Index {
	x := NewIndex(s.Incidents)
	x.runs = s.Jobs
	return x
}

// recallNodes leaves a job without nodes if its run has expired or cannot be read.
func (x *Index) recallNodes(ctx context.Context, i *incident.Incident) {
	if x.runs == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	i.RecallNodes(func(run string) []string {
		entry, _ := x.runs.Get(ctx, run)
		return entry.Value.NodeNames()
	})
}

// Put notes an incident as it was stored at a revision.
func (x *Index) Put(i incident.Incident, revision uint64) {
	x.recallNodes(context.Background(), &i)
	if len(i.Marks) > 0 {
		i.SetMarks(i.Marks) // An earlier release let an owner's false alarm count for all.
	}
	c := newCard(x.seed, &i, revision)
	if x.bucket == nil || c.Open && i.MergedInto == "" {
		c.whole = &i
	} else if i.MergedInto == "" {
		c.addUserFaces(x.seed, &i)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	c.put = puts.Add(1)
	x.lastPut = c.put
	old := x.byID[c.ID]
	x.byID[c.ID] = c
	if old != nil {
		if at, found := slices.BinarySearchFunc(x.listed, old.position(), (*card).compare); found {
			x.listed = slices.Delete(x.listed, at, at+1)
		}
	}
	if i.MergedInto == "" {
		at, _ := slices.BinarySearchFunc(x.listed, c.position(), (*card).compare)
		x.listed = slices.Insert(x.listed, at, c)
	}
}

// Expire forgets the incidents that the bucket has dropped, which are those written longest ago. A watch does not report them.
func (x *Index) Expire(ctx context.Context) {
	x.mu.RLock()
	cards := slices.Collect(maps.Values(x.byID))
	x.mu.RUnlock()
	slices.SortFunc(cards, func(a, b *card) int { return cmp.Compare(a.revision, b.revision) })
	gone := map[*card]bool{}
	for _, c := range cards {
		if _, err := x.bucket.Get(ctx, c.ID); !errors.Is(err, bus.ErrNotFound) {
			break
		}
		gone[c] = true
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	maps.DeleteFunc(x.byID, func(_ string, c *card) bool { return gone[c] })
	x.listed = slices.DeleteFunc(x.listed, func(c *card) bool { return gone[c] })
}

// Get returns an incident, or the one that it was merged into, or nil. It is not cut to any viewer.
func (x *Index) Get(ctx context.Context, id string) (*incident.Incident, error) {
	for range maxMerges {
		x.mu.RLock()
		c := x.byID[id]
		x.mu.RUnlock()
		if c == nil {
			break
		}
		whole, err := x.read(ctx, c)
		if whole == nil || whole.MergedInto == "" {
			return whole, err
		}
		id = whole.MergedInto
	}
	return nil, nil
}

// read returns nil for an incident that has expired or is damaged.
func (x *Index) read(ctx context.Context, c *card) (*incident.Incident, error) {
	if c.whole != nil {
		return c.whole, nil
	}
	if len(c.terms) >= largeTerms {
		// Others may wait for the same read, so this caller's leaving must not end it.
		return x.large.share(c, func() (*incident.Incident, error) { return x.fetch(context.WithoutCancel(ctx), c) })
	}
	return x.fetch(ctx, c)
}

func (x *Index) fetch(ctx context.Context, c *card) (*incident.Incident, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	entry, err := x.bucket.GetAgain(ctx, c.ID, c.revision)
	if errors.Is(err, bus.ErrNotFound) || errors.Is(err, bus.ErrDamaged) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	x.recallNodes(ctx, &entry.Value)
	return &entry.Value, nil
}

// next returns the first few cards after a position that may match.
func (x *Index) next(s *search, after *Position) (cards []*card) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	at, terms := 0, 0
	if after != nil {
		var found bool
		if at, found = slices.BinarySearchFunc(x.listed, *after, (*card).compare); found {
			at++
		}
	}
	for ; at < len(x.listed) && len(cards) < readAhead && terms < termsAhead; at++ {
		if c := x.listed[at]; s.mayMatch(c) {
			cards, terms = append(cards, c), terms+len(c.terms)
		}
	}
	return cards
}

// walk visits, in the order opened and until visit returns false, the cards that may match, each with its incident if needed says so.
func (x *Index) walk(ctx context.Context, s *search, after *Position, needed func(*card) bool, visit func(*card, *incident.Incident) bool) error {
	for cards := x.next(s, after); len(cards) > 0; cards = x.next(s, new(cards[len(cards)-1].position())) {
		wholes := make([]*incident.Incident, len(cards))
		var reading errgroup.Group
		reading.SetLimit(readers)
		for n, c := range cards {
			if wholes[n] = c.whole; c.whole == nil && needed(c) {
				reading.Go(func() (err error) {
					wholes[n], err = x.read(ctx, c)
					return err
				})
			}
		}
		if err := reading.Wait(); err != nil {
			return err
		}
		for n, c := range cards {
			if !visit(c, wholes[n]) {
				return nil
			}
		}
	}
	return nil
}

// Changed reports whether Views may now give an incident that is new or different. It reads none.
// mark is 0 at first, and then the one that the last call returned.
func (x *Index) Changed(v incident.Viewer, f Filter, mark uint64) (changed bool, next uint64) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if mark == x.lastPut {
		return false, mark
	}
	s := newSearch(x.seed, v, f)
	return slices.ContainsFunc(x.listed, func(c *card) bool { return c.put > mark && s.mayMatch(c) }), x.lastPut
}

// Views visits the viewer's view of each incident that matches, in the order opened, until visit returns false.
// It starts after a position that an earlier visit was given or, with nil, at the first.
func (x *Index) Views(ctx context.Context, v incident.Viewer, f Filter, after *Position, visit func(incident.Incident, Position) bool) error {
	s := newSearch(x.seed, v, f)
	return x.walk(ctx, s, after, func(*card) bool { return true }, func(c *card, whole *incident.Incident) bool {
		view, ok := s.view(whole)
		return !ok || visit(view, c.position())
	})
}

// Summaries visits the summary of each view that Views would. It reads only the incidents whose cards cannot answer.
func (x *Index) Summaries(ctx context.Context, v incident.Viewer, f Filter, visit func(Summary)) error {
	s := newSearch(x.seed, v, f)
	needed := func(c *card) bool { return c.faceFor(v) == nil }
	return x.walk(ctx, s, nil, needed, func(c *card, whole *incident.Incident) bool {
		if seen := c.faceFor(v); seen != nil {
			visit(f.summarise(seen.Summary, &seen.cost))
		} else if view, ok := s.view(whole); ok {
			visit(f.summarise(summaryOf(&view), new(report.CostOf(&view))))
		}
		return true
	})
}
