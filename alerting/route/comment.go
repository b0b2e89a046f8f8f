package route

import (
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// wishes are what a job's comment asks for, as in
// "jobwatch:email=me@example.org,slack=#my-runs,severity=info,mute=gpu_idle+step_slowdown".
type wishes struct {
	subscribers []Subscription
	muteAll     bool
	mute        []event.Kind
}

var commentPart = regexp.MustCompile(`(?i)(?:^|[\s;,])jobwatch[:\s]\s*(.*)`)

// parseComment reads up to the first word that is not a wish, since the rest of a comment is the user's own.
func parseComment(comment string) (w wishes) {
	match := commentPart.FindStringSubmatch(comment)
	if match == nil {
		return w
	}
	var severity event.Severity
	var kinds []event.Kind
words:
	for word := range strings.FieldsFuncSeq(match[1], func(r rune) bool { return strings.ContainsRune(",; \t", r) }) {
		key, value, _ := strings.Cut(word, "=")
		switch key = strings.ToLower(key); key {
		case recipient.ChannelEmail, recipient.ChannelSlack:
			if len(w.subscribers) < MaxSubscribers {
				w.subscribers = append(w.subscribers, Subscription{Recipient: recipient.Recipient{Channel: key, To: value}})
			}
		case "severity":
			if asked := event.Severity(strings.ToLower(value)); asked.Level() > 0 {
				severity = asked
			}
		case "kinds":
			kinds = append(kinds, parseKinds(value)...)
		case "mute":
			w.muteAll = w.muteAll || value == "" || strings.EqualFold(value, "all")
			w.mute = append(w.mute, parseKinds(value)...)
		case "metrics": // for the follower of logs
		default:
			break words
		}
	}
	for i := range w.subscribers {
		w.subscribers[i].Severity, w.subscribers[i].Kinds = severity, kinds
	}
	return w
}

func parseKinds(list string) (kinds []event.Kind) {
	for name := range strings.SplitSeq(strings.ToLower(list), "+") {
		if slices.Contains(event.Kinds(), event.Kind(name)) {
			kinds = append(kinds, event.Kind(name))
		}
	}
	return kinds
}
