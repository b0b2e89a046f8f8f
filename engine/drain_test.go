package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func draining() Settings {
	s := siteSettings()
	s.Actions.Drain.Kinds = []event.Kind{"gpu_fault", "node_suspect", "storage_full"}
	return s
}

func nodeName(n int) string { return fmt.Sprintf("n%02d", n) }

func cluster(size int) (actors []actor) {
	for n := 1; n <= size; n++ {
		actors = append(actors, nodeIs(0, nodeName(n), up))
	}
	return actors
}

func drainingSite(s Settings, size int) *site {
	made := newSite(s).play(0, 1, cluster(size)...)
	made.scheduler = func(second int, r action.Request) []actor {
		return []actor{nodeIs(second+10, r.Node, event.NodeStatus{State: event.NodeDrained, Reason: r.Reason})}
	}
	return made
}

func TestANodeIsDrainedOnceForAFault(t *testing.T) {
	s := drainingSite(draining(), 1).play(1, 900, xid(20, "n01", 79), xid(22, "n01", 48), xid(200, "n01", 95), nodeIs(400, "n01", up), xid(500, "n01", 79))
	s.want(t, "drain n01 done")
	if r := s.requests[0]; !strings.HasPrefix(r.Reason, "jobwatch "+r.Incident+": GPU 0 on n01") || s.incidents[r.Incident].ID == "" {
		t.Errorf("%+v", r)
	}
	if m := (message.Composer{}).Compose(s.deliveries[0]); !strings.HasPrefix(m.Subject, "[Critical, drained]") || m.News != "Node n01 was drained." {
		t.Errorf("%s: %s", m.Subject, m.News)
	}
}

func TestOnlyTheNodesOwnFaultDrainsIt(t *testing.T) {
	full := every(10, 10, 200, func(_ int, add func(event.Event)) {
		add(event.Event{Type: event.TypeDevice, Node: "n01", Device: "/scratch", Values: event.Values{{Signal: event.FSSize, Number: 1e12}, {Signal: event.FSFree}}})
	})
	for name, fault := range map[string]actor{
		"an application's Xid": xid(20, "n01", 13), "a harmless Xid": xid(20, "n01", 92), "a shared file system": full,
		"a video that cannot be decoded": xid(20, "n01", 68), "a contained error": xid(20, "n01", 94), "an unknown Xid": xid(20, "n01", 999),
	} {
		if s := drainingSite(draining(), 8).play(1, 200, jobOn(1, "1", event.StateRunning, "n01"), fault).want(t); len(s.incidents) == 0 {
			t.Errorf("%s was not even found", name)
		}
	}
	drainingSite(siteSettings(), 8).play(1, 200, xid(20, "n01", 79)).want(t)
	drainingSite(draining(), 8).play(1, 200, xid(20, "n01", 79), nodeIs(30, "n01", drained)).want(t, "drain n01 held").because(t, "already out of service (drained: new fans)")
	drainingSite(draining(), 8).play(1, 200, xid(20, "n01", 79), nodeIs(25, "n01", drained), nodeIs(35, "n01", up)).want(t, "drain n01 held").because(t, "returned to service")
}

func TestAFaultOnEveryNodeAtOnceDrainsNone(t *testing.T) {
	for _, c := range [][2]int{{2, 0}, {2, 25}, {4, 5}, {8, 20}, {60, 1}} {
		size, apart := c[0], c[1]
		var faults []actor
		for n := range size {
			faults = append(faults, xid(20+n*apart, nodeName(n+1), 79))
		}
		s := drainingSite(draining(), size).play(1, 400, faults...)
		if s.because(t, "failed at once"); len(s.requests) > 0 || len(s.records()) != size {
			t.Errorf("%d nodes, %d s apart: %q", size, apart, s.acts())
		}
	}
}

func TestDrainsKeepToTheirLimits(t *testing.T) {
	faults := []actor{xid(20, "n01", 79), xid(620, "n02", 79), xid(1220, "n03", 79), xid(3800, "n04", 79)}
	s := drainingSite(draining(), 40).play(1, 1300, faults...).want(t, "drain n01 done", "drain n02 done", "drain n03 held")
	s.because(t, "2 drains an hour")
	s.play(1300, 3900, faults...).want(t, "drain n01 done", "drain n02 done", "drain n03 held", "drain n04 done")

	drainingSite(draining(), 4).play(1, 700, faults...).want(t, "drain n01 done", "drain n02 held").because(t, "share of 25%")
	drainingSite(draining(), 4).play(1, 700, append(faults, nodeIs(300, "n01", up))...).want(t, "drain n01 done", "drain n02 done")
	dry := draining()
	dry.Actions.Drain.DryRun = true
	drainingSite(dry, 4).play(1, 700, faults...).want(t, "drain n01 dry_run", "drain n02 held")
}

