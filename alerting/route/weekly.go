package route

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// WeekTime is a day of the week and a time of day, such as "monday 08:00", which is also what its zero value means.
type WeekTime string

func (w WeekTime) parse() (day time.Weekday, at time.Time, err error) {
	name, clock, _ := strings.Cut(string(cmp.Or(w, "monday 08:00")), " ")
	at, err = time.Parse("15:04", strings.TrimSpace(clock))
	for day = time.Sunday; day <= time.Saturday && err == nil; day++ {
		if strings.EqualFold(name, day.String()) || strings.EqualFold(name, day.String()[:3]) {
			return day, at, nil
		}
	}
	return 0, at, fmt.Errorf("%.40q is not a day and a time, such as monday 08:00", string(w))
}

// Validate says whether it can be read.
func (w WeekTime) Validate() error {
	_, _, err := w.parse()
	return err
}

// Last returns the latest such time that is not after now, in now's zone.
func (w WeekTime) Last(now time.Time) time.Time {
	day, at, _ := w.parse()
	for back := 0; ; back++ {
		t := time.Date(now.Year(), now.Month(), now.Day()-back, at.Hour(), at.Minute(), 0, 0, now.Location())
		if t.Weekday() == day && !t.After(now) {
			return t
		}
	}
}

// SendsWeekly reports whether an account is to have a weekly mail, which shadow mode holds back.
func (s *Settings) SendsWeekly(account string) bool {
	return slices.ContainsFunc(s.accountEntries(account), func(name string) bool { return s.Accounts[name].Weekly }) &&
		!s.Shadowed(&jobs.Run{JobSpec: event.JobSpec{Account: account}})
}

// WeeklyRoutes lists where an account's weekly mail goes, each address once.
func (s *Settings) WeeklyRoutes(account string, people event.Answers) (routes []Route) {
	for _, name := range s.accountEntries(account) {
		if entry := s.Accounts[name]; entry.Weekly {
			routes = slices.Concat(routes, Contact{Email: entry.Email}.routes("contact for account "+account), s.coordinatorRoutes(entry, account, people))
		}
	}
	slices.SortStableFunc(routes, func(a, b Route) int { return strings.Compare(a.Key().To, b.Key().To) })
	return slices.CompactFunc(routes, func(a, b Route) bool { return a.Same(b.Recipient) })
}

// AnyWeekly reports whether the settings give any account a weekly mail.
func (s *Settings) AnyWeekly() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Accounts)), func(c Contact) bool { return c.Weekly })
}
