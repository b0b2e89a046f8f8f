package engine

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim/load"
)

// work plays a scene in batches, as a replay does, and counts the allocations. Its tests must not be parallel.
func work(scene load.Scene) (o outcome, allocations float64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	e := New(siteSettings())
	var batch []event.Event
	for events := range scene {
		if batch = append(batch, events...); len(batch) >= 2048 {
			o.take(e.Apply(batch))
			batch = batch[:0]
		}
	}
	o.take(e.Apply(batch))
	o.take(e.Flush())
	runtime.ReadMemStats(&after)
	return o, float64(after.Mallocs - before.Mallocs)
}

func TestTenTimesTheJobsAreAboutTenTimesTheWork(t *testing.T) {
	for _, c := range []struct {
		name  string
		scene func(int) load.Scene
		size  int
		most  float64
	}{
		{"storm", load.Storm, 40, 12}, {"pending", load.Pending, 400, 12}, {"hangs", load.Hangs, 30, 12},
		// One user's failures are one incident for up to a day, which is worked out whole at each. This is the size at which that costs most.
		{"short jobs", load.ShortJobs, 400, 15},
	} {
		_, small := work(c.scene(c.size))
		_, large := work(c.scene(10 * c.size))
		if t.Logf("%s: %.0f and %.0f allocations", c.name, small, large); large > c.most*small {
			t.Errorf("%s takes %.1f times the allocations", c.name, large/small)
		}
	}
}

func TestAnOpenIncidentIsStoredOnceAMinuteWhateverOtherJobsDo(t *testing.T) {
	const jobs = 20
	e, second, stored := New(siteSettings()), 0, map[string]int{}
	for events := range load.Hangs(jobs) {
		out := e.Apply(events)
		if second++; second > 420 {
			for _, inc := range out.Incidents {
				stored[inc.ID]++
			}
		}
	}
	for id, n := range stored {
		if n > 3 {
			t.Errorf("%s was stored %d times in three minutes", id, n)
		}
	}
	if len(stored) != jobs {
		t.Errorf("the cost of %d incidents moved, want %d", len(stored), jobs)
	}
}

func TestALastingFaultListsEveryJobThatMetItAndRoutesOnlyTheRecent(t *testing.T) {
	// It lasts long enough for the timeline to forget the first jobs.
	const jobs = 2800
	var o outcome
	e, ticks := New(siteSettings()), 0
	for events := range load.ShortJobs(jobs) {
		o.take(e.Apply(events))
		if ticks++; ticks%700 == 0 {
			sameIncidents(t, e)
			e = restart(t, e, siteSettings())
		}
	}
	o.take(e.Flush())
	var fan incident.Incident
	for _, inc := range o.incidents {
		if inc.Cause.Kind == "node_hardware" {
			fan = inc
		}
	}
	if len(fan.Jobs) != jobs/4 || fan.MoreJobs+fan.MoreFindings != 0 || !strings.HasPrefix(fan.Title, "Jobs 1000, 1004 and 698 more") {
		t.Fatalf("%q lists %d jobs, and %d more", fan.Title, len(fan.Jobs), fan.MoreJobs)
	}
	if routed := e.Notifier.Incident(fan.ID); len(routed.Jobs) > 80 || len(routed.Jobs)+routed.MoreJobs != jobs/4 {
		t.Errorf("%d jobs are still routed, and %d counted", len(routed.Jobs), routed.MoreJobs)
	}
	// The second job on the node crashed, with the fan as its cause.
	if view, _ := fan.For(incident.Viewer{Runs: []string{"1004/0"}}); len(view.Findings) != 2 || view.Findings[1].Job != "1004" || view.Cause.Kind != "node_hardware" {
		t.Errorf("a shelved job sees %+v", view)
	}
	for user := 0; user < 50; user += 2 {
		name := fmt.Sprint("u", user)
		if view, _ := fan.For(incident.Viewer{User: name}); len(view.Jobs) != jobs/100 {
			t.Errorf("%s sees %d jobs", name, len(view.Jobs))
		}
		mails := o.to(name).mails()
		if !slices.Contains(mails, name+" opened node_hardware") || slices.Contains(mails, name+" resolved node_hardware withdrawn") {
			t.Errorf("%s got %q", name, mails)
		}
	}
}
