package route

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// Settings say who is told, and how often. They are top-level keys.
type Settings struct {
	// Operators hear of faults in the cluster itself.
	Operators Contact `yaml:"operators"`
	// Accounts are keyed by name, or by a pattern such as "bio-*".
	Accounts map[string]Contact `yaml:"accounts"`
	// Users are keyed by name or pattern. They give owners other addresses than USER@domain, or say what they hear of.
	Users map[string]Contact `yaml:"users"`
	// Shadow records everything and tells only the operators.
	Shadow bool `yaml:"shadow"`
	// Policies treat some jobs differently. A later entry overrules an earlier one.
	Policies []policy.Entry `yaml:"policies,omitempty"`
	Alerts   Pacing         `yaml:"alerts"`

	// Site is filled in from the settings of other packages.
	Site Site `yaml:"-"`
}

// Pacing is how often people hear.
type Pacing struct {
	// Wait is how long a new incident waits for its owner and its cause to arrive.
	Wait time.Duration `yaml:"wait"`
	// RemindEvery repeats a critical incident that is not acknowledged. Zero turns reminders off.
	RemindEvery time.Duration `yaml:"remind_every"`
	// EscalateAfter is when a contact's escalation hears of such an incident.
	EscalateAfter time.Duration `yaml:"escalate_after"`
	// Beyond StormMessages in StormWindow, a recipient's further messages collapse into a digest.
	StormMessages int           `yaml:"storm_messages"`
	StormWindow   time.Duration `yaml:"storm_window"`
	// WeeklyAt is when weekly mails go, in the server's time zone: by default "monday 08:00".
	WeeklyAt WeekTime `yaml:"weekly_at,omitempty"`
}

// Site is what routing must know of the channels and links. Recordings store it under these keys.
type Site struct {
	// PublicURL is the base of every link. It is empty when there is no server.
	PublicURL string `yaml:"public_url"`
	// RunbookLinks point kinds at the site's own pages.
	RunbookLinks map[event.Kind]string `yaml:"runbook_links"`
	MailDomain   string                `yaml:"mail_domain"`
	// AllowedDomains limit the addresses that users may add. Empty allows all.
	AllowedDomains []string `yaml:"allowed_domains"`
	// DirectMessages is set when Slack can look owners up by their address.
	DirectMessages bool `yaml:"direct_messages"`
	// Directory is set when owners' addresses are looked up.
	Directory bool `yaml:"directory,omitempty"`
	// Refreshed names the webhooks that forget an alert unless it is repeated, as Alertmanager does.
	Refreshed []string `yaml:"refreshed"`
	// Chats names the webhooks that post where people read, as Slack's incoming webhook does.
	Chats []string `yaml:"chats,omitempty"`
	// Kinds are those that users can name.
	Kinds kind.Names `yaml:"-"`
	// Alone is set under `jobwatch run`, whose user is the only operator.
	Alone bool `yaml:"-"`
}

// Can returns a recipient's capabilities: their channel's, refined by the format of their endpoint.
func (s Site) Can(r recipient.Recipient) recipient.Capabilities {
	can := r.Can()
	if can.Endpoints {
		can.Program, can.Expires = !slices.Contains(s.Chats, r.To), slices.Contains(s.Refreshed, r.To)
	}
	return can
}

// Runbook is the link to a kind's runbook or, with no server, the command that prints it.
func (s Site) Runbook(name event.Kind) string {
	if len(s.Kinds) > 0 && !slices.Contains(s.Kinds, name) {
		name = kind.JobRule
	}
	if link := s.RunbookLinks[name]; link != "" {
		return link
	}
	if s.PublicURL == "" {
		return "jobwatch runbook " + string(name)
	}
	return strings.TrimRight(s.PublicURL, "/") + "/runbooks/" + string(name)
}

// Contact is where a person or a team is told, and of what.
type Contact struct {
	// Email lists mail addresses.
	Email List `yaml:"email"`
	// Slack lists channels, such as "#hpc-oncall".
	Slack List `yaml:"slack"`
	// Webhook lists names under webhooks.
	Webhook List `yaml:"webhook"`
	// Severity is the least that they hear of, by default warning.
	Severity event.Severity `yaml:"severity"`
	// Kinds are all that they hear of, by default every kind.
	Kinds []event.Kind `yaml:"kinds"`
	// Finished also tells them when each job ends, however it ends.
	Finished bool `yaml:"finished,omitempty"`
	// Coordinators, in an entry of accounts, also mails each account's Slurm coordinators.
	Coordinators bool `yaml:"coordinators,omitempty"`
	// Weekly, in an entry of accounts, mails its addresses and coordinators what each account lost in the week.
	Weekly bool `yaml:"weekly,omitempty"`
	// Escalation hears of a critical incident that nobody acknowledges.
	Escalation *Contact `yaml:"escalation"`
}

// List is a YAML list, or one value standing alone.
type List = event.List

// DefaultSettings returns the pacing that holds where a site sets none.
func DefaultSettings() Settings {
	return Settings{Alerts: Pacing{
		Wait: 5 * time.Second, RemindEvery: 4 * time.Hour, EscalateAfter: 15 * time.Minute,
		StormMessages: 10, StormWindow: 5 * time.Minute,
	}}
}
