package message_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var owner = recipient.Recipient{Channel: recipient.ChannelEmail, To: "u1001@example.org"}

func TestAnOwnersFirstMessage(t *testing.T) {
	const want = `Warning: Job 4242 is 38% slower: GPU 1 on n01 is thermally throttled

Probable cause: GPU 1 on n01 is thermally throttled. The fault is in the cluster, so it is probably not your code. The same device was the cause of 2 earlier incidents in the last 90 days.

- Its clock is 1,230 MHz at 91 °C, against the usual 1,980 MHz.
- Steps take 1.66 s, against the usual 1.20 s.

Job: 4242 “pretrain” (u1001, vision)
Where: GPU 1 on n01
When: since 10:20 UTC
Last step: 1040
GPU-hours lost: about 0.38 so far

Next: Your results are not affected. If the slowdown matters, save a checkpoint and resubmit without this node.

Open incident: https://jobwatch.example.org/incidents/7f3a9c21?for=u1001&sig=c2lnbmVk
Runbook: https://jobwatch.example.org/runbooks/gpu_throttling
Acknowledge: https://jobwatch.example.org/incidents/7f3a9c21?for=u1001&sig=c2lnbmVk#acknowledge
Mute: https://jobwatch.example.org/incidents/7f3a9c21?for=u1001&sig=c2lnbmVk#mute

Why you got this: owner of job 4242. Incident 7f3a9c21.
`
	if got := mt.Composer(t).Compose(mt.Throttled(owner, notify.ReasonOpened)).Text(); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestAStandingFaultSaysWhatWillEndItAndWhatDid(t *testing.T) {
	text := func(reason notify.Reason, operator bool, repair event.Repair) string {
		d := mt.Throttled(owner, reason)
		d.Viewer.Operator, d.Incident.Repeats = operator, 0
		f := &d.Incident.Findings[0]
		f.Kind, f.Needs, f.Repair, f.Closed = "gpu_fault", event.NeedsReboot, repair, reason == notify.ReasonResolved
		return mt.Composer(t).Compose(d).Text()
	}
	mt.Contains(t, text(notify.ReasonOpened, true, event.Repair{}), "reboot or power-cycle", "until a reboot is seen, or you run: jobwatch repaired n01")
	mt.Lacks(t, text(notify.ReasonOpened, false, event.Repair{}), "jobwatch repaired")
	for repair, want := range map[event.Repair]string{
		{Evidence: event.EvidenceReboot}:                                "Repaired at 10:41 UTC: the node was rebooted.",
		{Evidence: event.EvidenceOperator, By: "eve", Note: "reseated"}: "Repaired at 10:41 UTC: eve says so (reseated).",
	} {
		ending := text(notify.ReasonResolved, true, repair)
		mt.Contains(t, ending, want, "return it to service")
		mt.Lacks(t, ending, "Recovered", "nothing to do")
	}
}

func TestEachReasonAndOutcome(t *testing.T) {
	const title = "Job 4242 is 38% slower: GPU 1 on n01 is thermally throttled"
	const open, over = " (since 10:20 UTC)", " (from 10:20 UTC, for 21 min)"
	for _, c := range []struct {
		reason             notify.Reason
		outcome            string
		subject, say, omit string
	}{
		{notify.ReasonUpdated, "", "[Warning, update] " + title + open, "has changed", "Recovered"},
		{notify.ReasonReminder, "", "[Warning, still open] " + title + open, "still going on", "Recovered"},
		{notify.ReasonEscalated, "", "[Warning, escalated] " + title + open, "escalated to you", "Recovered"},
		{notify.ReasonFallback, "", "[Undelivered] " + title + open, "to #vision by slack (is_archived)", "Recovered"},
		{notify.ReasonResolved, incident.OutcomeRecovered, "[Recovered] " + title + over, "cleared at 10:41 UTC", "Acknowledge"},
		{notify.ReasonResolved, incident.OutcomeJobEnded, "[Job ended] " + title + over, "not seen to clear", "ecovered"},
		{notify.ReasonResolved, incident.OutcomeUnknown, "[Outcome unknown] " + title + over, "may still be there", "ecovered"},
		{notify.ReasonOpened, incident.OutcomeRecovered, "[Warning, recovered] " + title + over, "1,230 MHz", "so far"},
		{notify.ReasonOpened, incident.OutcomeJobEnded, "[Warning, job ended] " + title + over, "1,230 MHz", "Mute"},
	} {
		d := mt.Throttled(owner, c.reason)
		if c.outcome != "" {
			d = mt.Throttled(owner, notify.ReasonResolved)
			d.Reason, d.Incident.Outcome = c.reason, c.outcome
		}
		d.Undelivered = []incident.Told{{Recipient: recipient.Recipient{Channel: "slack", To: "#vision"}, Error: "is_archived"}}
		m := mt.Composer(t).Compose(d)
		if m.Subject != c.subject {
			t.Errorf("subject %q, want %q", m.Subject, c.subject)
		}
		mt.Contains(t, m.Text(), c.say)
		mt.Lacks(t, m.Text(), c.omit)
	}
}

func TestACrashThatEndedItsJobIsStillACrash(t *testing.T) {
	d := mt.Throttled(owner, notify.ReasonResolved)
	i := d.Incident
	d.Reason, i.Outcome, i.Severity, i.Infrastructure, i.Repeats = notify.ReasonOpened, incident.OutcomeJobEnded, event.Critical, false, 0
	i.Title, i.Jobs[0].State = "Job 4242 ran out of GPU memory", event.StateFailed
	i.Findings = []event.Finding{{
		Kind: "training_crashed", Effect: event.Crashed, Variant: string(event.ClassCUDAOOM), Job: "4242", Rank: new(0), Node: "n01", Device: "3",
		Headline: "ran out of GPU memory", Advice: "Lower the micro-batch size.", Quote: "Traceback:\n" + strings.Repeat("  File train.py\n", 50) + "OutOfMemoryError",
	}}
	m := mt.Composer(t).Compose(d)
	if want := "[Critical] Job 4242 ran out of GPU memory (at 10:20 UTC)"; m.Subject != want {
		t.Errorf("subject %q, want %q", m.Subject, want)
	}
	mt.Contains(t, m.Text(), "(failed)", "> Traceback:", "> OutOfMemoryError", "rank 0, GPU 3 on n01", "micro-batch")
	mt.Lacks(t, m.Text(), "not your code", "Probable cause")
}

func TestOperatorsGetTheirOwnNextStep(t *testing.T) {
	d := mt.Throttled(owner, notify.ReasonOpened)
	d.Viewer = incident.Viewer{Operator: true}
	text := mt.Composer(t).Compose(d).Text()
	mt.Contains(t, text, "drain n01 if")
	mt.Lacks(t, text, "your code", "resubmit")
}

func TestTheSuspectIsNamedOnlyToThoseWhoSeeIt(t *testing.T) {
	d := mt.Throttled(owner, notify.ReasonOpened)
	d.Incident.Findings[0].Suspect = "9999"
	mt.Lacks(t, mt.Composer(t).Compose(d).Text(), "9999")
	d.Incident.Findings[0].Suspect = "4242"
	text := mt.Composer(t).Compose(d).Text()
	mt.Contains(t, text, "probably comes from job 4242")
	mt.Lacks(t, text, "not your code")
}

func TestSubjectNamesTheJobAndSinceWhen(t *testing.T) {
	d := mt.Throttled(owner, notify.ReasonOpened)
	d.Created = d.Created.Add(24 * time.Hour)
	mt.Contains(t, message.Composer{Zone: time.FixedZone("CET", 3600)}.Compose(d).Subject, "Job 4242 is 38% slower: GPU 1", "(since 2 Mar 11:20 CET)")

	d.Incident.Opened, d.Incident.Findings = time.Time{}, []event.Finding{{Kind: "loss_spike", OnsetStep: new(int64(70))}}
	mt.Contains(t, message.Composer{}.Compose(d).Subject, "(since step 70)")
}

func TestALoneCauseIsRepeatedOnlyWhenTheTitleSumsUpSeveralNodes(t *testing.T) {
	d := mt.Throttled(owner, notify.ReasonOpened)
	cause := d.Incident.Findings[0]
	cause.Subject = "GPU 1"
	d.Incident.Title, d.Incident.Findings = "Worded in any other way", []event.Finding{cause}
	mt.Lacks(t, message.Composer{}.Compose(d).Verdict, "Probable cause")

	cause.Node = "n02"
	d.Incident.Findings = append(d.Incident.Findings, cause)
	mt.Contains(t, message.Composer{}.Compose(d).Verdict, "Probable cause: GPU 1 on n01")
}

func TestAJobsOwnCauseIsNotRepeatedAfterATitleThatSaysNoMore(t *testing.T) {
	d := mt.Throttled(owner, notify.ReasonOpened)
	d.Incident.Title, d.Incident.Findings = "Job 4242 has a loss of NaN", []event.Finding{
		{Kind: "loss_nonfinite", Job: "4242", Headline: "has a loss of NaN"}, {Kind: "loss_spike", Job: "4242", Headline: "has a loss spike"},
	}
	mt.Lacks(t, message.Composer{}.Compose(d).Verdict, "Probable cause")
}

func TestANodeThatJobwatchDrainedIsNotToBeDrainedAgain(t *testing.T) {
	d := mt.Throttled(owner, notify.ReasonOpened)
	d.Viewer.Operator, d.Incident.Findings = true, []event.Finding{{Kind: "link_degraded", Node: "n01"}}
	for status, want := range map[event.ActStatus]string{event.ActDone: "Check the port's", event.ActHeld: "Drain n01, check the port's"} {
		d.Incident.Actions = []event.ActRecord{{Act: event.ActDrain, Node: "n01", Status: status}}
		mt.Contains(t, mt.Composer(t).Compose(d).Text(), "Next: "+want)
	}
}

func TestTerminalWithNoServer(t *testing.T) {
	d := mt.Throttled(owner, notify.ReasonOpened)
	d.Incident.Runbook = "jobwatch runbook gpu_throttling"
	shown := message.Composer{}.Compose(d).Terminal()
	mt.Contains(t, shown, "jobwatch: [Warning] Job 4242", "Not sent to u1001@example.org", "Runbook: jobwatch runbook gpu_throttling")
	mt.Lacks(t, shown, "http", "Acknowledge")
}

func TestDigestPutsTheWorstFirst(t *testing.T) {
	d := notify.Delivery{Reason: notify.ReasonDigest}
	for range 40 {
		d.Digest = append(d.Digest, *mt.Throttled(owner, notify.ReasonResolved).Incident)
	}
	d.Digest = append(d.Digest, incident.Incident{ID: "last", State: incident.StateOpen, Severity: event.Critical, Title: "Job 7 has stalled"})
	m := mt.Composer(t).Compose(d)
	mt.Contains(t, m.Subject, "41 incidents, 1 still open", "Job 7 has stalled")
	mt.Contains(t, m.Items[0].Link, "/incidents/last")
	mt.Contains(t, m.Text(), "And 26 more incidents.")
	d.Unlisted = notify.Unlisted{Incidents: 100, Open: 7}
	mt.Contains(t, mt.Composer(t).Compose(d).Text(), "141 incidents, 8 still open", "And 126 more incidents.")
}

func TestACrowdStaysShort(t *testing.T) {
	d := mt.Crowded(owner, notify.ReasonOpened, "x")
	d.Incident.MoreJobs, d.Incident.MoreFindings, d.Incident.Hint = 100, 1000, "which points at one switch"
	d.Incident.Findings[499] = event.Finding{Kind: "training_stalled", Job: "7", Summary: "No step for 70 s."}
	text := mt.Composer(t).Compose(d).Text()
	mt.Contains(t, text, "one switch", "- x on 0x: x.\n- Job 7: No step for 70 s.\n- And 1498 more findings.", "Jobs: 300", "And 292 more jobs.")
	if lines := strings.Count(text, "\n"); lines > 45 {
		t.Errorf("%d lines:\n%s", lines, text)
	}
}

func TestAnyTextGivesAShortPrintableMessage(t *testing.T) {
	composer := mt.Composer(t)
	rapid.Check(t, func(t *rapid.T) {
		piece := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{mt.Hostile, "\xff\x9b", "\u2028\u0085"})).Draw(t, "piece")
		d := mt.Crowded(owner, rapid.SampledFrom(mt.Reasons()).Draw(t, "reason"), strings.Repeat(piece, rapid.IntRange(0, 10).Draw(t, "times")))
		d.Digest = d.Digest[:min(len(d.Digest), 2)]
		m := composer.Compose(d)
		unsafe := func(r rune) bool { return r != '\n' && unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }
		if shown := m.Terminal(); !utf8.ValidString(shown) || strings.ContainsFunc(shown, unsafe) || utf8.RuneCountInString(shown) > 12000 {
			t.Fatalf("terminal got %q", shown)
		}
		if strings.Contains(m.Subject, "\n") || utf8.RuneCountInString(m.Subject) > 450 {
			t.Fatalf("subject %q", m.Subject)
		}
	})
}

func TestABadChartCostsOnlyTheChart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		for name, draw := range map[string]func() ([]byte, error){
			"png":   func() ([]byte, error) { return []byte("png"), nil },
			"fails": func() ([]byte, error) { return []byte("half"), errors.New("no data") },
			"stuck": func() ([]byte, error) { <-release; return nil, nil },
			"panic": func() ([]byte, error) { panic("empty range") },
		} {
			composer := message.Composer{Chart: func(context.Context, notify.Delivery) ([]byte, error) { return draw() }}
			if got := composer.Compose(mt.Throttled(owner, notify.ReasonOpened)).Chart(t.Context(), time.Second); (got != nil) != (name == "png") {
				t.Errorf("%s: got %q", name, got)
			}
		}
	})
}
