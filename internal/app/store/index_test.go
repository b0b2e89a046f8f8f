package store

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pick[T any](r *rand.Rand, of ...T) T { return of[r.IntN(len(of))] }

var epoch = time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)

func someTime(r *rand.Rand) time.Time { return epoch.Add(time.Duration(r.IntN(40)) * time.Hour) }

// someIncident has a finding for each job, so that its views differ in time, state and severity.
func someIncident(r *rand.Rand, id string) incident.Incident {
	i := incident.Incident{ID: id, Number: r.Int64N(5), State: incident.StateOpen}
	for n := range 1 + r.IntN(3) {
		job := fmt.Sprint(10*n + r.IntN(3))
		i.Jobs = append(i.Jobs, incident.Job{Job: job, Run: job, User: pick(r, "ann", "bob"), Account: pick(r, "vision", "speech"), Findings: []int{n}, GPUHoursLost: 1})
		i.Findings = append(i.Findings, event.Finding{
			Kind: pick[event.Kind](r, "gpu_fault", "gpu_idle"), Severity: pick(r, event.Warning, event.Critical), Job: job,
			Node: pick(r, "n1", "n1.east", "n1.west", "n2", ""), Nodes: []string{"n3"}, Detected: someTime(r), Closed: r.IntN(4) > 0,
		})
	}
	i, _ = i.For(incident.Viewer{Accounts: []string{"vision", "speech"}}) // That sums it up.
	if r.IntN(5) == 0 {
		i.AddMark(incident.Mark{Action: event.ActionFalseAlarm, By: "ann"})
	}
	if r.IntN(10) == 0 {
		i.MergedInto = "other"
	}
	return i
}

func TestTheIndexListsWhatFilteringEveryIncidentWould(t *testing.T) {
	ctx, r := t.Context(), rand.New(rand.NewPCG(3, 4))
	b, err := bus.Open(ctx, bus.Options{Dir: t.TempDir()})
	check(t, err)
	defer b.Close()
	bucket, err := bus.OpenKV[incident.Incident](ctx, b, bus.Bucket{Name: "incidents", Relaxed: true})
	check(t, err)
	index := NewIndex(bucket)
	for range 200 {
		i := someIncident(r, fmt.Sprint("i", r.IntN(120)))
		check(t, bucket.Put(ctx, i.ID, i))
		entry, err := bucket.Get(ctx, i.ID)
		check(t, err)
		index.Put(entry.Value, entry.Revision)
	}
	entries, err := bucket.List(ctx)
	check(t, err)
	// The bucket drops those written longest ago.
	for _, entry := range entries[:10] {
		check(t, bucket.Delete(ctx, entry.Key))
	}
	index.Expire(ctx)
	all, err := (&Store{Incidents: bucket}).ListIncidents(ctx)
	check(t, err)
	slices.SortStableFunc(all, func(a, b incident.Incident) int {
		return (&card{face: face{Summary: summaryOf(&a)}, number: a.Number}).compare(Position{b.Opened, b.Number, b.ID})
	})
	if kept := slices.ContainsFunc(index.listed, func(c *card) bool { return !c.Open && c.whole != nil }); kept || len(index.listed) != len(all) {
		t.Fatalf("it lists %d of %d, and keeps resolved ones whole: %v", len(index.listed), len(all), kept)
	}

	listed := 0
	for range 300 {
		v := pick(r, incident.Viewer{Operator: true}, incident.Viewer{User: "ann"}, incident.Viewer{User: "eve"},
			incident.Viewer{User: "bob", Accounts: []string{"vision"}}, incident.Viewer{Runs: []string{"10", "21"}})
		var f Filter
		for range r.IntN(3) {
			pick(r, func() { f.Job = "10" }, func() { f.Node = pick(r, "n1", "n1.east", "n2.east", "n3") }, func() { f.Account = "speech" }, func() { f.Kind = "gpu_idle" },
				func() { f.Severity = event.Warning }, func() { f.Text = "BOB" }, func() { f.OnlyOpen = true }, func() { f.OnlyResolved = true },
				func() { f.OnlyFalseAlarms = true }, func() { f.From = someTime(r) }, func() { f.To = someTime(r) })()
		}
		var want, summaries, paged []Summary
		for _, i := range all {
			if view, ok := i.For(v); ok && f.Matches(&view) {
				want = append(want, f.summarise(summaryOf(&view), new(report.CostOf(&view))))
			}
		}
		check(t, index.Summaries(ctx, v, f, func(s Summary) { summaries = append(summaries, s) }))
		for after, more := (*Position)(nil), true; more; {
			more = false
			check(t, index.Views(ctx, v, f, after, func(view incident.Incident, at Position) bool {
				paged, after = append(paged, f.summarise(summaryOf(&view), new(report.CostOf(&view)))), &at
				more = len(paged)%40 == 0
				return !more
			}))
		}
		if listed += len(want); !reflect.DeepEqual(summaries, want) || !reflect.DeepEqual(paged, want) {
			t.Fatalf("%+v with %+v gets %d summaries and %d views, want %d", v, f, len(summaries), len(paged), len(want))
		}
	}
	if listed < 3000 {
		t.Errorf("only %d were listed, which shows little", listed)
	}
}

