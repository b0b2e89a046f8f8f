package replay

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// A night lasts from nightBegins o'clock until nightEnds, and is named by the date of its evening.
const nightBegins, nightEnds = 22, 7

// The stand-in addresses of a site that has named nobody.
const (
	ownersDomain     = "owners.invalid"
	operatorsAddress = "operators@site.invalid"
)

// Summary counts the messages that a replay would have sent. Edits and refreshes notify nobody, and are left out.
type Summary struct {
	Jobs     int `json:"jobs"`
	Messages int `json:"messages"`
	// Critical counts the messages that tell of a critical incident.
	Critical int `json:"critical"`
	// ByKind goes by the probable cause. A storm's digest is one message, of the kind "digest".
	ByKind      map[string]int `json:"by_kind"`
	ByRecipient map[string]int `json:"by_recipient"`
	ByNight     map[string]int `json:"by_night"`

	zone *time.Location
	only []string
	seen map[string]bool
}

// NewSummary counts nights in the zone. If only is set, it counts the messages about those jobs alone.
func NewSummary(zone *time.Location, only []string) *Summary {
	return &Summary{ByKind: map[string]int{}, ByRecipient: map[string]int{}, ByNight: map[string]int{}, zone: zone, only: only, seen: map[string]bool{}}
}

// WithStandIns gives owners and operators addresses if the settings name nobody, so that each is counted as they would be once set up.
func WithStandIns(s engine.Settings) engine.Settings {
	a := &s.Alerting
	if a.Site.MailDomain == "" && len(a.Users)+len(a.Accounts)+len(a.OperatorRoutes()) == 0 {
		a.Site.MailDomain, a.Site.DirectMessages, a.Operators.Email = ownersDomain, false, route.List{operatorsAddress}
	}
	return s
}

// Add counts what an engine has put out.
func (s *Summary) Add(out engine.Output) {
	for i := range out.Jobs {
		s.noteJob(out.Jobs[i].Job)
	}
	for i := range out.Deliveries {
		if d := &out.Deliveries[i]; d.Reason != notify.ReasonEdited && d.Reason != notify.ReasonRefreshed {
			s.count(d)
		}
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
	s.Messages++
	s.ByKind[kind]++
	s.ByRecipient[recipientOf(d)]++
	if slices.ContainsFunc(about, func(i incident.Incident) bool { return i.Severity == event.Critical }) {
		s.Critical++
	}
	sent := sentAt(d)
	if local := sent.In(s.zone); !sent.IsZero() && (local.Hour() >= nightBegins || local.Hour() < nightEnds) {
		s.ByNight[local.Add(-12*time.Hour).Format(time.DateOnly)]++
	}
}

// sentAt prefers the time of what a message tells. A replay's clock moves only with its events, which may be hours apart.
func sentAt(d *notify.Delivery) time.Time {
	switch d.Reason {
	case notify.ReasonOpened:
		return d.Incident.Opened
	case notify.ReasonResolved:
		return d.Incident.Resolved
	}
	return d.Created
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

// shownRecipients is how many of the busiest recipients the text lists.
const shownRecipients = 20

// WriteText prints the counts for a person to read.
func (s *Summary) WriteText(w io.Writer) error {
	var out page
	out.line("%s would have been sent for %s, %d of them critical.", words.Count(s.Messages, "message"), words.Count(s.Jobs, "job"), s.Critical)
	if s.Messages > 0 {
		recipients := busiestFirst(s.ByRecipient)
		out.counts("By kind", busiestFirst(s.ByKind), s.ByKind)
		out.counts("By recipient", recipients[:min(len(recipients), shownRecipients)], s.ByRecipient)
		if more := len(recipients) - shownRecipients; more > 0 {
			out.line("  and %d more: --json lists them all", more)
		}
		out.counts(fmt.Sprintf("By night (%02d:00 to %02d:00, %s)", nightBegins, nightEnds, s.zone), slices.Sorted(maps.Keys(s.ByNight)), s.ByNight)
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func busiestFirst(counts map[string]int) []string {
	return slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
}

func (p *page) counts(title string, names []string, counts map[string]int) {
	p.line("")
	p.line("%s", title)
	for _, name := range names {
		p.line("  %6d  %s", counts[name], name)
	}
	if len(names) == 0 {
		p.line("  %6s", "none")
	}
}
