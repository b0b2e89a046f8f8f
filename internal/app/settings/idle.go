package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// dependents are the keys of a section that do nothing without another of its keys.
var dependents = []struct{ section, needed, keys string }{
	{"email", "smtp", "helo user ca_file starttls"},
	{"slack", "token_file", "api_url"},
	{"actions.drain", "kinds", "dry_run per_hour max_share command"},
	{"sources.slurm", "url", "api_version user token_file"},
	{"sources.beegfs", "mounts", "path"},
	{"sources.redfish", "url", "user password_file ca_file interval"},
	{"nats", "urls", "credentials_file token_file"},
}

// idler gathers the keys that can have no effect.
type idler struct {
	*checker
	settings *Settings
	found    []string
}

// idle names the keys that are valid but can have no effect. They are no faults, so that a file which has worked still starts the service.
func (c *checker) idle(s Settings) []string {
	d := &idler{checker: c, settings: &s}
	for _, row := range dependents {
		for key := range strings.FieldsSeq(row.keys) {
			path := keyPath(row.section, key)
			d.when(c.lines[path] > 0 && c.lines[keyPath(row.section, row.needed)] == 0, path, "it needs "+keyPath(row.section, row.needed))
		}
	}
	d.contact("operators", s.Alerting.Operators, false)
	d.contacts("accounts", s.Alerting.Accounts, false)
	d.contacts("users", s.Alerting.Users, true)
	for _, domain := range s.Channels.Email.AllowedDomains {
		d.when(strings.ContainsAny(domain, "*?"), "email.allowed_domains", fmt.Sprintf("%.80q is a pattern, and each domain must be named", domain))
	}
	d.when(c.lines["email.starttls"] > 0 && strings.HasPrefix(s.Channels.Email.SMTP, "smtps:"), "email.starttls", "smtps is encrypted from the start")
	d.kindsThatAreOff()
	return d.found
}

func (d *idler) when(idle bool, path, why string) {
	if idle && len(d.found) < maxFaults {
		d.found = append(d.found, d.file.Errorf(d.lineOf(path), "%s has no effect: %s", path, why).Error())
	}
}

func (d *idler) contacts(section string, all map[string]route.Contact, addressed bool) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		d.when(name == "" || strings.Contains(name, ","), keyPath(section, name), "a key is one name or one pattern")
		d.contact(keyPath(section, name), all[name], addressed)
	}
}

// contact checks one. It is addressed if it needs no address of its own, as an owner does not.
func (d *idler) contact(path string, c route.Contact, addressed bool) {
	addressed = addressed || c.Coordinators || len(c.Email)+len(c.Slack)+len(c.Webhook) > 0
	d.when(!addressed && (c.Severity != "" || len(c.Kinds) > 0 || c.Finished), path, "it has no email, slack or webhook")
	d.when(c.Kinds != nil && len(c.Kinds) == 0, path+".kinds", "an empty list stands for every kind")
	for _, name := range c.Webhook {
		_, known := d.settings.Channels.Webhooks[name]
		d.when(!known, path+".webhook", fmt.Sprintf("%.80q is not under webhooks", name))
	}
	if c.Escalation != nil {
		d.contact(path+".escalation", *c.Escalation, false)
	}
}

// kindsThatAreOff finds what is asked of a kind that the site has turned off, and no policy on.
func (d *idler) kindsThatAreOff() {
	s := d.settings
	set, site := s.Detectors.Set(), s.Engine().Policy()
	for _, name := range set.Catalog.Names() {
		turnsOn := func(e policy.Entry) bool { return !set.For(site.DetectorsOf(e)).Off(name) }
		if !set.Off(name) || slices.ContainsFunc(s.Alerting.Policies, turnsOn) {
			continue
		}
		why := fmt.Sprintf("detectors.%s is off", name)
		d.when(slices.Contains(s.Actions.Drain.Kinds, name), "actions.drain.kinds", why)
		for i, e := range s.Alerting.Policies {
			d.when(e.Severity[name] != "", itemPath("policies", i)+".severity."+string(name), why)
			d.when(e.Detectors[name] != nil, itemPath("policies", i)+".detectors."+string(name), why)
		}
	}
}
