package replay

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

// Counts are of the messages to one recipient, or to all.
type Counts struct {
	Messages int `json:"messages"`
	// Critical counts those that tell of a critical incident, and Pages those of them that are not its ending.
	Critical int `json:"critical"`
	Pages    int `json:"pages"`
	// NightMessages and NightPages are the ones that were sent at night.
	NightMessages int `json:"night_messages"`
	NightPages    int `json:"night_pages"`
}

func (c Counts) plus(other Counts, times int) Counts {
	return Counts{
		c.Messages + times*other.Messages, c.Critical + times*other.Critical, c.Pages + times*other.Pages,
		c.NightMessages + times*other.NightMessages, c.NightPages + times*other.NightPages,
	}
}

// Summary counts the messages that a replay would have sent. Edits and refreshes notify nobody, and are left out.
type Summary struct {
	Jobs int `json:"jobs"`
	Counts
	Night string `json:"night"`
	Zone  string `json:"zone"`
	// ShadowLifted is set when the settings say shadow mode, and the counts are those without it.
	ShadowLifted bool              `json:"shadow_lifted,omitempty"`
	Recipients   map[string]Counts `json:"recipients"`
	ByReason     map[string]int    `json:"by_reason"`
	PagesByNight map[string]int    `json:"pages_by_night"`
	// ByKind goes by the probable cause. A notice, such as a storm's digest, is one message and has its reason for a kind.
	ByKind      map[string]int `json:"by_kind"`
	ByRecipient map[string]int `json:"by_recipient"`
	ByNight     map[string]int `json:"by_night"`

	night    Night
	settings engine.Settings
	only     []string
	seen     map[string]bool
}

// NewSummary counts the messages under some settings. If only is set, it counts those about these jobs alone.
func NewSummary(settings engine.Settings, night Night, only []string) *Summary {
	return &Summary{
		Night: night.String(), Zone: night.Zone.String(), Recipients: map[string]Counts{}, ByReason: map[string]int{}, PagesByNight: map[string]int{},
		ByKind: map[string]int{}, ByRecipient: map[string]int{}, ByNight: map[string]int{}, night: night, settings: settings, only: only, seen: map[string]bool{},
	}
}

// Add counts what an engine has put out.
func (s *Summary) Add(out engine.Output) {
	for i := range out.Jobs {
		s.noteJob(out.Jobs[i].Job)
	}
	for i := range out.Deliveries {
		if d := &out.Deliveries[i]; !message.Quiet(*d) {
			s.count(d)
		}
	}
}

// addWeekly counts the mails of the weeks that end between two times.
func (s *Summary) addWeekly(e *engine.Engine, incidents []incident.Incident, first, last time.Time) {
	routing := &s.settings.Alerting
	if !routing.AnyWeekly() || first.IsZero() {
		return
	}
	for end := routing.Alerts.WeeklyAt.Last(last.In(s.night.Zone)); end.After(first); end = end.AddDate(0, 0, -7) {
		week := report.Week{Routing: routing, From: end.AddDate(0, 0, -7), To: end}
		for _, i := range incidents {
			week.Add(i)
		}
		s.Add(engine.Output{Deliveries: week.Mails(func(account, _ string) event.Answers { return e.AnswersAbout("", account) })})
	}
}

func (s *Summary) noteJob(id string) {
	if s.wants(id) {
		s.seen[id] = true
		s.Jobs = len(s.seen)
	}
}

func (s *Summary) wants(job string) bool { return s.only == nil || slices.Contains(s.only, job) }

func (s *Summary) count(d *notify.Delivery) {
	kind, about := string(d.Reason), d.Digest
	if d.Incident != nil {
		kind, about = string(d.Incident.Cause.Kind), []incident.Incident{*d.Incident}
	}
	wanted := func(i incident.Incident) bool {
		return slices.ContainsFunc(i.Jobs, func(job incident.Job) bool { return s.wants(job.Job) })
	}
	if s.only != nil && !slices.ContainsFunc(about, wanted) {
		return
	}
	one := Counts{Messages: 1}
	for i := range about {
		if about[i].Severity != event.Critical {
			continue
		}
		one.Critical = 1
		// A digest does not say which of its incidents are news, so there only an open one pages.
		if d.Incident != nil && d.Reason != notify.ReasonResolved || about[i].State == incident.StateOpen {
			one.Pages = 1
		}
	}
	if night := s.night.of(d.Created); night != "" {
		one.NightMessages, one.NightPages = 1, one.Pages
		s.ByNight[night]++
		if one.Pages > 0 {
			s.PagesByNight[night]++
		}
	}
	to := recipientOf(d)
	s.Counts, s.Recipients[to] = s.plus(one, 1), s.Recipients[to].plus(one, 1)
	s.ByKind[kind]++
	s.ByReason[string(d.Reason)]++
	s.ByRecipient[to]++
}

func recipientOf(d *notify.Delivery) string {
	if user, standIn := strings.CutSuffix(d.To, "@"+ownersDomain); standIn {
		return "owner " + user
	}
	if d.To == operatorsAddress {
		return "operators"
	}
	return d.Channel + " " + d.To
}
