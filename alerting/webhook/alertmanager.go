package webhook

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	alertsPath = "/api/v2/alerts"
	// lifetime is how long an alert fires unless it is refreshed.
	lifetime = 5 * time.Minute
)

type alert struct {
	Labels       map[string]string `json:"labels"`
	Annotations  map[string]string `json:"annotations"`
	StartsAt     time.Time         `json:"startsAt"`
	EndsAt       time.Time         `json:"endsAt"`
	GeneratorURL string            `json:"generatorURL,omitempty"`
}

// alertmanagerBody keeps the first message's labels as the thread, because labels are an alert's identity.
// Only the severity may change, since sites route by it: the old alert then ends as the new one starts.
func alertmanagerBody(m message.Message, thread channel.Thread, now time.Time) (any, channel.Thread) {
	d := m.Delivery
	if d.Reason == notify.ReasonEdited || d.Reason == notify.ReasonFinished {
		return nil, nil
	}
	current := alert{
		Labels: labels(m), StartsAt: now, EndsAt: now.Add(lifetime), GeneratorURL: m.Links.Incident,
		Annotations: filled(map[string]string{"summary": m.Subject, "description": m.Text(), "runbook_url": m.Runbook}),
	}
	if i := d.Incident; i != nil {
		if !i.Opened.IsZero() && i.Opened.Before(now) {
			current.StartsAt = i.Opened
		}
		// Alertmanager tells nobody of an alert that ends before its group is flushed. A crash, and a first
		// message about a fault that is already over, are therefore left to lapse.
		if i.State == incident.StateResolved && !message.First(d) && (!i.Shows(event.Crashed) || i.NodeDied() && i.Outcome != incident.OutcomeJobEnded) {
			current.EndsAt = now
		}
	}
	if len(thread) == 0 {
		return []alert{current}, current.Labels
	}
	severity := current.Labels["severity"]
	current.Labels = maps.Clone(thread)
	current.Labels["severity"] = severity
	if severity == thread["severity"] {
		return []alert{current}, thread
	}
	old := current
	old.Labels, old.EndsAt = thread, now
	return []alert{old, current}, current.Labels
}

func labels(m message.Message) map[string]string {
	d := m.Delivery
	found := map[string]string{"alertname": "jobwatch_" + string(d.Reason), "source": "jobwatch", "cluster": d.Cluster}
	i := d.Incident
	if i == nil {
		found["delivery"], found["severity"] = d.ID, string(event.Info)
		if m.Tone == message.ToneCritical || m.Tone == message.ToneWarning {
			found["severity"] = string(m.Tone)
		}
		return filled(found)
	}
	found["alertname"], found["incident"], found["severity"] = string(i.Cause.Kind), cmp.Or(d.Thread, i.ID), string(i.Severity)
	found["node"], found["device"] = i.Cause.Node, i.Cause.Device
	if nodes := i.Nodes(); len(nodes) > 1 {
		found["nodes"] = strings.Join(nodes[:min(len(nodes), event.MaxFindingNodes)], ",")
	}
	if len(i.Jobs) == 1 && !i.Shared {
		// The label "job" is Prometheus's own.
		found["job_id"], found["user"], found["account"] = i.Jobs[0].Job, i.Jobs[0].User, i.Jobs[0].Account
	}
	return filled(found)
}

func filled(values map[string]string) map[string]string {
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	return values
}
