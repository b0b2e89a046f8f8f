// Package store is what a cluster's engine leaves for others to read: incidents, jobs, silences and
// the overview. Any server process can read it, and only the engine's holder writes. Nothing here is
// cut to a viewer's rights.
package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	// jobsBytes caps a cluster's past jobs, at about a million, or 300,000 that have full curves.
	jobsBytes = 1 << 30
	// runsPerID is how many attempts and reuses of one id can be looked up.
	runsPerID = 32
	// maxMerges bounds the chain from a merged incident to the one that took it in.
	maxMerges = 100
)

// Store is one cluster's buckets.
type Store struct {
	// Incidents and Silences are keyed by id.
	Incidents *bus.KV[incident.Incident]
	Silences  *bus.KV[route.Silence]
	// Preferred is keyed by user.
	Preferred *bus.KV[engine.Preferences]
	// Jobs holds every run, and Active those that have not ended, by the run's key. Only Jobs has their curves.
	Jobs, Active *bus.KV[engine.Job]

	// runKeys leads from a job's id or alias to its runs, newest first.
	runKeys  *bus.KV[[]string]
	overview *bus.Objects
}

// Open opens a cluster's buckets. An incident or a job is dropped keep after its last change.
func Open(ctx context.Context, b *bus.Bus, cluster string, keep time.Duration) (*Store, error) {
	s, errs := &Store{}, [6]error{}
	s.Incidents, errs[0] = bus.OpenKV[incident.Incident](ctx, b, bus.Bucket{Name: "incidents-" + cluster, TTL: keep, AnySize: true})
	s.Silences, errs[1] = bus.OpenKV[route.Silence](ctx, b, bus.Bucket{Name: "silences-" + cluster})
	s.Jobs, errs[2] = bus.OpenKV[engine.Job](ctx, b, bus.Bucket{Name: "jobs-" + cluster, TTL: keep, MaxBytes: jobsBytes, Relaxed: true})
	s.Active, errs[3] = bus.OpenKV[engine.Job](ctx, b, bus.Bucket{Name: "active-" + cluster, TTL: max(keep, 90*24*time.Hour), Relaxed: true})
	s.runKeys, errs[4] = bus.OpenKV[[]string](ctx, b, bus.Bucket{Name: "runs-" + cluster, TTL: keep, MaxBytes: jobsBytes / 4, Relaxed: true})
	s.overview, errs[5] = b.Objects(ctx, "overview-"+cluster, 0)
	var err error
	s.Preferred, err = bus.OpenKV[engine.Preferences](ctx, b, bus.Bucket{Name: "preferences-" + cluster})
	return s, cmp.Or(cmp.Or(errs[:]...), err)
}

// Preferences returns a user's, of which there may be none.
func (s *Store) Preferences(ctx context.Context, user string) ([]event.Preference, error) {
	entry, err := s.Preferred.Get(ctx, user)
	return entry.Value.Entries, ignoreNotFound(err)
}

// PutPreferences replaces a user's.
func (s *Store) PutPreferences(ctx context.Context, p engine.Preferences) error {
	if len(p.Entries) == 0 {
		return s.Preferred.Delete(ctx, p.User)
	}
	return s.Preferred.Put(ctx, p.User, p)
}

// Incident returns the incident with the id, or the one that it was merged into, or bus.ErrNotFound.
func (s *Store) Incident(ctx context.Context, id string) (incident.Incident, error) {
	for range maxMerges {
		entry, err := s.Incidents.Get(ctx, id)
		id = entry.Value.MergedInto
		if err != nil || id == "" {
			return entry.Value, err
		}
	}
	return incident.Incident{}, fmt.Errorf("incident %s is merged in a circle", id)
}

// ListIncidents returns those that were not merged into another, in the order opened.
func (s *Store) ListIncidents(ctx context.Context) ([]incident.Incident, error) {
	return s.SelectIncidents(ctx, func(*incident.Incident) bool { return true })
}

// SelectIncidents is ListIncidents for those that keep picks. It never holds the others.
func (s *Store) SelectIncidents(ctx context.Context, keep func(*incident.Incident) bool) ([]incident.Incident, error) {
	incidents, err := values(ctx, s.Incidents, func(i *incident.Incident) bool { return i.MergedInto == "" && keep(i) })
	slices.SortStableFunc(incidents, ByOpening)
	return incidents, err
}

// ByOpening orders incidents as they were opened.
func ByOpening(a, b incident.Incident) int {
	return cmp.Or(a.Opened.Compare(b.Opened), cmp.Compare(a.Number, b.Number))
}

// ListSilences returns those in force.
func (s *Store) ListSilences(ctx context.Context, now time.Time) ([]route.Silence, error) {
	return values(ctx, s.Silences, func(s *route.Silence) bool { return s.Until.After(now) })
}

func values[T any](ctx context.Context, kv *bus.KV[T], keep func(*T) bool) ([]T, error) {
	entries, err := kv.Select(ctx, keep)
	var kept []T
	for i := range entries {
		kept = append(kept, entries[i].Value)
	}
	return kept, err
}

