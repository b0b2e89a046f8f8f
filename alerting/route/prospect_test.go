package route

import (
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

func TestProspectsSayWhatWouldReallyHappen(t *testing.T) {
	now := time.Now()
	type change func(*Settings, *jobs.Run, *Circumstances)
	silence := func(s Silence) change {
		s.Until = now.Add(time.Hour)
		return func(_ *Settings, _ *jobs.Run, c *Circumstances) { c.Silences = []Silence{s} }
	}
	comment := func(text string) change {
		return func(_ *Settings, run *jobs.Run, _ *Circumstances) { run.Comment = "jobwatch:" + text }
	}
	channel := func(state ChannelState) change {
		return func(_ *Settings, _ *jobs.Run, c *Circumstances) {
			c.Channel = func(to recipient.Recipient) ChannelState { return map[string]ChannelState{"email": state}[to.Channel] }
		}
	}
	// want has a word each for the owner, a subscriber and the operators: told, partly muted, or the hold.
	for name, c := range map[string]struct {
		change     change
		want, note string
	}{
		"nothing":           {comment(""), "told told told", ""},
		"the site's shadow": {func(s *Settings, _ *jobs.Run, _ *Circumstances) { s.Shadow = true }, "shadow shadow told", "The site is in shadow mode"},
		"a policy's":        {func(_ *Settings, run *jobs.Run, _ *Circumstances) { run.Policy = &event.Policy{Shadow: new(true)} }, "shadow shadow told", "A policy puts"},
		"a pilot": {func(s *Settings, run *jobs.Run, _ *Circumstances) {
			s.Shadow, run.Policy = true, &event.Policy{Shadow: new(false)}
		}, "told told told", ""},
		"no mail server":            {channel(ChannelState{Unconfigured: true}), "unconfigured unconfigured told", "has not configured email"},
		"one that fails":            {channel(ChannelState{Failing: true, Reason: "refused"}), "failing failing told", "is failing: refused."},
		"a muted kind":              {comment("mute=gpu_idle"), "partly muted told", "Muted for this job: gpu_idle."},
		"all muted":                 {comment("mute=all"), "muted muted told", "Every kind"},
		"a silence of the job":      {silence(Silence{Job: "7", By: "ann"}), "muted muted told", "by ann mutes everything until"},
		"of another job":            {silence(Silence{Job: "8", By: "bob"}), "told told told", ""},
		"of a kind":                 {silence(Silence{Job: "7", Kinds: []event.Kind{"gpu_idle"}}), "partly muted told", "mutes gpu_idle until"},
		"of one recipient":          {silence(Silence{Job: "7", Recipient: mailTo("ANN@example.org")}), "muted told told", ""},
		"that is yet to begin":      {silence(Silence{Job: "7", From: now.Add(time.Minute)}), "partly partly told", " from "},
		"of an open incident":       {silence(Silence{Job: "7", Incident: "open"}), "partly partly told", "mutes incident open"},
		"of a past one":             {silence(Silence{Job: "7", Incident: "past"}), "told told told", ""},
		"an operator's, of nodes":   {silence(Silence{Node: "n[2-9]", By: "root", Operator: true}), "partly partly partly", "by an operator mutes everything on n2 until"},
		"of nodes that it lacks":    {silence(Silence{Node: "n9", Operator: true}), "told told told", ""},
		"a stranger's, of its node": {silence(Silence{Node: "n1", By: "bob"}), "told told told", ""},
		"a domain that is no longer allowed": {func(s *Settings, _ *jobs.Run, _ *Circumstances) {
			s.Site.AllowedDomains = []string{"example.org"}
		}, "told told refused", "not to lab.example.net"},
		"a bad address in the comment": {comment("email=nobody"), "told told told refused", "is not a mail address"},
	} {
		s := DefaultSettings()
		s.Site.MailDomain, s.Site.Kinds, s.Operators.Slack = "example.org", kind.Names{"gpu_idle", "gpu_fault", "loss_spike"}, List{"#oncall"}
		run := &jobs.Run{Key: "run", Job: "7", JobSpec: event.JobSpec{User: "ann", Nodes: map[string][]string{"n1": nil, "n2": nil}}}
		around := Circumstances{
			Subscribers: []Subscription{{Recipient: mailTo("cy@lab.example.net"), Kinds: []event.Kind{"gpu_idle"}}}, Open: []string{"open"}, Now: now,
			Channel: func(recipient.Recipient) ChannelState { return ChannelState{} },
		}
		c.change(&s, run, &around)
		var got, notes []string
		for _, p := range s.Prospects(run, around) {
			word := string(p.Held)
			if word == "" {
				word = map[bool]string{true: "told", false: "partly"}[len(p.Notes) == 0]
			}
			got, notes = append(got, word), append(notes, p.Notes...)
		}
		if strings.Join(got, " ") != c.want || !strings.Contains(strings.Join(notes, " "), c.note) {
			t.Errorf("%s: %q with %q, want %q with %q", name, got, notes, c.want, c.note)
		}
	}
}
