package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func nodeIs(second int, node string, status event.NodeStatus) actor {
	return once(second, event.Event{Type: event.TypeNode, Source: event.SourceScheduler, Node: node, NodeStatus: &status})
}

var (
	up      = event.NodeStatus{State: event.NodeUp}
	dead    = event.NodeStatus{State: event.NodeDown, Reason: "Not responding", Unresponsive: true}
	drained = event.NodeStatus{State: event.NodeDrained, Reason: "new fans", By: "root"}
)

func jobOn(second int, job string, state event.State, nodes ...string) actor {
	spec := &event.JobSpec{State: state, User: "u" + job, Account: "a" + job, Nodes: map[string][]string{}}
	for _, node := range nodes {
		spec.Nodes[node] = nil
	}
	return once(second, event.Event{Type: event.TypeJob, Job: job, Spec: spec})
}

func reports(node string, from, to int) actor {
	return every(10, from, to, func(_ int, add func(event.Event)) {
		add(event.Event{Type: event.TypeHealth, Source: event.SourceAgent, Node: node, Status: event.StatusOK})
	})
}

func raises(second int, job string, class event.ErrorClass, text string) actor {
	return once(second, event.Event{Type: event.TypeError, Source: event.SourceLog, Job: job, Class: class, Text: text})
}

// only returns the one incident that there should be.
func (o *outcome) only(t *testing.T, kind event.Kind, title string) incident.Incident {
	t.Helper()
	var found []incident.Incident
	var titles []string
	for _, i := range o.incidents {
		if i.MergedInto == "" {
			found, titles = append(found, i), append(titles, string(i.Cause.Kind)+": "+i.Title)
		}
	}
	if len(found) != 1 || found[0].Cause.Kind != kind || found[0].Title != title {
		t.Fatalf("got %q, want only %s: %s", titles, kind, title)
	}
	return found[0]
}

// says checks the text of a recipient's last message.
func (o *outcome) says(t *testing.T, name string, parts ...string) {
	t.Helper()
	library, err := runbooks.Load(runbooks.Settings{})
	theirs := o.to(name).deliveries
	if err != nil || len(theirs) == 0 {
		t.Fatalf("%s was told nothing: %v", name, err)
	}
	m := message.Composer{Runbooks: library}.Compose(theirs[len(theirs)-1])
	for _, part := range parts {
		part, unwanted := strings.CutPrefix(part, "!")
		if text := m.Subject + "\n" + m.Text(); strings.Contains(text, part) == unwanted {
			t.Errorf("%q should be there: %t, in %s's message:\n%s", part, !unwanted, name, text)
		}
	}
}

func TestANodeThatDiesUnderARequeueableJobIsOneIncident(t *testing.T) {
	events := scene(1800, nodeIs(0, "n03", up), reports("n03", 0, 300), reports("n04", 0, forever), reports("n03", 1190, forever),
		jobOn(0, "1", event.StateRunning, "n03", "n04"), jobOn(0, "2", event.StateRunning, "n04"),
		jobOn(0, "3", event.StateRunning, "n03"), jobOn(250, "3", event.StateCompleted),
		jobOn(600, "1", event.StateRequeued), nodeIs(600, "n03", dead),
		nodeIs(1210, "n03", up), jobOn(1195, "4", event.StateRunning, "n03"))
	before, after := cut(events, 900)
	var o outcome
	e := New(siteSettings())
	o.take(e.Apply(before))
	o.says(t, "u1", "[Critical] Job 1 was requeued: n03 is down", "Not responding", "probably not your code", "!gap in monitoring")
	o.take(restart(t, e, siteSettings()).Apply(after))
	if i := o.only(t, "node_down", "Job 1 was requeued: n03 is down"); i.Cause.Node != "n03" || !i.Findings[0].Onset.Equal(at(290)) {
		t.Errorf("the cause is %+v", i.Findings[0])
	}
	o.expect(t, "oncall opened telemetry_lost", "u1 opened node_down", "oncall updated node_down", "oncall resolved node_down recovered")
}

