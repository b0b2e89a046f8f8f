package report_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

func TestAWeeklyMailHasItsOwnAccountAndWeekAlone(t *testing.T) {
	to := time.Date(2026, 3, 9, 8, 0, 0, 0, time.UTC)
	made := func(kind event.Kind, daysAgo int, jobs ...incident.Job) incident.Incident {
		opened := to.AddDate(0, 0, -daysAgo)
		return incident.Incident{Opened: opened, Jobs: jobs, Findings: []event.Finding{{Kind: kind, Severity: event.Warning, Detected: opened}}}
	}
	job := func(user, account string, lost float64) incident.Job {
		return incident.Job{User: user, Account: account, GPUHoursLost: lost, Findings: []int{0}}
	}
	falseAlarm := made("straggler", 1, job("ann", "vision", 100), job("di", "quiet", 100))
	falseAlarm.AddMark(incident.Mark{Action: event.ActionFalseAlarm, Operator: true})
	incidents := []incident.Incident{
		made("storage_slow", 2, job("ann", "vision", 1), job("bob", "vision", 2), job("cy", "speech", 50)),
		made("gpu_idle", 7, job("ann", "vision", 4)), made("gpu_idle", 8, job("ann", "vision", 8)), made("gpu_idle", 0, job("ann", "vision", 16)), falseAlarm,
	}
	routing := route.Settings{Site: route.Site{MailDomain: "example.org"}, Accounts: map[string]route.Contact{
		"vision": {Weekly: true, Coordinators: true, Email: route.List{"lead@example.org"}},
		"quiet":  {Weekly: true, Email: route.List{"quiet@example.org"}},
		"*":      {Email: route.List{"all@example.org"}},
	}}
	mails := func() (got []string) {
		week := report.Week{Routing: &routing, From: to.AddDate(0, 0, -7), To: to}
		for _, i := range incidents {
			week.Add(i)
		}
		for _, mail := range week.Mails(func(account, _ string) event.Answers {
			return event.Answers{{Question: event.Question{Account: account}, Values: []string{"co", "lead"}}}
		}) {
			got = append(got, fmt.Sprint(mail.To, mail.Weekly.Total, mail.Weekly.Causes, mail.Weekly.Users))
		}
		return got
	}
	const figures = "{ 2 7} [{gpu_idle 1 4} {storage_slow 1 3}] [{ann 2 5} {bob 1 2}]"
	if got := mails(); !slices.Equal(got, []string{"co@example.org" + figures, "lead@example.org" + figures}) {
		t.Errorf("got %q", got)
	}
	if routing.Shadow = true; mails() != nil {
		t.Error("shadow mode did not hold the mails back")
	}
	if err := yaml.Unmarshal([]byte("[{match: {account: vision}, shadow: false}]"), &routing.Policies); err != nil || len(mails()) != 2 {
		t.Errorf("a pilot got %q, %v", mails(), err)
	}
}

func TestAWeekEndsAtTheSameHourAcrossAChangeOfTheClocks(t *testing.T) {
	paris, err := time.LoadLocation("Europe/Paris")
	if err != nil {
		t.Fatal(err)
	}
	for now, want := range map[string]string{"2026-03-30 07:59": "2026-03-23 08:00 CET", "2026-03-30 08:00": "2026-03-30 08:00 CEST"} {
		at, _ := time.ParseInLocation("2006-01-02 15:04", now, paris)
		if got := route.WeekTime("").Last(at).Format("2006-01-02 15:04 MST"); got != want {
			t.Errorf("at %s the last week ended at %s", now, got)
		}
	}
}
