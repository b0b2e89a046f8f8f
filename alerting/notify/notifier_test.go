package notify

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func stalledWorld(t *testing.T, change ...func(*event.JobSpec)) (*world, event.Finding) {
	w := newWorld(t)
	w.Start("1", "vision", on("n01:0"), change...)
	stall := w.InJob("training_stalled", "1", "has stalled")
	w.Report(stall)
	return w, stall
}

func TestTheJobEndedIsNotRecovered(t *testing.T) {
	w, _ := stalledWorld(t)
	w.expect(soon, "u1 opened", "#vision opened")
	w.end("1", event.StateCancelled)
	w.expect(soon, "u1 resolved", "#vision resolved")
	equal(t, "the outcome", w.lastTo("#vision").Incident.Outcome, incident.OutcomeJobEnded)
}

func TestACrashAndTheEndThatFollowsAreOneMessage(t *testing.T) {
	w := newWorld(t)
	w.Start("1", "vision", on("n01:0"))
	w.Report(w.Crash("1", event.ClassCUDAOOM))
	w.expect(soon, "u1 opened", "#vision opened")
	w.end("1", event.StateFailed)
	w.expect(time.Minute)
	equal(t, "the post's state", w.lastTo("#vision").Incident.State, incident.StateResolved)
}

func TestAStallFoundAfterTheJobHadEndedIsNotSent(t *testing.T) {
	w, _ := stalledWorld(t)
	w.State.Timeline.Record(&event.Event{Job: "1", Time: w.Now, Spec: &event.JobSpec{State: event.StateCompleted, Ended: w.Now.Add(-25 * time.Second)}})
	w.expect(time.Minute)
}

func TestAFaultThatIsOverBeforeItIsSentIsOneMessage(t *testing.T) {
	w, stall := stalledWorld(t)
	w.close(stall)
	w.expect(time.Minute, "u1 opened", "#vision opened")
}

func TestWhoHearsOfWhat(t *testing.T) {
	for name, c := range map[string]struct {
		findings func(w *world) []event.Finding
		want     []string
	}{
		"an idle GPU's fault": {func(w *world) []event.Finding { return []event.Finding{w.Throttled("n01", "5")} }, []string{"#oncall opened"}},
		"a job with no owner": {func(w *world) []event.Finding { return []event.Finding{w.Crash("9", event.ClassCUDAOOM)} }, []string{"#oncall opened"}},
		"a silent node": {func(w *world) []event.Finding {
			return []event.Finding{w.OnDevice("telemetry_lost", "", "n01", "")}
		}, []string{"#oncall opened"}},
		"a collector of several jobs": {func(w *world) []event.Finding {
			return []event.Finding{w.InJob("telemetry_lost", "1", ""), w.InJob("telemetry_lost", "2", "")}
		}, []string{"#oncall opened"}},
		"one silent SDK": {func(w *world) []event.Finding {
			return []event.Finding{w.InJob("telemetry_lost", "1", "")}
		}, []string{"#oncall opened", "u1 opened", "#vision opened"}},
		"an application's Xid": {func(w *world) []event.Finding {
			xid := w.OnDevice("gpu_fault", event.FamilyGPU, "n01", "0")
			xid.OwnFault = true
			return []event.Finding{xid}
		}, []string{"u1 opened", "#vision opened"}},
		"something for the record": {func(w *world) []event.Finding {
			blip := w.InJob("loss_spike", "1", "")
			blip.Severity = event.Info
			return []event.Finding{blip}
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Start("1", "vision", on("n01:0"))
			w.Start("2", "speech", on("n01:1"))
			w.Report(c.findings(w)...)
			w.expect(time.Minute, c.want...)
		})
	}
}

func TestWithNoContactsTheTerminalIsTold(t *testing.T) {
	w, _ := stalledWorld(t)
	w.settings = route.DefaultSettings()
	w.expect(soon, "operators opened")
}

func TestADirectMessageIsListedOnlyOnceItHasArrived(t *testing.T) {
	for action, listed := range map[event.Action]int{event.ActionDelivered: 3, event.ActionUndeliverable: 2} {
		w, _ := stalledWorld(t)
		w.settings.Site.DirectMessages = true
		w.expect(soon, "u1 opened", "u1 opened", "#vision opened")
		w.command("", event.Command{Action: action, ID: w.sent[slices.IndexFunc(w.sent, func(d Delivery) bool { return d.Optional })].ID})
		w.expect(soon)
		equal(t, "the recipients", len(w.Incidents(1)[0].Recipients), listed)
	}
}