func TestTheSchedulersWordAloneIsEnoughInEitherOrder(t *testing.T) {
	for _, job := range []int{570, 600, 620} {
		for _, state := range []event.State{event.StateRequeued, event.StateNodeFail} {
			o := play(scene(900, jobOn(0, "1", event.StateRunning, "n03"), jobOn(job, "1", state), nodeIs(600, "n03", dead)))
			title := map[event.State]string{event.StateRequeued: "Job 1 was requeued", event.StateNodeFail: "Job 1 lost a node"}[state]
			if i := o.only(t, "node_down", title+": n03 is down"); i.State != incident.StateOpen || i.Severity != event.Critical {
				t.Errorf("with the job %s at %d it is %s and %s", state, job, i.State, i.Severity)
			}
			o.says(t, "u1", "n03 is down")
		}
	}
}

func TestANodesDeathThatArrivesHoursLateIsStillTold(t *testing.T) {
	events := scene(100, jobOn(0, "1", event.StateRunning, "n03"), jobOn(50, "1", event.StateRequeued), nodeIs(50, "n03", dead))
	for i := range events {
		if events[i].Type != event.TypeTick {
			events[i].Time = events[i].Time.Add(-3 * time.Hour)
		}
	}
	o := play(events)
	o.expect(t, "u1 opened node_down", "oncall opened node_down")
}

func TestSilenceAndAJobsFateTogetherAreADeadNode(t *testing.T) {
	for title, fate := range map[string][]actor{
		"Job 1 was requeued: n03 is down":     {jobOn(600, "1", event.StateRequeued)},
		"Job 1 lost a node: n03 is down":      {jobOn(600, "1", event.StateNodeFail)},
		"Job 1: n03 is down":                  {nodeIs(400, "n03", event.NodeStatus{State: event.NodeUp, Unresponsive: true})},
		"Job 1 hit a NCCL error: n03 is down": {raises(330, "1", event.ClassNCCLError, ""), jobOn(335, "1", event.StateFailed)},
	} {
		o := play(scene(900, append(fate, jobOn(0, "1", event.StateRunning, "n03", "n04"), reports("n03", 0, 300), reports("n04", 0, forever))...))
		o.only(t, "node_down", title)
		o.says(t, "u1", "n03 is down", "!gap in monitoring")
	}
	o := play(scene(900, jobOn(0, "1", event.StateRunning, "n03"), reports("n03", 0, 300), logSteps("1", 2, 0, 300), logPolls("1", forever, growsUntil(300))))
	o.to("u1").expect(t, "u1 opened node_down")
}

func TestSilenceAloneIsAGapInMonitoring(t *testing.T) {
	running := []actor{jobOn(0, "1", event.StateRunning, "n03"), reports("n03", 0, 300)}
	for name, more := range map[string][]actor{
		"the job goes on":              nil,
		"it completes":                 {jobOn(500, "1", event.StateCompleted)},
		"it is requeued much later":    {jobOn(1500, "1", event.StateRequeued)},
		"the node reports its failure": {raises(500, "1", event.ClassNCCLError, ""), jobOn(505, "1", event.StateFailed)},
		"other silent nodes work on": {
			jobOn(500, "1", event.StateRequeued), jobOn(0, "2", event.StateRunning, "n04"), reports("n04", 0, 300),
		},
	} {
		if o := play(scene(1800, append(more, running...)...)); strings.Contains(fmt.Sprint(o.mails()), "node_down") {
			t.Errorf("%s: %q", name, o.mails())
		}
	}
}

func TestASilentNodeIsNotDownWhereTheSchedulerBlamesItsNeighbour(t *testing.T) {
	for _, end := range []event.State{event.StateNodeFail, event.StateRequeued} {
		o := play(scene(900, nodeIs(0, "n03", up), nodeIs(0, "n04", up), jobOn(0, "1", event.StateRunning, "n03", "n04"),
			reports("n03", 0, 300), reports("n04", 0, 300), nodeIs(600, "n03", dead), jobOn(600, "1", end)))
		var down []string
		for _, i := range o.incidents {
			for _, f := range i.Findings {
				if f.Kind == "node_down" && i.MergedInto == "" {
					down = append(down, f.Node)
				}
			}
		}
		if !slices.Equal(down, []string{"n03"}) {
			t.Errorf("with the job %s, these are down: %q", end, down)
		}
	}
}

func TestAStalledJobThatGoesOnClearsItsSilentNode(t *testing.T) {
	o := play(scene(1500, jobOn(0, "1", event.StateRunning, "n03"), reports("n03", 0, 300),
		logSteps("1", 2, 0, 300), logSteps("1", 2, 800, forever), logPolls("1", forever, growsUntil(300))))
	for _, i := range o.incidents {
		if i.MergedInto == "" && (i.Cause.Kind == "node_down" || i.State == incident.StateOpen && i.Cause.Kind != "telemetry_lost") {
			t.Errorf("%s is still held against the node", i.Title)
		}
	}
	o.says(t, "u1", "only its reports are lost")
}

