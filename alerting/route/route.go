// Package route says who hears of an incident: owners, accounts, subscribers and operators, less those who are muted.
package route

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/mail"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Route is one reason for one recipient to be told.
type Route struct {
	recipient.Recipient
	Why string `json:"why"`
	// Severity is the least that they hear of, and Kinds, if set, all that they hear of.
	Severity event.Severity `json:"severity"`
	Kinds    []event.Kind   `json:"kinds,omitempty"`
	// Finished is set if they are also told when the job ends.
	Finished bool `json:"finished,omitempty"`
	// Optional marks a Slack DM, which is sent only if the address is found there.
	Optional bool `json:"optional,omitempty"`
	// Escalation marks a second contact, who hears only of a critical incident that nobody acknowledges.
	Escalation bool `json:"escalation,omitempty"`
	// Operator marks those who hear of the cluster's faults, and not of a job's own.
	Operator bool `json:"operator,omitempty"`

	subscriber bool
	chooser    Chooser
}

// Routes lists who would be told about a run, and why: its owner, account and subscribers, and the operators.
func (s *Settings) Routes(run *jobs.Run, subscribers []Subscription) []Route {
	return append(s.jobRoutes(run, subscribers), s.OperatorRoutes()...)
}

func (s *Settings) jobRoutes(run *jobs.Run, subscribers []Subscription) []Route {
	chosen := s.PolicyOf(run)
	routes := s.ownerRoutes(run, chosen.Finished || slices.ContainsFunc(subscribers, Subscription.forOwner))
	for _, name := range s.accountEntries(run.Account) {
		routes = append(routes, s.Accounts[name].routes("account "+run.Account)...)
		routes = append(routes, s.coordinatorRoutes(s.Accounts[name], run.Account, run.People)...)
	}
	for _, sub := range slices.Concat(subscribers, chosenSubscribers(chosen)) {
		// Only a wrapped command subscribes its terminal: no request and no comment can.
		if sub.HasAddress() && s.CheckRecipient(sub.Recipient) != nil {
			continue
		}
		if at := slices.IndexFunc(routes, func(r Route) bool { return r.Same(sub.Recipient) }); at >= 0 {
			sub.Recipient = routes[at].Recipient // One recipient has one spelling.
		}
		route := Route{
			Recipient: sub.Recipient, Why: sub.why(run), Severity: cmp.Or(sub.Severity, event.Warning), Kinds: sub.Kinds,
			Finished: sub.Finished, subscriber: true, chooser: ChooserOf(run, sub),
		}
		if !slices.ContainsFunc(routes, route.repeats) {
			routes = append(routes, route)
		}
	}
	return routes
}

func (r *Route) repeats(other Route) bool {
	return r.Recipient == other.Recipient && r.Why == other.Why && r.Severity == other.Severity && r.Finished == other.Finished && slices.Equal(r.Kinds, other.Kinds)
}

func (s *Settings) ownerRoutes(run *jobs.Run, finished bool) []Route {
	if run.User == "" {
		return nil
	}
	addresses, from := s.addressesOf(run.User, run.MailUser, run.People)
	why := "owner of job " + run.KnownAs() + s.addressFrom(from)
	owner := s.userContact(run.User)
	owner.Finished = owner.Finished || finished
	owner.Email = addresses
	routes := owner.routes(why)
	if run.MailUser != "" {
		own, _ := s.addressesOf(run.User, "", run.People)
		for n, address := range addresses { // Mail comes first among the routes.
			if !slices.ContainsFunc(own, func(mine string) bool { return mailTo(mine).Same(mailTo(address)) }) {
				routes[n].Why = "named for mail by the " + why
				routes[n].chooser = Chooser{User: run.User, Job: run.Job, Owner: run.User, MailUser: true}
			}
		}
	}
	if len(owner.Slack) == 0 && len(owner.Email) > 0 && s.Site.DirectMessages {
		direct := routes[0]
		direct.Channel, direct.Optional = recipient.ChannelSlack, true
		routes = append(routes, direct)
	}
	return routes
}

// accountEntries lists the keys of Accounts that match, the exact name first. Schedulers ignore case in accounts.
func (s *Settings) accountEntries(account string) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(s.Accounts)) {
		if strings.EqualFold(name, account) {
			names = slices.Insert(names, 0, name)
		} else if hostlist.Fits(strings.ToLower(name), strings.ToLower(account)) {
			names = append(names, name)
		}
	}
	return names
}

// OperatorRoutes lists the operators' addresses.
func (s *Settings) OperatorRoutes() []Route {
	routes := s.Operators.routes("operator")
	for i := range routes {
		routes[i].Operator = true
	}
	return routes
}