func TestSubscribersChooseKindsAndSeverities(t *testing.T) {
	w, _ := stalledWorld(t, func(s *event.JobSpec) { s.Comment = "run 7; jobwatch:slack=#runs,email=bad address" })
	subscribe := func(to string, c event.Command) {
		c.Action, c.Channel, c.To = event.ActionSubscribe, recipient.ChannelEmail, to+"@example.org"
		w.command("1", c)
	}
	subscribe("all", event.Command{Severity: event.Info})
	subscribe("loss", event.Command{Kinds: []event.Kind{"loss_spike"}})
	subscribe("gone", event.Command{})
	w.command("1", event.Command{Action: event.ActionUnsubscribe, Channel: recipient.ChannelEmail, To: "gone@example.org"})
	w.expect(soon, "u1 opened", "#vision opened", "#runs opened", "all opened")
	blip := w.InJob("loss_spike", "1", "")
	blip.Severity = event.Info
	w.Report(blip)
	w.expect(soon, "all opened")
}

func TestACommentMutes(t *testing.T) {
	for comment, muted := range map[string]bool{
		"jobwatch:mute": true, "JobWatch: mute=gpu_idle+training_stalled": true, "jobwatch:mute=gpu_idle": false, "mute": false, "jobwatch is fun, mute": false,
	} {
		w, _ := stalledWorld(t, func(s *event.JobSpec) { s.Comment = comment })
		w.Pass(soon)
		equal(t, comment+" mutes", len(w.sent) == 0, muted)
	}
}

func TestAUsersSilenceMutesTheirJobAloneAndOnlyForItsTime(t *testing.T) {
	w := newWorld(t)
	w.Start("1", "vision", on("n01:0"))
	w.Start("2", "speech", on("n01:1"))
	w.command("1", event.Command{Action: event.ActionSilence, ID: "s", By: "u1", Until: w.Now.Add(time.Minute)})
	w.Report(w.OnDevice("retransmit_spike", event.FamilyNetwork, "n01", "tcp"))
	w.expect(soon, "u2 opened", "#speech opened", "#oncall opened")
	w.expect(time.Minute, "u1 opened", "#vision opened")
}

func TestAFaultThatEndsWhileMutedIsNeverSent(t *testing.T) {
	w := newWorld(t)
	w.notifier.Silence(&event.Event{Node: "n01", Command: &event.Command{Action: event.ActionSilence, Operator: true, Until: w.Now.Add(time.Minute)}}, w.Now)
	muted := w.Throttled("n01", "0")
	w.Report(muted, w.Throttled("n02", "0"))
	w.expect(soon, "#oncall opened")
	w.close(muted)
	w.expect(5 * time.Minute)
}

func TestShadowModeRecordsAndTellsNoUser(t *testing.T) {
	w := newWorld(t)
	w.settings.Shadow = true
	w.Start("1", "vision", on("n01:0"))
	w.Report(w.Throttled("n01", "0"))
	w.expect(soon, "#oncall opened")
	equal(t, "the owner's status", w.Incidents(1)[0].Recipients[0].Status, incident.StatusShadow)
}

func TestAcknowledgingIsNotSilencing(t *testing.T) {
	w, stall := stalledWorld(t)
	w.settings.Alerts.RemindEvery = time.Hour
	w.settings.Accounts["vision"] = route.Contact{Escalation: &route.Contact{Slack: route.List{"#lead"}}}
	w.expect(14*time.Minute, "u1 opened")
	w.expect(2*time.Minute, "#lead escalated")
	w.expect(46*time.Minute, "u1 reminder")
	w.command("", event.Command{Action: event.ActionAcknowledge, Incident: w.Incidents(1)[0].ID, By: "u1"})
	acknowledged := w.Now
	w.expect(3 * time.Hour)
	if mark := w.Incidents(1)[0].Acknowledged; mark == nil || mark.By != "u1" || !mark.At.Equal(acknowledged) {
		t.Errorf("the acknowledgement is %+v", mark)
	}
	w.close(stall)
	w.expect(time.Minute, "u1 resolved", "#lead resolved")
	w.Report(w.InJob("training_stalled", "1", "has stalled"))
	w.expect(soon, "u1 opened")
}