func TestANodeOutOfServicePagesNobodyOnceItIsEmpty(t *testing.T) {
	failing := every(10, 250, 400, func(_ int, add func(event.Event)) {
		add(event.Event{Type: event.TypeHealth, Source: "gpu", Node: "n03", Status: event.StatusFailed, Text: "no driver"})
	})
	for _, away := range []event.NodeStatus{drained, {State: event.NodeMaintenance}} {
		o := play(scene(1800, nodeIs(0, "n03", up), reports("n03", 0, 400), jobOn(0, "1", event.StateRunning, "n03"), failing,
			nodeIs(100, "n03", away), jobOn(200, "1", event.StateCompleted), nodeIs(700, "n03", dead),
			nodeIs(1200, "n03", up), reports("n03", 1220, forever), once(1220, event.Event{Type: event.TypeHealth, Source: "gpu", Node: "n03", Status: event.StatusOK})))
		o.expect(t)
	}
}

func TestADrainedNodeIsMissedWhileItHasAJobAndOnceItIsResumed(t *testing.T) {
	o := play(scene(1800, reports("n03", 0, 300), jobOn(0, "1", event.StateRunning, "n03"), nodeIs(100, "n03", drained),
		jobOn(600, "1", event.StateCompleted), nodeIs(1200, "n03", up)))
	o.expect(t, "oncall opened telemetry_lost", "oncall resolved telemetry_lost unknown", "oncall opened telemetry_lost")
	o.deliveries = o.deliveries[:2]
	o.says(t, "oncall", "[Out of service]")
}

func TestSettingANodeDownUnderThreeJobsQuotesTheReasonOnce(t *testing.T) {
	actors := []actor{reports("n03", 0, forever), nodeIs(300, "n03", event.NodeStatus{State: event.NodeDown, Reason: "smells of smoke", By: "root"})}
	for job, end := range map[string]event.State{"1": event.StateRequeued, "2": event.StateNodeFail, "3": event.StateRequeued} {
		actors = append(actors, jobOn(0, job, event.StateRunning, "n03"), jobOn(300, job, end))
	}
	o := play(scene(1200, append(actors, raises(301, "3", event.ClassNodeFailure, "CANCELLED DUE TO NODE FAILURE"), nodeIs(900, "n03", drained))...))
	o.only(t, "node_down", "Jobs 1, 2 and 3: n03 is down")
	o.expect(t, "u1 opened node_down", "u2 opened node_down", "u3 opened node_down", "oncall opened node_down", "oncall resolved node_down unknown")
	o.says(t, "u2", "smells of smoke", "set down by root", "!u1")
}

func TestAnIdleNodeThatIsDownIsNewsOnlyIfNobodyKnew(t *testing.T) {
	longDead, byHand := dead, event.NodeStatus{State: event.NodeDown, Reason: "new DIMM", By: "root"}
	longDead.Since = at(-86400)
	o := play(scene(600, nodeIs(0, "n01", longDead), nodeIs(0, "n02", up), nodeIs(100, "n02", byHand), nodeIs(0, "n03", up), nodeIs(100, "n03", longDead),
		nodeIs(200, "n03", longDead), nodeIs(300, "n01", up)))
	if i := o.only(t, "node_down", "n03 is down"); i.Severity != event.Warning {
		t.Errorf("it is %s", i.Severity)
	}
	o.expect(t, "oncall opened node_down")
}

func TestARackThatGoesDownIsOneIncidentUntilItsLastNodeIsBack(t *testing.T) {
	var actors []actor
	for n := range 8 {
		node, job := fmt.Sprint("n", n), fmt.Sprint(n/2)
		actors = append(actors, jobOn(0, job, event.StateRunning, node, fmt.Sprint("n", n^1)), reports(node, 0, 300+n), jobOn(600, job, event.StateRequeued),
			nodeIs(600+n, node, dead), nodeIs(900+50*n, node, up), reports(node, 890+50*n, forever))
	}
	o := play(scene(1500, actors...))
	if i := o.only(t, "node_down", "Jobs 0, 1 and 2 more: n0 is down, like 7 more nodes"); len(i.Nodes()) != 8 || !i.Resolved.Equal(at(1250)) {
		t.Errorf("it is on %v until %v", i.Nodes(), i.Resolved)
	}
	o.to("oncall").expect(t, "oncall opened telemetry_lost", "oncall updated node_down", "oncall resolved node_down recovered")
}

