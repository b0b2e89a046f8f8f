// Package channels lists every way of sending a message, with their settings.
package channels

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/email"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/alerting/slack"
	"github.com/jobwatch-hpc/jobwatch/alerting/webhook"
)

// Settings are top-level keys. The zero value configures no channel.
type Settings struct {
	Email email.Settings `yaml:"email"`
	Slack slack.Settings `yaml:"slack"`
	// Webhooks are keyed by the name that contacts use.
	Webhooks map[string]webhook.Settings `yaml:"webhooks"`
	Runbooks runbooks.Settings           `yaml:"runbooks"`
}

// Site is what routing must know of these settings.
func (s Settings) Site(publicURL string) route.Site {
	site := route.Site{
		PublicURL: publicURL, RunbookLinks: s.Runbooks.Links, MailDomain: s.Email.Domain, AllowedDomains: s.Email.AllowedDomains,
		DirectMessages: s.Slack.TokenFile != "" && (s.Slack.DirectMessages == nil || *s.Slack.DirectMessages),
	}
	for _, name := range slices.Sorted(maps.Keys(s.Webhooks)) {
		can := s.Webhooks[name].Can()
		if can.Expires {
			site.Refreshed = append(site.Refreshed, name)
		}
		if !can.Program {
			site.Chats = append(site.Chats, name)
		}
	}
	return site
}

// opened is one configured destination, or the reason that it cannot be used.
type opened struct {
	kind, name string
	channel    channel.Channel
	err        error
}

func (s Settings) open() []opened {
	var all []opened
	if s.Email.SMTP != "" {
		c, err := email.New(s.Email)
		all = append(all, opened{recipient.ChannelEmail, "", c, err})
	}
	if s.Slack.TokenFile != "" {
		c, err := slack.New(s.Slack)
		all = append(all, opened{recipient.ChannelSlack, "", c, err})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Webhooks)) {
		c, err := webhook.New(name, s.Webhooks[name])
		all = append(all, opened{recipient.ChannelWebhook, name, c, err})
	}
	return all
}

// State is all that the settings say of the way to a recipient.
func (s Settings) State(to recipient.Recipient) route.ChannelState {
	_, endpoint := s.Webhooks[to.To]
	configured := map[string]bool{recipient.ChannelEmail: s.Email.SMTP != "", recipient.ChannelSlack: s.Slack.TokenFile != "", recipient.ChannelWebhook: endpoint}
	return route.ChannelState{Unconfigured: to.HasAddress() && !configured[to.Channel]}
}

// Open reads the secrets of the configured channels. It makes no connection.
func Open(s Settings) (channel.Set, error) {
	set, endpoints := channel.Set{}, webhook.Endpoints{}
	var failures []error
	for _, o := range s.open() {
		failures = append(failures, o.err)
		set[o.kind] = o.channel
		if endpoint, ok := o.channel.(*webhook.Endpoint); ok {
			endpoints[o.name], set[o.kind] = endpoint, endpoints
		}
	}
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}
	return set, nil
}

// Checked is the result of checking one channel or webhook.
type Checked struct {
	Name string
	Err  error
}

// Check tests each configured channel, side by side, without sending a message.
func Check(ctx context.Context, s Settings) []Checked {
	all := s.open()
	results := make([]Checked, len(all))
	var checks sync.WaitGroup
	for i, o := range all {
		results[i] = Checked{Name: strings.TrimSpace(o.kind + " " + o.name), Err: o.err}
		if o.err == nil {
			checks.Go(func() { results[i].Err = o.channel.Check(ctx) })
		}
	}
	checks.Wait()
	return results
}