// Runs returns the runs that have the id or alias, newest first. An unknown id gives none.
func (s *Store) Runs(ctx context.Context, id string) ([]engine.Job, error) {
	keys, err := s.runKeys.Get(ctx, id)
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	var runs []engine.Job
	for _, key := range keys.Value {
		// The key may have passed to another job since it was filed.
		if entry, err := s.Jobs.Get(ctx, key); err == nil && slices.Contains(idsOf(&entry.Value), id) {
			runs = append(runs, entry.Value)
		} else if ignoreNotFound(err) != nil {
			return nil, err
		}
	}
	// Reports can arrive out of order, so an old run may have been stored after its successor.
	slices.SortStableFunc(runs, func(a, b engine.Job) int {
		if !a.State.Ended() || !b.State.Ended() {
			return cmp.Compare(rank(b), rank(a))
		}
		return cmp.Or(b.Updated.Compare(a.Updated), b.Attempt-a.Attempt)
	})
	// Events that are applied again can make a run seem to displace itself.
	return slices.CompactFunc(runs, func(a, b engine.Job) bool { return a.Key == b.Key && a.Ended.Equal(b.Ended) }), nil
}

// rank puts a run that has not ended above any that has.
func rank(run engine.Job) int {
	if run.State.Ended() {
		return -1
	}
	return run.Attempt
}

// PutJobs stores runs, and files each under its id, its aliases, its array and, once it has ended, its nodes.
// A run that can never be stored holds up no other.
func (s *Store) PutJobs(ctx context.Context, runs ...engine.Job) error {
	filed := map[string][]string{}
	for i := range runs {
		for _, id := range idsOf(&runs[i]) {
			filed[id] = append(filed[id], runs[i].Key)
		}
	}
	// Whoever learns of a run from Active must find it in the other buckets.
	var skipped error
	for _, step := range []func() error{
		func() error {
			return bus.Each(runs, func(job engine.Job) error { return s.putJob(ctx, job) })
		},
		func() error {
			return bus.Each(slices.Collect(maps.Keys(filed)), func(id string) error { return s.file(ctx, id, filed[id]) })
		},
		func() error {
			return bus.Each(runs, func(job engine.Job) error {
				if job.State.Ended() {
					return s.Active.Delete(ctx, job.Key)
				}
				job.Curves = nil
				return s.Active.Put(ctx, job.Key, job)
			})
		},
	} {
		err := step()
		if err != nil && !bus.IsOfOneKey(err) {
			return err
		}
		skipped = cmp.Or(skipped, err)
	}
	return skipped
}

// idsOf lists all that a run is filed under.
func idsOf(job *engine.Job) []string {
	ids := append([]string{job.Job}, job.Aliases...)
	if job.Array != "" {
		ids = append(ids, jobs.TasksOf(job.Array))
	}
	if job.State.Ended() {
		ids = append(ids, job.EndedUnder()...)
	}
	return ids
}

// putJob keeps what the engine no longer has: the run's curves or, under another name, an earlier job that had the same key.
func (s *Store) putJob(ctx context.Context, job engine.Job) error {
	entry, err := s.Jobs.Get(ctx, job.Key)
	switch old := &entry.Value; {
	case errors.Is(err, bus.ErrNotFound) || errors.Is(err, bus.ErrDamaged):
	case err != nil:
		return err
	case job.Displaces(&old.Run):
		moved := fmt.Sprintf("%s/ended/%d", old.Key, old.Ended.Unix())
		err := s.Jobs.Put(ctx, moved, *old)
		for _, id := range append([]string{old.Job}, old.Aliases...) {
			err = cmp.Or(err, s.file(ctx, id, []string{moved}))
		}
		if err != nil && !bus.IsOfOneKey(err) {
			return err
		}
	default:
		job.KeepCurves(old)
	}
	return s.Jobs.Put(ctx, job.Key, job)
}

func (s *Store) file(ctx context.Context, id string, runs []string) error {
	entry, err := s.runKeys.Get(ctx, id)
	if ignoreNotFound(err) != nil {
		return err
	}
	keys := entry.Value
	for _, key := range runs {
		if !slices.Contains(keys, key) {
			keys = slices.Insert(keys, 0, key)
		}
	}
	// It is written even when unchanged, so that it expires no sooner than the run.
	return ignoreNotFound(s.runKeys.Put(ctx, id, keys[:min(len(keys), runsPerID)]))
}

const overviewName = "latest"

// Overview returns the engine's latest, which is some seconds old. Before the first, it is empty.
func (s *Store) Overview(ctx context.Context) (overview engine.Overview, err error) {
	content, err := s.overview.Get(ctx, overviewName)
	if err != nil {
		return overview, ignoreNotFound(err)
	}
	err = json.NewDecoder(s2.NewReader(bytes.NewReader(content))).Decode(&overview)
	return overview, err
}

// Aliases maps the other names under which some nodes' events are stored to the nodes. Without an overview it knows none.
func (s *Store) Aliases(ctx context.Context, nodes []string) map[string]string {
	overview, _ := s.Overview(ctx)
	return AliasesIn(overview, nodes)
}

// AliasesIn is Aliases for an overview that is at hand.
func AliasesIn(overview engine.Overview, nodes []string) map[string]string {
	aliases := map[string]string{}
	for _, node := range nodes {
		for _, alias := range overview.Aliases[node] {
			aliases[alias] = node
		}
	}
	return aliases
}

// PutOverview replaces the overview.
func (s *Store) PutOverview(ctx context.Context, overview engine.Overview) error {
	var content bytes.Buffer
	compressed := s2.NewWriter(&content, s2.WriterConcurrency(1), s2.WriterBlockSize(64<<10))
	if err := errors.Join(json.NewEncoder(compressed).Encode(overview), compressed.Close()); err != nil {
		return err
	}
	return s.overview.Put(ctx, overviewName, &content)
}

func ignoreNotFound(err error) error {
	if errors.Is(err, bus.ErrNotFound) {
		return nil
	}
	return err
}