func TestACrashKnowsItsNodes(t *testing.T) {
	const ecc = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
	crash := func(more actor, nodes ...string) outcome {
		return play(scene(200, jobOn(0, "1", event.StateRunning, nodes...), raises(100, "1", event.ClassECC, ecc), jobOn(101, "1", event.StateFailed), more))
	}
	silence := func(node string) actor {
		return once(5, event.Event{Type: event.TypeCommand, Node: node, Command: &event.Command{Action: event.ActionSilence, ID: "s", Operator: true, Until: at(999)}})
	}
	o := crash(silence("n09"), "n03")
	o.says(t, "oncall", "Drain n03,")
	o = crash(silence("n09"), "n03", "n04")
	o.says(t, "oncall", "nodes it is: n03 or n04. Drain")
	o = crash(silence("n09"))
	o.says(t, "oncall", "The node is not known")
	var wide []string
	for n := range 100 {
		wide = append(wide, fmt.Sprint("n", 100+n))
	}
	for _, nodes := range [][]string{{"n03"}, {"n03", "n04"}, wide} {
		o = crash(silence(nodes[len(nodes)-1]), nodes...)
		o.expect(t)
		for _, i := range o.incidents {
			if !slices.Equal(i.Nodes(), nodes[:min(len(nodes), event.MaxFindingNodes)]) {
				t.Errorf("the crash is on %v, want %v", i.Nodes(), nodes)
			}
		}
	}
}

func TestJobsThatLoseOneNodeAreToldOnce(t *testing.T) {
	const cancelled = "CANCELLED DUE TO NODE FAILURE"
	lost := []actor{nodeIs(0, "n03", up), jobOn(0, "3", event.StateRunning, "n02", "n03")}
	for _, job := range []string{"1", "2"} {
		lost = append(lost, jobOn(0, job, event.StateRunning, "n03"))
	}
	for _, job := range []string{"1", "2", "3"} {
		lost = append(lost, raises(300, job, event.ClassNodeFailure, cancelled), jobOn(312, job, event.StateNodeFail))
	}
	o := play(scene(600, append(lost, nodeIs(312, "n03", event.NodeStatus{State: event.NodeDown, Reason: "smoke", By: "root", Since: at(300)}))...))
	o.expect(t, "u1 opened node_down", "u2 opened node_down", "u3 opened node_down", "oncall opened node_down")
	o.says(t, "oncall", "smoke", "See to the reason", "!find out why")

	// The node is back before the scheduler is asked.
	o = play(scene(600, lost...))
	o.only(t, "training_crashed", "Jobs 1, 2 and 3 lost the node n03")
	o.expect(t, "u1 opened training_crashed", "u2 opened training_crashed", "u3 opened training_crashed", "oncall opened training_crashed")
	o.says(t, "u1", "Job 1 lost a node", "!u2")
}

func TestJobsThatLoseNodesApartAreApart(t *testing.T) {
	o := play(scene(900, jobOn(0, "1", event.StateRunning, "n03"), jobOn(0, "2", event.StateRunning, "n04"), jobOn(400, "3", event.StateRunning, "n03"),
		jobOn(300, "1", event.StateNodeFail), jobOn(300, "2", event.StateNodeFail), jobOn(600, "3", event.StateNodeFail)))
	o.to("oncall").expect(t, slices.Repeat([]string{"oncall opened training_crashed"}, 3)...)
}

func TestADrainedNodeThatDiesUnderAJobIsDown(t *testing.T) {
	for state, title := range map[event.State]string{event.StateRequeued: "Job 1 was requeued", event.StateNodeFail: "Job 1 lost a node"} {
		for end := 600; end < 605; end++ {
			o := play(scene(1500, nodeIs(0, "n03", up), jobOn(0, "1", event.StateRunning, "n03"), reports("n03", 0, 300), nodeIs(100, "n03", drained),
				jobOn(end, "1", state), reports("n03", 1200, forever)))
			o.only(t, "node_down", title+": n03 is down")
			o.says(t, "u1", "n03 is down", "!out of service")
			o.to("oncall").expect(t, "oncall opened telemetry_lost", "oncall updated node_down", "oncall resolved node_down recovered")
		}
	}
	died := drained
	died.State, died.Unresponsive = event.NodeDown, true
	o := play(scene(900, jobOn(0, "1", event.StateRunning, "n03"), nodeIs(100, "n03", drained), nodeIs(600, "n03", died), jobOn(600, "1", event.StateRequeued)))
	o.says(t, "oncall", "n03 is down", "!set down by")
}

