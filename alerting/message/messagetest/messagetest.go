// Package messagetest makes deliveries for the tests of the channels.
package messagetest

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Hostile is text that means something in Slack, HTML, a mail header and a terminal.
const Hostile = "<!channel> <b>&</b> ```\r\nBcc: eve@example.org\x1b[2J\u202e"

// Composer has the built-in runbooks and links, and writes times in UTC.
func Composer(t testing.TB) message.Composer {
	t.Helper()
	library, err := runbooks.Load(runbooks.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	return message.Composer{Runbooks: library, Zone: time.UTC, Links: func(_ notify.Delivery, i *incident.Incident) message.Links {
		page := "https://jobwatch.example.org/incidents/" + i.ID + "?for=u1001&sig=c2lnbmVk"
		return message.Links{Incident: page, Acknowledge: page + "#acknowledge", Mute: page + "#mute"}
	}}
}

// Throttled tells a job's owner that a hot GPU slows it. With ReasonResolved, it has recovered.
func Throttled(to recipient.Recipient, reason notify.Reason) notify.Delivery {
	onset := time.Date(2026, 3, 2, 10, 20, 10, 0, time.UTC)
	i := &incident.Incident{
		ID: "7f3a9c21", State: incident.StateOpen, Severity: event.Warning, Opened: onset.Add(30 * time.Second),
		Title: "Job 4242 is 38% slower: GPU 1 on n01 is thermally throttled", Infrastructure: true, GPUHoursLost: 0.38, Repeats: 2,
		Jobs:  []incident.Job{{Job: "4242", Name: "pretrain", User: "u1001", Account: "vision", LastStep: new(int64(1040))}},
		Cause: incident.Cause{Kind: "gpu_throttling", Node: "n01", Device: "1"},
		Findings: []event.Finding{{
			Kind: "gpu_throttling", Effect: event.SlowGPU, Blame: event.BlameCluster, Node: "n01", Device: "1", Family: event.FamilyGPU, Onset: onset,
			Headline: "GPU 1 on n01 is thermally throttled", Summary: "Its clock is 1,230 MHz at 91 °C, against the usual 1,980 MHz.",
		}, {
			Kind: "step_slowdown", Effect: event.SlowSteps, Blame: event.BlameUnknown, Job: "4242", Onset: onset.Add(2 * time.Second),
			Headline: "is 38% slower", Summary: "Steps take 1.66 s, against the usual 1.20 s.",
		}},
		Recipients: []incident.Told{{Recipient: to, Why: []string{"owner of job 4242"}}},
		Runbook:    "https://jobwatch.example.org/runbooks/gpu_throttling",
	}
	if reason == notify.ReasonResolved {
		i.State, i.Outcome, i.Resolved = incident.StateResolved, incident.OutcomeRecovered, onset.Add(21*time.Minute)
	}
	return notify.Delivery{
		ID: to.To + "/" + string(reason), Created: onset.Add(time.Minute), Recipient: to, Viewer: incident.Viewer{User: "u1001"},
		Reason: reason, Thread: i.ID, Incident: i,
	}
}

// Crowded has 200 jobs and 500 findings, with text in every field that comes from outside.
func Crowded(to recipient.Recipient, reason notify.Reason, text string) notify.Delivery {
	d := Throttled(to, reason)
	i := d.Incident
	i.Title, i.Cluster, i.Acknowledged = text, text, &incident.Mark{By: text, Note: text}
	i.Recipients[0].Why = []string{text}
	d.Undelivered = []incident.Told{{Recipient: recipient.Recipient{Channel: text, To: text}, Error: text}}
	i.Jobs, i.Findings = nil, nil
	for n := range 200 {
		i.Jobs = append(i.Jobs, incident.Job{Job: fmt.Sprint(n, text), Name: text, User: text, Account: text})
	}
	for n := range 500 {
		i.Findings = append(i.Findings, event.Finding{
			Kind: "metadata_stall", Node: fmt.Sprint(n, text), Device: text, Headline: text, Summary: text, Quote: text,
		})
	}
	if reason == notify.ReasonDigest {
		d.Incident, d.Thread = nil, ""
		for range 30 {
			d.Digest = append(d.Digest, *i)
		}
	}
	if reason == notify.ReasonFinished {
		d = Finished(to)
		a := &d.Finished.Jobs[0].Account
		a.Job, a.Name, a.Summary, a.Quote, a.Advice, a.Node, a.Log, a.LastCheckpoint = text, text, text, text, text, text, text, text
		a.Nodes, d.Finished.Why = slices.Repeat([]string{text}, 500), []string{text}
	}
	return d
}

// Finished tells a job's owner that it has completed.
func Finished(to recipient.Recipient) notify.Delivery {
	ended := time.Date(2026, 3, 2, 13, 20, 0, 0, time.UTC)
	job := notify.FinishedJob{Started: ended.Add(-3 * time.Hour), Ended: ended, Account: account.Account{
		Job: "25_1", Name: "pretrain", Outcome: account.Completed, Summary: "completed", Nodes: []string{"n01", "n02"},
		LastStep: new(int64(1000)), PlannedSteps: 1000, LastCheckpoint: "/scratch/step-1000.pt", Log: "/home/u1001/slurm-25_1.out",
	}}
	return notify.Delivery{ID: to.To + "/finished", Created: ended, Recipient: to, Reason: notify.ReasonFinished, Finished: &notify.Finished{
		Jobs: []notify.FinishedJob{job}, Outcomes: map[account.Outcome]int{account.Completed: 1}, Why: []string{"owner of job 25_1"},
	}}
}

// Reasons lists every reason.
func Reasons() []notify.Reason {
	return []notify.Reason{
		notify.ReasonOpened, notify.ReasonUpdated, notify.ReasonEdited, notify.ReasonRefreshed, notify.ReasonReminder,
		notify.ReasonEscalated, notify.ReasonFallback, notify.ReasonResolved, notify.ReasonDigest, notify.ReasonFinished,
	}
}

// Contains fails the test for each part that the text lacks.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// Lacks fails the test for each part that the text has.
func Lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q should not be in:\n%s", part, text)
		}
	}
}
