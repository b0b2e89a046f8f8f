package route

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// What one user may have sent in a day to addresses of their own choosing. Each job has MaxSubscribers of those.
const (
	MaxAddresses = 100
	MaxMessages  = 5000
	budgetSpan   = 24 * time.Hour
)

// Chooser is who made an address a recipient, where that was a user and not the site.
type Chooser struct {
	// User is empty for an operator, whom only the job's limit binds.
	User string
	// Job is the job's id, which a requeue keeps, and Owner tells it from an earlier job with that id.
	Job, Owner string
	// MailUser is set for a job's mail users, who are counted apart from its subscribers.
	MailUser bool
}

// ChooserOf returns who is charged for one of a run's subscribers. One from the job itself is its owner's choice.
func ChooserOf(run *jobs.Run, sub Subscription) Chooser {
	c := Chooser{User: sub.By, Job: run.Job, Owner: run.User}
	if sub.Operator {
		c.User = ""
	} else if sub.By == "" {
		c.User = run.User
	}
	return c
}

// Budget bounds what users can have the service send to other people. It is plain data, and its zero value is ready.
type Budget struct {
	Spent map[string]*spending `cbor:"spent,omitzero"`
	Swept time.Time            `cbor:"swept,omitzero"`
}

// spending is one user's or one job's.
type spending struct {
	// Used says when each address was last used.
	Used map[string]time.Time `cbor:"used,omitzero"`
	// Messages counts those sent since Since.
	Messages int       `cbor:"messages,omitzero"`
	Since    time.Time `cbor:"since,omitzero"`
}

// of returns what has been spent under a key in the last day, and keeps no record of it until it is put back.
func (b *Budget) of(key string, now time.Time) *spending {
	s := b.Spent[key]
	if s == nil {
		return &spending{Since: now}
	}
	maps.DeleteFunc(s.Used, func(_ string, at time.Time) bool { return now.Sub(at) >= budgetSpan })
	if now.Sub(s.Since) >= budgetSpan {
		s.Messages, s.Since = 0, now
	}
	return s
}

func (s *spending) fits(addresses []string, most int) bool {
	added := map[string]bool{}
	for _, address := range addresses {
		if _, used := s.Used[strings.ToLower(address)]; !used {
			added[strings.ToLower(address)] = true
		}
	}
	return len(s.Used)+len(added) <= most
}

// Spend charges a chooser for some addresses and messages or, if any limit would be passed, charges nothing and says which.
func (b *Budget) Spend(c Chooser, addresses []string, messages int, now time.Time) error {
	if now.Sub(b.Swept).Abs() > time.Hour {
		b.Swept = now
		maps.DeleteFunc(b.Spent, func(key string, _ *spending) bool { return len(b.of(key, now).Used) == 0 })
	}
	role := "subscribers"
	if c.MailUser {
		role = "mail users"
	}
	jobKey, userKey := strings.Join([]string{role, c.Job, c.Owner}, "\x00"), "user\x00"+c.User
	job, user := b.of(jobKey, now), b.of(userKey, now)
	switch {
	case !job.fits(addresses, MaxSubscribers):
		return fmt.Errorf("a job may have %d different %s in a day, counting those who have left", MaxSubscribers, role)
	case !user.fits(addresses, MaxAddresses):
		return fmt.Errorf("a user may choose %d different addresses in a day, over all their jobs", MaxAddresses)
	case user.Messages+messages > MaxMessages:
		return fmt.Errorf("a user may have %d messages a day sent to addresses of their choosing", MaxMessages)
	}
	b.charge(jobKey, job, addresses, now)
	if c.User != "" {
		user.Messages += messages
		b.charge(userKey, user, addresses, now)
	}
	return nil
}

func (b *Budget) charge(key string, s *spending, addresses []string, now time.Time) {
	if b.Spent == nil {
		b.Spent = map[string]*spending{}
	}
	if s.Used == nil {
		s.Used = map[string]time.Time{}
	}
	for _, address := range addresses {
		s.Used[strings.ToLower(address)] = now
	}
	b.Spent[key] = s
}