func TestStepsClearASilentNodeUnlessTheSchedulerMissesItToo(t *testing.T) {
	stepping := []actor{jobOn(0, "1", event.StateRunning, "n03"), reports("n03", 0, 300), logSteps("1", 2, 0, 600), jobOn(600, "1", event.StateRequeued)}
	o := play(scene(900, stepping...))
	o.expect(t, "oncall opened telemetry_lost")
	o.says(t, "oncall", "n03 has stopped reporting", "!may be down")

	o = play(scene(900, append(stepping, nodeIs(400, "n03", event.NodeStatus{State: event.NodeUp, Unresponsive: true}), nodeIs(600, "n03", dead))...))
	o.only(t, "node_down", "Job 1 was requeued: n03 is down")
	o.to("u1").expect(t, "u1 opened node_down", "u1 resolved node_down job_ended")
	o.says(t, "u1", "!only its reports")
}

func TestABusyNodeThatFallsSilentMayBeDown(t *testing.T) {
	o := play(scene(400, jobOn(0, "1", event.StateRunning, "n03"), reports("n03", 0, 300)))
	o.says(t, "oncall", "n03 has stopped answering and may be down", "Either the node is down", "!gap in monitoring")
	o = play(scene(400, reports("n03", 0, 300)))
	o.says(t, "oncall", "n03 has stopped reporting", "!may be down")
}

func TestAnIdleNodeThatFlapsIsOneIncidentUntilItHurtsAJob(t *testing.T) {
	flaps := []actor{nodeIs(0, "n03", up)}
	for n := range 6 {
		flaps = append(flaps, nodeIs(300+500*n, "n03", dead), nodeIs(400+500*n, "n03", up))
	}
	o := play(scene(3600, flaps...))
	o.only(t, "node_down", "n03 is down")
	o.expect(t, "oncall opened node_down", "oncall resolved node_down recovered")
	o = play(scene(3600, append(flaps, jobOn(3000, "1", event.StateRunning, "n03"), nodeIs(3300, "n03", dead), jobOn(3300, "1", event.StateRequeued))...))
	o.says(t, "oncall", "[Critical] Job 1 was requeued: n03 is down")
}

func TestWorkOnAnEmptyNodeIsOnlyRecorded(t *testing.T) {
	cable := every(10, 0, forever, func(second int, add func(event.Event)) {
		link := event.Value{Signal: event.NetLinkUp, Number: 1}
		if second > 300 && second < 900 {
			link.Number = 0
		}
		add(event.Event{Type: event.TypeDevice, Node: "n03", Device: "mlx5_0/1", Values: event.Values{link}})
	})
	xid := once(400, event.Event{Type: event.TypeDevice, Node: "n03", Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: 79}}})
	for name, c := range map[string]struct {
		actors []actor
		pages  bool
	}{
		"drained":                  {[]actor{nodeIs(60, "n03", drained)}, false},
		"in maintenance":           {[]actor{nodeIs(60, "n03", event.NodeStatus{State: event.NodeMaintenance})}, false},
		"resumed once it is whole": {[]actor{nodeIs(60, "n03", drained), nodeIs(910, "n03", up)}, false},
		"resumed too soon":         {[]actor{nodeIs(60, "n03", drained), nodeIs(600, "n03", up)}, true},
		"drained for the fault":    {[]actor{nodeIs(330, "n03", drained)}, true},
		"a job is left":            {[]actor{nodeIs(60, "n03", drained), jobOn(0, "1", event.StateRunning, "n03")}, true},
		"a GPU needs a reset":      {[]actor{nodeIs(60, "n03", drained), xid}, true},
	} {
		o := play(scene(1200, append(c.actors, nodeIs(0, "n03", up), cable)...))
		if len(o.incidents) == 0 || len(o.to("oncall").deliveries) > 0 != c.pages {
			t.Errorf("%s: %d incidents, and %q", name, len(o.incidents), o.mails())
		}
	}
}
