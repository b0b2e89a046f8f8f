package email

import (
	"cmp"
	"errors"
	"fmt"
	"net/mail"
	"net/url"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
)

// Settings are the keys under "email".
type Settings struct {
	// SMTP is the relay, as smtp://HOST[:25] or smtps://HOST[:465]. Without it no mail is sent.
	SMTP string `yaml:"smtp"`
	// From is the sender, by default jobwatch@Domain.
	From string `yaml:"from"`
	// Domain makes USER@domain the address of an owner who has none listed.
	Domain string `yaml:"domain"`
	// HELO is this host's name in the greeting. By default it is the host name, with Domain added to a short one.
	HELO string `yaml:"helo"`
	// AllowedDomains limit the addresses that users may add. Empty allows all.
	AllowedDomains route.List `yaml:"allowed_domains"`
	// User and PasswordFile sign in to the relay.
	User         string `yaml:"user"`
	PasswordFile string `yaml:"password_file"`
	// CAFile holds the PEM certificates that vouch for the relay, in place of the system's.
	CAFile string `yaml:"ca_file"`
	// StartTLS is "auto" (wherever it is offered, the default), "required" or "off".
	StartTLS string `yaml:"starttls"`
}

// Validate says which key is wrong.
func (s Settings) Validate() error {
	if s.SMTP != "" {
		if _, err := s.relay(); err != nil {
			return err
		}
	}
	if _, err := mail.ParseAddress(s.From); s.From != "" && err != nil {
		return fmt.Errorf("from: %q is not a mail address", s.From)
	}
	for _, domain := range append([]string{s.Domain, s.HELO}, s.AllowedDomains...) {
		if strings.ContainsAny(domain, "@/, \r\n") {
			return fmt.Errorf("%q is not a domain such as example.org", domain)
		}
	}
	if (s.User == "") != (s.PasswordFile == "") {
		return errors.New("user and password_file go together")
	}
	if _, ok := tlsPolicies[s.StartTLS]; !ok {
		return fmt.Errorf("starttls: %q must be auto, required or off", s.StartTLS)
	}
	return nil
}

// greeting is a full name where one can be had, since strict relays refuse any other.
func (s Settings) greeting(host string) string {
	if host != "" && !strings.Contains(host, ".") && s.Domain != "" {
		host += "." + s.Domain
	}
	return cmp.Or(s.HELO, host, "localhost")
}

type relay struct {
	host string
	port int
	// tls is set when the connection is encrypted from its first byte.
	tls bool
}

func (s Settings) relay() (relay, error) {
	u, err := url.Parse(s.SMTP)
	if err != nil || u.Hostname() == "" || u.Scheme != "smtp" && u.Scheme != "smtps" {
		return relay{}, errors.New("smtp must look like smtp://HOST:25 or smtps://HOST:465")
	}
	if u.User != nil {
		return relay{}, errors.New("smtp must hold no credentials: use user and password_file")
	}
	usual := map[string]string{"smtp": "25", "smtps": "465"}[u.Scheme]
	port, err := strconv.ParseUint(cmp.Or(u.Port(), usual), 10, 16)
	if err != nil || port == 0 {
		return relay{}, errors.New("smtp: the port must be from 1 to 65535")
	}
	return relay{host: u.Hostname(), port: int(port), tls: u.Scheme == "smtps"}, nil
}