func TestAWatcherIsWokenOnlyByItsOwnJobsIncidents(t *testing.T) {
	index, mark := NewIndex(nil), uint64(0)
	put := func(id, job, user string) func() {
		return func() {
			index.Put(incident.Incident{
				ID: id, State: incident.StateOpen, Jobs: []incident.Job{{Job: job, Run: job, User: user, Findings: []int{0}}}, Findings: []event.Finding{{Job: job}},
			}, 0)
		}
	}
	for _, step := range []struct {
		name string
		do   func()
		want bool
	}{
		{"an empty index", func() {}, false},
		{"its incident opens", put("a", "1", "ann"), true},
		{"nothing happens", func() {}, false},
		{"another job's opens", put("b", "2", "ann"), false},
		{"a stranger reuses the id", put("c", "1", "bob"), false},
		{"the index is built again", func() { index = NewIndex(nil); put("a", "1", "ann")(); put("b", "2", "ann")(); put("c", "1", "bob")() }, true},
		{"its incident is stored again", put("a", "1", "ann"), true},
		{"its incident and then another are stored", func() { put("a", "1", "ann")(); put("b", "2", "ann")() }, true},
	} {
		step.do()
		var changed bool
		if changed, mark = index.Changed(incident.Viewer{User: "ann"}, Filter{Job: "1"}, mark); changed != step.want {
			t.Errorf("%s: changed is %v", step.name, changed)
		}
	}
}

func TestALargeResolvedIncidentIsReadOnceForAllItsOwners(t *testing.T) {
	ctx := t.Context()
	b, err := bus.Open(ctx, bus.Options{Dir: t.TempDir()})
	check(t, err)
	defer b.Close()
	bucket, err := bus.OpenKV[incident.Incident](ctx, b, bus.Bucket{Name: "incidents", Relaxed: true})
	check(t, err)
	index := NewIndex(bucket)
	get := func(id string) *incident.Incident {
		whole, err := index.Get(ctx, id)
		check(t, err)
		return whole
	}
	putAndGet := func(id, title string, jobs int) *incident.Incident {
		i := incident.Incident{ID: id, Title: title, State: incident.StateResolved}
		for n := range jobs {
			i.Jobs = append(i.Jobs, incident.Job{Job: fmt.Sprint(n)})
		}
		check(t, bucket.Put(ctx, id, i))
		entry, err := bucket.Get(ctx, id)
		check(t, err)
		index.Put(entry.Value, entry.Revision)
		return get(id)
	}
	if putAndGet("small", "", 2) == get("small") {
		t.Error("a small one was kept")
	}
	if putAndGet("storm", "first", largeTerms) != get("storm") {
		t.Error("a large one was read again")
	}
	corrected := putAndGet("storm", "corrected", largeTerms)
	if corrected.Title != "corrected" {
		t.Errorf("after a correction its title is %q", corrected.Title)
	}
	for n := range maxLarge {
		putAndGet(fmt.Sprint("later", n), "", largeTerms)
	}
	if corrected == get("storm") {
		t.Errorf("more than %d were kept", maxLarge)
	}
}
