package route

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Questions lists what must be looked up to know who hears of a job of this user and account.
func (s *Settings) Questions(user, account string) (questions []event.Question) {
	if s.Site.Directory && user != "" && len(s.userContact(user).Email) == 0 {
		questions = append(questions, event.Question{User: user})
	}
	if s.TellsCoordinators() && account != "" && slices.ContainsFunc(s.accountEntries(account), func(name string) bool { return s.Accounts[name].Coordinators }) {
		questions = append(questions, event.Question{Account: account})
	}
	return questions
}

// TellsCoordinators reports whether any account's coordinators are its contacts.
func (s *Settings) TellsCoordinators() bool {
	for _, contact := range s.Accounts {
		if contact.Coordinators {
			return true
		}
	}
	return false
}

// Unanswered reports whether something is still to be looked up for a run.
func (s *Settings) Unanswered(run *jobs.Run) bool {
	return slices.ContainsFunc(s.Questions(run.User, run.Account), func(q event.Question) bool {
		_, answered := run.People.To(q)
		return !answered
	})
}

// addressesOf returns a user's mail addresses from the first place that has any, and names that place.
func (s *Settings) addressesOf(user, mailUser string, people event.Answers) (addresses List, from string) {
	if listed := s.userContact(user).Email; len(listed) > 0 {
		return listed, "users." + s.UserEntry(user) + ".email"
	}
	own, from := List{s.complete(user)}, "email.domain"
	if s.Site.Directory {
		switch answer, asked := people.To(event.Question{User: user}); {
		case len(answer.Values) > 0:
			own, from = answer.Values, "the directory"
		case asked && !answer.Failed:
			from += ", as the directory has none"
		default:
			from += ", as the directory has not answered"
		}
	}
	own = slices.DeleteFunc(slices.Clone(own), func(address string) bool { return strings.HasSuffix(address, "@") || checkAddress(address) != nil })
	// Slurm makes the owner's own name the mail user of a job that asks for mail and names nobody.
	for name := range strings.SplitSeq(mailUser, ",") {
		switch name = strings.TrimSpace(name); {
		case name == "" || len(addresses) >= MaxSubscribers:
		case name == user:
			addresses = append(addresses, own...)
		case s.CheckRecipient(mailTo(s.complete(name))) == nil:
			addresses, from = append(addresses, s.complete(name)), "the job's mail user"
		}
	}
	if len(addresses) == 0 {
		return own, from
	}
	return addresses, from
}

func (s *Settings) complete(name string) string {
	if strings.Contains(name, "@") {
		return name
	}
	return name + "@" + s.Site.MailDomain
}

// addressFrom is added to a reason. A site with no directory has little to tell apart.
func (s *Settings) addressFrom(place string) string {
	if !s.Site.Directory {
		return ""
	}
	return " (address from " + place + ")"
}

// coordinatorRoutes mails an account's coordinators whatever its entry hears of, if the entry asks for that.
func (s *Settings) coordinatorRoutes(entry Contact, account string, people event.Answers) (routes []Route) {
	if !entry.Coordinators {
		return nil
	}
	answer, _ := people.To(event.Question{Account: account})
	for _, user := range answer.Values {
		addresses, from := s.addressesOf(user, "", people)
		contact := Contact{Email: addresses, Severity: entry.Severity, Kinds: entry.Kinds, Finished: entry.Finished}
		routes = append(routes, contact.routes("coordinator of account "+account+s.addressFrom(from))...)
	}
	return routes
}

// checkAccountKeys refuses the keys of an account's contact where they would mean nothing.
func (s *Settings) checkAccountKeys() error {
	var problems []error
	refuse := func(key string, c *Contact) {
		for ; c != nil; key, c = key+".escalation", c.Escalation {
			if c.Coordinators || c.Weekly {
				problems = append(problems, fmt.Errorf("%s: only an entry of accounts can have coordinators or weekly", key))
			}
		}
	}
	refuse("operators", &s.Operators)
	for _, name := range slices.Sorted(maps.Keys(s.Users)) {
		refuse("users."+name, new(s.Users[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Accounts)) {
		c := s.Accounts[name]
		refuse("accounts."+name+".escalation", c.Escalation)
		if c.Weekly && len(c.Email) == 0 && !c.Coordinators {
			problems = append(problems, fmt.Errorf("accounts.%s: weekly is a mail, so it needs email or coordinators", name))
		}
	}
	return errors.Join(problems...)
}

func mailTo(address string) recipient.Recipient {
	return recipient.Recipient{Channel: recipient.ChannelEmail, To: address}
}
