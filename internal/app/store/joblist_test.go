package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// shelf is a store, with an index that has been told of each run as its watch would.
type shelf struct {
	*Store
	index    *JobIndex
	revision uint64
	current  []*engine.Job
}

func newShelf(t *testing.T) *shelf {
	b, err := bus.Open(t.Context(), bus.Options{Dir: t.TempDir()})
	check(t, err)
	t.Cleanup(b.Close)
	s, err := Open(t.Context(), b, "", time.Hour)
	check(t, err)
	shelf := &shelf{Store: s}
	shelf.index = NewJobIndex(s.Jobs, func() []*engine.Job { return shelf.current })
	shelf.index.caughtUp()
	return shelf
}

func (s *shelf) put(t *testing.T, runs ...engine.Job) {
	check(t, s.PutJobs(t.Context(), runs...))
	for _, run := range runs {
		s.revision++
		s.index.put(bus.Entry[jobs.Run]{Key: run.Key, Value: run.Run, Revision: s.revision})
	}
}

func (s *shelf) list(t *testing.T, v incident.Viewer, q JobQuery) (JobList, []string) {
	list, err := s.index.List(t.Context(), v, q, func() []engine.Job {
		runs, err := s.Runs(t.Context(), q.Text)
		check(t, err)
		return runs
	})
	check(t, err)
	var keys []string
	for _, job := range list.Jobs {
		keys = append(keys, job.Key)
	}
	return list, keys
}

// runAt makes the run with a key such as 7/0, which starts in a given minute and, if its state says so, ends within it.
func runAt(minute int, key, user string, state event.State) engine.Job {
	run := jobs.Run{Key: key, JobSpec: event.JobSpec{State: state, User: user, Account: user + "-lab", Started: epoch.Add(time.Duration(minute) * time.Minute)}}
	_, _ = fmt.Sscan(strings.ReplaceAll(key, "/", " "), &run.Job, &run.Attempt)
	if run.Updated = run.Started.Add(time.Second); state.Ended() {
		run.Ended = run.Updated
	}
	return engine.Job{Run: run}
}

func TestPagesHoldEachJobOnceAsItsNewestAttempt(t *testing.T) {
	t.Parallel()
	r, s := rand.New(rand.NewPCG(1, 2)), newShelf(t)
	var all, newest []engine.Job
	for id := range 60 {
		// An id serves up to three jobs in turn, of up to three attempts each. Only the last may still run.
		for uses := 1 + r.IntN(3); uses > 0; uses-- {
			user, attempts := pick(r, "ann", "bob", "cy"), 1+r.IntN(3)
			for attempt := range attempts {
				state := event.StateRequeued
				if attempt == attempts-1 && uses == 1 {
					state = pick(r, event.StateFailed, event.StateRunning, event.StatePending, event.StateCompleted)
				} else if attempt == attempts-1 {
					state = pick(r, event.StateFailed, event.StateCompleted, event.StateTimeout)
				}
				all = append(all, runAt(len(all), fmt.Sprintf("%d/%d/%d", id, attempt, uses), user, state))
			}
			newest = append(newest, all[len(all)-1])
		}
		if last := all[len(all)-1]; !last.State.Ended() {
			s.current = append(s.current, &last)
		}
	}
	// Runs are stored in any order, and some more than once.
	all = append(all, all[:40]...)
	r.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	s.put(t, all...)

	for _, v := range []incident.Viewer{{Operator: true, User: "cy"}, {User: "ann"}, {User: "ann", Accounts: []string{"bob-lab"}}, {User: "nobody"}, {}} {
		for _, states := range [][]event.State{nil, {event.StateFailed}, {event.StateRequeued}} {
			wanted := slices.DeleteFunc(slices.Clone(newest), func(j engine.Job) bool {
				return !v.Sees(j.Key, j.User, j.Account) || states != nil && j.State != states[0]
			})
			var want, got []string
			for _, own := range []bool{true, false} {
				for _, state := range []event.State{event.StateRunning, event.StatePending, ""} {
					for _, j := range slices.Backward(wanted) {
						if (j.User == v.User) == own && (j.State == state || state == "" && j.State.Ended()) {
							want = append(want, j.Key)
						}
					}
				}
			}
			for offset := 0; offset <= len(want)+7; offset += 7 {
				list, keys := s.list(t, v, JobQuery{States: states, Offset: offset, Limit: 7})
				if got = append(got, keys...); list.Total != len(want) {
					t.Fatalf("%+v counts %d of %v, want %d", v, list.Total, states, len(want))
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("%+v, %v:\n got %v\nwant %v", v, states, got, want)
			}
		}
	}
}

func TestAFloodDropsOldJobsAndSaysSoToThoseWhoLostSome(t *testing.T) {
	t.Parallel()
	s := newShelf(t)
	s.index.limit = 64 << 10
	runs := []engine.Job{runAt(0, "1/0", "ann", event.StateCompleted), runAt(1, "2/0", "bob", event.StateRequeued), runAt(2, "2/1", "bob", event.StateFailed)}
	for n := range 600 {
		runs = append(runs, runAt(3+n, fmt.Sprintf("%d/0", 1000+n), "bob", event.StateCompleted))
	}
	s.put(t, runs...)
	if s.index.bytes > s.index.limit || len(s.index.byID) != len(s.index.listed) {
		t.Errorf("%d bytes, %d ids and %d cards", s.index.bytes, len(s.index.byID), len(s.index.listed))
	}
	if list, keys := s.list(t, incident.Viewer{User: "ann"}, JobQuery{Limit: 5}); !slices.Equal(keys, []string{"1/0"}) || !list.Since.IsZero() {
		t.Errorf("ann has %v, since %v", keys, list.Since)
	}
	bob := incident.Viewer{User: "bob"}
	if list, _ := s.list(t, bob, JobQuery{}); !list.Since.Equal(runs[len(runs)-list.Total-1].Ended) {
		t.Errorf("bob has %d, since %v", list.Total, list.Since)
	}
	if _, keys := s.list(t, bob, JobQuery{Text: "2", Limit: 2}); !slices.Equal(keys, []string{"2/1", "1592/0"}) {
		t.Errorf("a dropped id finds %v", keys)
	}
	if _, keys := s.list(t, bob, JobQuery{Text: "1599", Limit: 5}); len(keys) != 1 {
		t.Errorf("a listed id finds %v", keys)
	}
	if _, keys := s.list(t, bob, JobQuery{Text: "1", Limit: 700}); slices.Contains(keys, "1/0") {
		t.Error("bob finds ann's job by its id")
	}
}

func TestEndedJobsThatAreNotYetReadOrHaveExpired(t *testing.T) {
	t.Parallel()
	s, ann := newShelf(t), incident.Viewer{User: "ann"}
	s.put(t, runAt(0, "1/0", "ann", event.StateFailed), runAt(1, "2/0", "ann", event.StateFailed), runAt(2, "3/0", "ann", event.StateFailed))
	check(t, s.Jobs.Delete(t.Context(), "1/0"))
	s.index.Expire(t.Context())
	if list, keys := s.list(t, ann, JobQuery{Limit: 5}); list.Total != 2 || list.Loading || !slices.Equal(keys, []string{"3/0", "2/0"}) {
		t.Errorf("after an expiry: %d, %v", list.Total, keys)
	}
	s.index = NewJobIndex(s.Jobs, s.index.current)
	if list, keys := s.list(t, ann, JobQuery{Text: "2", Limit: 5}); !list.Loading || !slices.Equal(keys, []string{"2/0"}) {
		t.Errorf("before the bucket is read: %v, %v", list.Loading, keys)
	}
}
