package web

import (
	"fmt"
	"html/template"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	"github.com/jobwatch-hpc/jobwatch/services/web/chart"
)

func wording() template.FuncMap {
	return template.FuncMap{
		"moment": moment, "count": words.Count, "sentence": sentence, "place": place, "delivery": deliveryBadge, "stacks": stacks.Text,
		"condition": conditionBadge, "severity": severityBadge, "marked": marked,
		"ago":     func(t time.Time) string { return words.Duration(max(time.Since(t), 0).Round(time.Second)) + " ago" },
		"words":   spaced,
		"percent": func(v float64) string { return fmt.Sprintf("%.2f%%", v) },
		"signed":  func(share float64) string { return fmt.Sprintf("%+.0f%%", 100*share) },
		"number": func(v float64) string {
			if v == 0 {
				return "–"
			}
			return chart.Number(v)
		},
	}
}

// badge is a state in words. Its Tone picks a colour and a symbol.
type badge struct{ Tone, Text string }

// The tones, which are also classes in the style sheet.
const critical, warning, good, neutral, unknown = "critical", "warning", "good", "neutral", "unknown"

func severityBadge(s event.Severity) badge {
	switch s {
	case event.Critical:
		return badge{critical, "Critical"}
	case event.Warning:
		return badge{warning, "Warning"}
	}
	return badge{neutral, "Info"}
}

// compose words a view as its messages do.
func compose(composer message.Composer, view *incident.Incident, viewer incident.Viewer) (message.Message, badge) {
	m := composer.Compose(notify.Delivery{Incident: view, Viewer: viewer, Reason: notify.ReasonEdited, Created: time.Now()})
	return m, statusBadge(view, badge{string(m.Tone), m.Status})
}

// statusBadge keeps red and amber for what is open, and green for a fault that was seen to clear.
// A message about a crash keeps its colour, because it is read once, when the crash is news.
func statusBadge(view *incident.Incident, inMessages badge) badge {
	switch {
	case view.State == incident.StateOpen:
		return inMessages
	case view.FalseAlarm != nil:
		return badge{neutral, "False alarm"}
	case view.Outcome == incident.OutcomeJobEnded && view.Deed(false) == event.ActRequeue.Past():
		return badge{neutral, "Requeued"}
	case view.Outcome == incident.OutcomeJobEnded && view.Shows(event.Crashed):
		return badge{neutral, "Crashed"}
	case view.Outcome == incident.OutcomeJobEnded:
		return badge{neutral, "Job ended"}
	case view.Outcome == incident.OutcomeRecovered, view.Outcome == incident.OutcomeWithdrawn:
		return inMessages
	}
	return badge{unknown, inMessages.Text}
}

// deliveryBadge is also told whether the channel is unconfigured now, since an earlier release did not record that.
func deliveryBadge(told incident.Told, unconfigured bool) badge {
	if told.Unsent() {
		return holdBadges[route.HoldUnconfigured]
	} else if unconfigured && told.Status == incident.StatusDelivered {
		return badge{unknown, "Perhaps not sent"}
	}
	switch told.Status {
	case incident.StatusDelivered:
		return badge{good, "Delivered"}
	case incident.StatusFailed:
		return badge{critical, "Failed"}
	case incident.StatusRefused:
		return holdBadges[route.HoldRefused]
	case statusMuted:
		return holdBadges[route.HoldMuted]
	case incident.StatusShadow:
		return holdBadges[route.HoldShadow]
	}
	return badge{unknown, "A message waits"}
}

func moment(t time.Time) string {
	if t.IsZero() {
		return "–"
	}
	t = t.Local()
	if t.Year() != time.Now().Year() {
		return t.Format("2 Jan 2006 15:04 MST")
	}
	return t.Format("2 Jan 15:04:05 MST")
}

func spaced(name any) string { return strings.ReplaceAll(fmt.Sprint(name), "_", " ") }

func sentence(text string) string {
	if text == "" {
		return ""
	}
	first, size := utf8.DecodeRuneInString(text)
	return strings.TrimSuffix(string(unicode.ToUpper(first))+text[size:], ".") + "."
}

// place names a device on a node. Either may be missing.
func place(node, device string) string {
	if device != "" && strings.Trim(device, "0123456789.") == "" {
		device = "GPU " + device
	}
	if node != "" && device != "" {
		return device + " on " + node
	}
	return device + node
}

// some is the start of a long list.
type some[T any] struct {
	Shown []T
	More  int
}

func first[T any](n int, all []T) some[T] {
	return some[T]{all[:min(n, len(all))], max(0, len(all)-n)}
}
