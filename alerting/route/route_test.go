package route

import (
	"net/mail"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

func TestTheOwnersAddress(t *testing.T) {
	s := Settings{
		Users: map[string]Contact{"listed": {Email: List{"listed@lab.example"}}},
		Site:  Site{MailDomain: "example.org", AllowedDomains: []string{"uni.example"}},
	}
	for _, c := range []struct{ user, mailUser, want string }{
		{"listed", "x@uni.example", "listed@lab.example"},
		{"u1", "x@uni.example", "x@uni.example"},
		{"u1", "short", "short@example.org"},
		{"u1", "x@elsewhere.example", "u1@example.org"},
		{"u1", "x@uni.example\r\nBcc: y@uni.example", "u1@example.org"},
		{"u1", "", "u1@example.org"},
	} {
		routes := s.Routes(&jobs.Run{JobSpec: event.JobSpec{User: c.user, MailUser: c.mailUser}}, nil)
		if len(routes) != 1 || routes[0].To != c.want {
			t.Errorf("%+v goes to %+v", c, routes)
		}
	}
}

func FuzzParseComment(f *testing.F) {
	f.Add("jobwatch:email=a@b.example,slack=#x,severity=info,kinds=gpu_idle+straggler,mute=all")
	f.Fuzz(func(t *testing.T, comment string) {
		for _, route := range (&Settings{}).Routes(&jobs.Run{JobSpec: event.JobSpec{Comment: comment}}, nil) {
			if strings.ContainsAny(route.To, "\r\n<>") || route.Severity.Level() == 0 {
				t.Errorf("%q gives %+v", comment, route)
			}
		}
	})
}

func TestBadContactsAreNamed(t *testing.T) {
	for want, s := range map[string]Settings{
		"operators: severity":  {Operators: Contact{Email: List{"a@example.org"}, Severity: "high"}},
		`accounts.a: "nobody"`: {Accounts: map[string]Contact{"a": {Email: List{"nobody"}}}},
		"not a valid pattern":  {Accounts: map[string]Contact{"[": {}}},
	} {
		if err := s.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzAPlainAddressIsValid(f *testing.F) {
	for _, address := range []string{"u1@example.org", "a..b@x", "a@b.", "a b@c", "@x", "A_b-c@x-y.z", "a@b@c"} {
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		if parsed, err := mail.ParseAddress(address); plainAddress(address) && (err != nil || parsed.Address != address) {
			t.Errorf("%q is not valid", address)
		}
	})
}