func (c Contact) routes(why string) (routes []Route) {
	for _, channel := range []struct {
		name string
		to   List
	}{{recipient.ChannelEmail, c.Email}, {recipient.ChannelSlack, c.Slack}, {recipient.ChannelWebhook, c.Webhook}} {
		for _, to := range channel.to {
			routes = append(routes, Route{
				Recipient: recipient.Recipient{Channel: channel.name, To: to}, Why: why, Severity: cmp.Or(c.Severity, event.Warning), Kinds: c.Kinds, Finished: c.Finished,
			})
		}
	}
	if c.Escalation != nil {
		for _, route := range c.Escalation.routes("second contact for " + why) {
			route.Escalation = true
			routes = append(routes, route)
		}
	}
	return routes
}

// wants reports whether the recipient has chosen to hear of some of these findings.
func (r *Route) wants(findings []*event.Finding) bool {
	return slices.ContainsFunc(findings, func(f *event.Finding) bool {
		return f.Severity.Level() >= r.Severity.Level() && (len(r.Kinds) == 0 || slices.Contains(r.Kinds, f.Kind))
	})
}

// maxSlackName is checked apart, because a counted repeat of Unicode classes compiles to megabytes.
const maxSlackName = 80

var slackTarget = regexp.MustCompile(`^[#@]?[\pL\pN][\pL\pN._-]*$`)

// CheckRecipient says why a user may not add a recipient to a job.
func (s *Settings) CheckRecipient(r recipient.Recipient) error {
	can := r.Can()
	if !can.MailAddresses {
		return fmt.Errorf("a job's recipients are on email or slack, not %.40q", r.Channel)
	}
	if can.Rooms && slackTarget.MatchString(r.To) && utf8.RuneCountInString(strings.TrimLeft(r.To, "#@")) <= maxSlackName {
		return nil
	}
	if err := checkAddress(r.To); err != nil {
		if can.Rooms {
			return fmt.Errorf("%.80q is neither a Slack channel nor a mail address", r.To)
		}
		return err
	}
	domain := r.To[strings.LastIndex(r.To, "@")+1:]
	allowed := func(name string) bool { return strings.EqualFold(domain, strings.TrimPrefix(name, "@")) }
	if len(s.Site.AllowedDomains) > 0 && !slices.ContainsFunc(s.Site.AllowedDomains, allowed) && !allowed(s.Site.MailDomain) {
		return fmt.Errorf("this site sends mail only to %s, not to %s", strings.Join(s.Site.AllowedDomains, ", "), domain)
	}
	return nil
}

// plainAddress reports whether an address is valid at a glance, as nearly all are. Each of a storm's jobs has its own checked.
func plainAddress(address string) bool {
	local, domain, _ := strings.Cut(address, "@")
	plain := func(part string) bool {
		return part != "" && part[0] != '.' && part[len(part)-1] != '.' && !strings.Contains(part, "..") &&
			!strings.ContainsFunc(part, func(r rune) bool {
				return (r|0x20 < 'a' || r|0x20 > 'z') && (r < '0' || r > '9') && r != '.' && r != '-' && r != '_'
			})
	}
	return plain(local) && plain(domain) && len(address) <= 254
}

func checkAddress(address string) error {
	if plainAddress(address) {
		return nil
	}
	if parsed, err := mail.ParseAddress(address); err != nil || parsed.Address != address || len(address) > 254 {
		return fmt.Errorf("%.80q is not a mail address", address)
	}
	return nil
}

// Validate says what is wrong with the contacts or the pacing.
func (s *Settings) Validate() error {
	problems := []error{s.Operators.check("operators"), s.checkAccountKeys()}
	for _, name := range slices.Sorted(maps.Keys(s.Accounts)) {
		if _, err := path.Match(name, ""); err != nil {
			problems = append(problems, fmt.Errorf("accounts: %q is not a valid pattern", name))
		}
		problems = append(problems, s.Accounts[name].check("accounts."+name))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Users)) {
		if _, err := path.Match(name, ""); err != nil {
			problems = append(problems, fmt.Errorf("users: %q is not a valid pattern", name))
		}
		problems = append(problems, s.Users[name].check("users."+name))
	}
	if p := s.Alerts; p.Wait < 0 || p.RemindEvery < 0 || p.EscalateAfter < 0 || p.StormMessages < 0 || p.StormWindow < 0 {
		problems = append(problems, errors.New("alerts: times and counts cannot be negative"))
	}
	return errors.Join(problems...)
}

func (c Contact) check(key string) error {
	var problems []error
	for _, route := range c.routes("") {
		if route.Severity.Level() == 0 {
			return fmt.Errorf("%s: severity %q is not info, warning or critical", key, route.Severity)
		}
		if route.Escalation && route.Finished {
			return fmt.Errorf("%s: an escalation hears only of critical incidents, so it cannot have finished", key)
		}
		if route.Can().Endpoints {
			continue
		}
		if err := (&Settings{}).CheckRecipient(route.Recipient); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", key, err))
		}
	}
	return errors.Join(problems...)
}