func TestAClusterThatOnlySamplesShowHasItsSize(t *testing.T) {
	samples := every(30, 0, 200, func(_ int, add func(event.Event)) {
		for n := range 20 {
			add(event.Event{Type: event.TypeDevice, Node: nodeName(n + 1), Device: "0", Values: event.Values{{Signal: event.GPUTemperature, Number: 50}}})
		}
	})
	s := newSite(draining()).play(0, 10, samples)
	s.Engine = restart(t, s.Engine, draining())
	s.play(10, 200, samples, xid(20, "n01", 79), xid(25, "n02", 79)).want(t, "drain n01 done", "drain n02 done")
}

func TestAFailedDrainReachesTheOperatorsAlone(t *testing.T) {
	settings := draining()
	settings.Alerting.Operators.Kinds = []event.Kind{"node_down"}
	s := drainingSite(settings, 8)
	s.answer = event.ActFailed
	s.play(1, 200, jobState(1, "1", event.StateRunning, "0"), xid(20, "n01", 79)).want(t, "drain n01 failed").expect(t, "u1 opened gpu_fault", "oncall opened gpu_fault")
	if m := (message.Composer{}).Compose(s.deliveries[1]); !strings.Contains(m.Subject, "drain failed") || m.News != "Node n01 could not be drained: Invalid user id." {
		t.Errorf("%s: %s", m.Subject, m.News)
	}
	if d := s.deliveries[0]; d.Created.After(at(26)) {
		t.Errorf("the owner's mail waited for the drain, until %v", d.Created)
	}
	if view, _ := s.incidents[s.requests[0].Incident].For(incident.Viewer{User: "u1"}); view.Actions != nil {
		t.Errorf("the owner sees %v", view.Actions)
	}
}

func TestEachOwnerSeesOnlyWhatWasDoneToTheirJob(t *testing.T) {
	stop := event.Command{Action: event.ActionChoose, Choices: on("gpu_fault", "stop")}
	gone := once(20, event.Event{Type: event.TypeDevice, Node: "n01", Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: 79}}})
	s := newSite(draining()).play(0, 100, jobState(0, "1", event.StateRunning, "0"), jobState(0, "2", event.StateRunning, "0"), tells(1, "1", stop), gone)
	s.want(t, "stop 1/0 done", "drain n01 done")
	for user, want := range map[string]int{"u1": 2, "u2": 1} {
		if view, _ := s.incidents[s.requests[0].Incident].For(incident.Viewer{User: user}); len(view.Actions) != want {
			t.Errorf("%s sees %v", user, view.Actions)
		}
	}
}

func TestARebuiltEngineRepeatsNoAct(t *testing.T) {
	fault := xid(20, "n01", 79)
	before := drainingSite(draining(), 8).play(1, 100, fault)
	after := newSite(draining())
	after.Recall([]incident.Incident{before.incidents[before.requests[0].Incident]})
	if after.play(0, 100, append(cluster(8), fault)...); len(after.requests) > 0 || !slices.Equal(after.acts(), []string{"drain n01 done"}) {
		t.Errorf("%v shown as %q", after.requests, after.acts())
	}
}

func TestASuspectNodeIsDrained(t *testing.T) {
	l := newLedger()
	s := draining()
	s.Actions.Drain.DryRun = true
	l.Reconfigure(s)
	l.each("ann bob", "n2", works)
	l.each("ann bob cat", "n1", launch)
	l.wait(slices.Repeat([]time.Duration{1}, 40)...)
	if got := l.acts(); !slices.Equal(got, []string{"drain n1 dry_run"}) {
		t.Errorf("%v", l.records())
	}
}

func TestOnlyKindsThatCanBlameANodeMayDrain(t *testing.T) {
	var allowed []event.Kind
	kinds := DefaultSettings().Detectors.Catalog()
	for _, name := range kinds.Names() {
		if (action.Settings{Drain: action.Drain{Kinds: []event.Kind{name}}}).Check(kinds) == nil {
			allowed = append(allowed, name)
		}
	}
	want := "[gpu_fault gpu_throttling link_degraded retransmit_spike fabric_congestion metadata_stall storage_slow storage_full node_hardware node_down node_suspect site_alert]"
	if fmt.Sprint(allowed) != want {
		t.Error(allowed)
	}
}
