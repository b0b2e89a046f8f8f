package webhook

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/slack"
)

// payload is the body of a JSON webhook.
type payload struct {
	Version  int                 `json:"version"`
	ID       string              `json:"id"`
	Cluster  string              `json:"cluster,omitempty"`
	Created  time.Time           `json:"created"`
	Reason   notify.Reason       `json:"reason"`
	Thread   string              `json:"thread,omitempty"`
	Subject  string              `json:"subject"`
	Text     string              `json:"text"`
	URL      string              `json:"url,omitempty"`
	Incident *incident.Incident  `json:"incident,omitempty"`
	Digest   []incident.Incident `json:"digest,omitempty"`
	Finished *notify.Finished    `json:"finished,omitempty"`
}

func jsonBody(m message.Message, _ channel.Thread, _ time.Time) (any, channel.Thread) {
	d := m.Delivery
	if message.Quiet(d) {
		return nil, nil
	}
	return payload{
		Version: 1, ID: d.ID, Cluster: d.Cluster, Created: d.Created, Reason: d.Reason, Thread: d.Thread,
		Subject: m.Subject, Text: m.Text(), URL: m.Links.Incident, Incident: d.Incident, Digest: d.Digest, Finished: d.Finished,
	}, nil
}

// slackBody is whole each time, because an incoming webhook can neither edit nor reply.
func slackBody(m message.Message, _ channel.Thread, _ time.Time) (any, channel.Thread) {
	if message.Quiet(m.Delivery) {
		return nil, nil
	}
	text, blocks := slack.Render(m)
	return map[string]any{"text": text, "blocks": blocks, "unfurl_links": false, "unfurl_media": false}, nil
}
