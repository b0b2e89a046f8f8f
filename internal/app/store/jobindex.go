package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	// endedBytes bounds the cards of one cluster, at about 200,000.
	endedBytes = 64 << 20
	// keptOfOwner is how many of an owner's newest runs outlast the others, so that one large array does not empty everybody's list.
	keptOfOwner = 100
)

// JobIndex lists jobs. It has a small card for each run that has ended, so that a list reads only those that it shows.
// It is filled while the server already serves, and is safe for concurrent use.
type JobIndex struct {
	// bucket is nil where there is none.
	bucket *bus.KV[engine.Job]
	// current gives the runs that have not ended, by rising id.
	current func() []*engine.Job
	// loaded is closed once the bucket has been read through.
	loaded   chan struct{}
	caughtUp func()

	mu sync.RWMutex
	// listed and each entry of byID are in the order ended.
	listed       []*jobCard
	byID         map[string][]*jobCard
	bytes, limit int
	// dropped says when the newest run ended that an owner has lost to the limit.
	dropped map[owner]time.Time
}

type owner struct{ user, account string }

// jobCard is enough of a run to tell whether a list has it, and where.
type jobCard struct {
	// stored is its key in the bucket, and key the run's own.
	stored, key        string
	id, knownAs, array string
	owner
	state event.State
	// text is what a search looks through.
	text string
	// started and ended are Unix seconds.
	started, ended int64
	revision       uint64
	attempt        int32
	// continued is set if the job has a later attempt that has also ended.
	continued bool
}

func cardOf(run *jobs.Run) jobCard {
	return jobCard{
		stored: run.Key, key: run.Key, id: run.Job, knownAs: run.KnownAs(), array: jobs.ArrayName(run.Array), owner: owner{run.User, run.Account},
		state: run.State, started: run.Started.Unix(), ended: cmp.Or(run.Ended, run.Updated).Unix(), attempt: int32(run.Attempt),
	}
}

func searchText(run *jobs.Run) string {
	return strings.ToLower(strings.Join(slices.Concat([]string{run.Job, run.Name, run.User, run.Account}, run.Aliases, run.NodeNames()), " "))
}

// size counts its places in listed and byID too.
func (c *jobCard) size() int {
	const places = 80
	return int(unsafe.Sizeof(*c)) + places + len(c.stored) + len(c.key) + len(c.id) + len(c.knownAs) + len(c.user) + len(c.account) + len(c.text)
}

func byEnd(a, b *jobCard) int {
	if a.ended != b.ended {
		return cmp.Compare(a.ended, b.ended)
	}
	return cmp.Or(cmp.Compare(a.attempt, b.attempt), strings.Compare(a.stored, b.stored))
}

func (c *jobCard) continues(old *jobCard) bool {
	run := func(c *jobCard) *jobs.Run {
		return &jobs.Run{Job: c.id, Attempt: int(c.attempt), JobSpec: event.JobSpec{State: c.state, User: c.user, Started: time.Unix(c.started, 0).UTC()}}
	}
	return run(c).Continues(run(old))
}

// NewJobIndex returns an empty index of a bucket, which Follow fills, or of none.
func NewJobIndex(bucket *bus.KV[engine.Job], current func() []*engine.Job) *JobIndex {
	x := &JobIndex{bucket: bucket, current: current, loaded: make(chan struct{}), byID: map[string][]*jobCard{}, limit: endedBytes, dropped: map[owner]time.Time{}}
	if x.caughtUp = sync.OnceFunc(func() { close(x.loaded) }); bucket == nil {
		x.caughtUp()
	}
	return x
}

// Follow reads the bucket and then its changes, until ctx ends or the watch breaks.
func (x *JobIndex) Follow(ctx context.Context) error {
	return bus.Skim(ctx, x.bucket, x.put, x.caughtUp)
}

func (x *JobIndex) put(entry bus.Entry[jobs.Run]) {
	run := &entry.Value
	x.mu.Lock()
	defer x.mu.Unlock()
	runs := x.byID[run.Job]
	if n := slices.IndexFunc(runs, func(old *jobCard) bool { return old.stored == entry.Key }); n >= 0 {
		runs = x.unlist(runs, n)
	}
	if run.State.Ended() {
		c := cardOf(run)
		c.stored, c.revision, c.text = entry.Key, entry.Revision, searchText(run)
		insert := func(cards []*jobCard) []*jobCard {
			at, _ := slices.BinarySearchFunc(cards, &c, byEnd)
			return slices.Insert(cards, at, &c)
		}
		x.listed, runs, x.bytes = insert(x.listed), insert(runs), x.bytes+c.size()
	}
	if len(runs) > runsPerID {
		runs = x.unlist(runs, 0)
	}
	x.file(run.Job, runs)
	if x.bytes > x.limit {
		x.shrink()
	}
}

// unlist takes the nth of an id's runs out of the list, and returns the others.
func (x *JobIndex) unlist(runs []*jobCard, n int) []*jobCard {
	at, _ := slices.BinarySearchFunc(x.listed, runs[n], byEnd)
	x.listed, x.bytes = slices.Delete(x.listed, at, at+1), x.bytes-runs[n].size()
	return slices.Delete(runs, n, n+1)
}

func (x *JobIndex) file(id string, runs []*jobCard) {
	for n, c := range runs {
		c.continued = n+1 < len(runs) && runs[n+1].continues(c)
	}
	if x.byID[id] = runs; len(runs) == 0 {
		delete(x.byID, id)
	}
}

// shrink keeps the newest runs in three quarters of the limit, and in an eighth more those of owners who then have few.
func (x *JobIndex) shrink() {
	gone, kept, bytes := map[*jobCard]bool{}, map[owner]int{}, 0
	for _, c := range slices.Backward(x.listed) {
		if bytes < x.limit/4*3 || bytes < x.limit/8*7 && kept[c.owner] < keptOfOwner {
			bytes, kept[c.owner] = bytes+c.size(), kept[c.owner]+1
		} else {
			gone[c], x.dropped[c.owner] = true, event.Later(x.dropped[c.owner], time.Unix(c.ended, 0))
		}
	}
	x.drop(func(c *jobCard) bool { return gone[c] })
}

func (x *JobIndex) drop(gone func(*jobCard) bool) {
	x.listed = slices.DeleteFunc(x.listed, func(c *jobCard) bool {
		if !gone(c) {
			return false
		}
		x.bytes -= c.size()
		x.file(c.id, slices.DeleteFunc(x.byID[c.id], func(other *jobCard) bool { return other == c }))
		return true
	})
}

// Expire forgets the runs that the bucket has dropped, which are those written longest ago. A watch does not report them.
func (x *JobIndex) Expire(ctx context.Context) {
	x.mu.RLock()
	cards := slices.Clone(x.listed)
	x.mu.RUnlock()
	slices.SortFunc(cards, func(a, b *jobCard) int { return cmp.Compare(a.revision, b.revision) })
	n := sort.Search(len(cards), func(n int) bool {
		_, err := x.bucket.Get(ctx, cards[n].stored)
		return !errors.Is(err, bus.ErrNotFound)
	})
	if n == 0 {
		return
	}
	last := cards[n-1]
	x.mu.Lock()
	defer x.mu.Unlock()
	x.drop(func(c *jobCard) bool { return c.revision <= last.revision })
	maps.DeleteFunc(x.dropped, func(_ owner, ended time.Time) bool { return ended.Unix() <= last.ended })
}