func TestAUserCannotAcknowledgeForTheOperatorsOrAnotherAccount(t *testing.T) {
	w := newWorld(t)
	w.settings.Operators.Escalation = &route.Contact{Slack: route.List{"#second"}}
	w.Start("1", "vision", on("n01:0"))
	w.Start("2", "speech", on("n01:1"))
	down := w.OnDevice("link_degraded", event.FamilyNetwork, "n01", "mlx5_0/1")
	down.Severity = event.Critical
	w.Report(down)
	w.expect(soon, "u1 opened", "u2 opened", "#vision opened", "#speech opened", "#oncall opened")
	w.command("", event.Command{Action: event.ActionAcknowledge, Incident: w.Incidents(1)[0].ID, By: "u1"})
	w.expect(4*time.Hour+5*time.Minute, "#second escalated", "#oncall reminder", "u2 reminder", "#speech reminder")
	view, _ := w.Incidents(1)[0].For(incident.Viewer{Accounts: []string{"speech"}})
	if line := fmt.Sprintf("%+v", view); view.Acknowledged != nil || strings.Contains(line, "u1") || strings.Contains(line, "oncall") {
		t.Errorf("the other account sees %s", line)
	}
	if _, ok := w.Incidents(1)[0].For(incident.Viewer{User: "u3", Accounts: []string{"other"}}); ok {
		t.Error("a stranger sees the incident")
	}
}

func TestARestartSendsNothingAgainAndLeaksNoSymptom(t *testing.T) {
	w := newWorld(t)
	w.Start("1", "vision", on("n01:0"))
	slow := w.InJob("step_slowdown", "1", "is slower")
	w.Report(w.Throttled("n01", "0"))
	w.expect(soon, "u1 opened", "#vision opened", "#oncall opened")
	w.Report(slow)
	w.expect(time.Minute)
	w.restart()
	w.Report(slow)
	w.expect(10 * time.Minute)
	equal(t, "the findings", len(w.Incidents(1)[0].Findings), 2)
}

func TestABounceIsRecordedAndPagesNobody(t *testing.T) {
	w, _ := stalledWorld(t)
	w.expect(soon, "u1 opened", "#vision opened")
	w.command("", event.Command{Action: event.ActionUndeliverable, ID: w.lastTo("#vision").ID, Note: "channel_not_found"})
	w.command("", event.Command{Action: event.ActionDelivered, ID: w.lastTo("u1@example.org").ID})
	w.expect(time.Minute)
	told := w.Incidents(1)[0].Recipients
	equal(t, "what is recorded", told[0].Status+" "+told[1].Status+" "+told[1].Error, "delivered failed channel_not_found")
}

func TestACriticalIncidentThatReachedNobodyIsPassedToTheOperatorsOnce(t *testing.T) {
	w, _ := stalledWorld(t)
	w.expect(soon, "u1 opened", "#vision opened")
	for _, to := range []string{"#vision", "u1@example.org"} {
		w.command("", event.Command{Action: event.ActionUndeliverable, ID: w.lastTo(to).ID, Note: "no such address"})
	}
	w.expect(time.Minute, "#oncall fallback")
	w.command("", event.Command{Action: event.ActionDelivered, ID: w.lastTo("#oncall").ID})
	w.expect(5*time.Hour, "u1 reminder", "#vision reminder")
}

func TestAStormCollapsesIntoADigest(t *testing.T) {
	w := newWorld(t)
	for n := range 40 {
		w.Report(w.Throttled(fmt.Sprint("n", n), "0"))
	}
	w.expect(time.Minute, append(slices.Repeat([]string{"#oncall opened"}, 10), "#oncall digest")...)
	equal(t, "the digest's incidents", len(w.lastTo("#oncall").Digest), 30)
	w.command("", event.Command{Action: event.ActionDelivered, ID: w.lastTo("#oncall").ID})
	w.Pass(soon)
	equal(t, "the last one's status", w.Incidents(40)[39].Recipients[0].Status, incident.StatusDelivered)
}

func TestAlertmanagerIsRefreshed(t *testing.T) {
	w := newWorld(t)
	w.settings.Operators, w.settings.Site.Refreshed = route.Contact{Webhook: route.List{"am", "plain"}}, []string{"am"}
	w.Report(w.Throttled("n01", "0"))
	w.expect(90*time.Second, "am opened", "plain opened", "am refreshed")
}
