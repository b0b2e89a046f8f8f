package route

import (
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// commentOptions are what a job's comment asks for, as in
// "jobwatch:email=me@example.org,slack=#my-runs,severity=info,finished,mute=gpu_idle+step_slowdown".
type commentOptions struct {
	subscribers []Subscription
	finished    bool
	muteAll     bool
	mute        []event.Kind
}

var commentPart = regexp.MustCompile(`(?i)(?:^|[\s;,])jobwatch[:\s]\s*(.*)`)

// parseComment reads up to the first word that is not an option, since the rest of a comment is the user's own.
func (s Site) parseComment(comment string) (options commentOptions) {
	match := commentPart.FindStringSubmatch(comment)
	if match == nil {
		return options
	}
	var severity event.Severity
	var kinds []event.Kind
words:
	for word := range strings.FieldsFuncSeq(match[1], func(r rune) bool { return strings.ContainsRune(",; \t", r) }) {
		key, value, _ := strings.Cut(word, "=")
		key = strings.ToLower(key)
		switch key {
		case "severity":
			if asked := event.Severity(strings.ToLower(value)); asked.Level() > 0 {
				severity = asked
			}
		case "kinds":
			kinds = append(kinds, s.parseKinds(value)...)
		case "mute":
			options.muteAll = options.muteAll || value == "" || strings.EqualFold(value, "all")
			options.mute = append(options.mute, s.parseKinds(value)...)
		case "finished":
			options.finished = !slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(value))
		case "metrics": // for the follower of logs
		default:
			to := recipient.Recipient{Channel: key, To: value}
			if !to.Can().MailAddresses {
				break words
			}
			if len(options.subscribers) < MaxSubscribers {
				options.subscribers = append(options.subscribers, Subscription{Recipient: to})
			}
		}
	}
	for i := range options.subscribers {
		options.subscribers[i].Severity, options.subscribers[i].Kinds = severity, kinds
		options.subscribers[i].Finished = options.finished
	}
	return options
}

func (s Site) parseKinds(list string) (kinds []event.Kind) {
	for name := range strings.SplitSeq(strings.ToLower(list), "+") {
		if slices.Contains(s.Kinds, event.Kind(name)) {
			kinds = append(kinds, event.Kind(name))
		}
	}
	return kinds
}
