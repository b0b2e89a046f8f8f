package notify

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
)

// afford charges a notification to the user who chose its recipient, and takes it back if they have no budget left.
// The incident then lists the recipient as refused, with the reason. Whoever was told of a beginning still hears the end.
func (p *planner) afford(d *draft) {
	if d.reason == "" || d.reason == ReasonResolved {
		return
	}
	messages := 1
	if p.gathering(d.Recipient) {
		messages = 0
	}
	if err := p.spend(&d.listener, messages); err != nil {
		if d.reason = ""; d.Sent == 0 {
			d.Status, d.Error = incident.StatusRefused, err.Error()
		}
	}
}

func (p *planner) spend(l *route.Listener, messages int) error {
	if l.Chooser == (route.Chooser{}) {
		return nil
	}
	return p.Budget.Spend(l.Chooser, []string{l.To}, messages, p.now)
}

// dropRefused forgets those who were refused and have since left the audience, so that a stream of them takes no room.
func (e *entry) dropRefused(audience *route.Audience) {
	e.Threads = slices.DeleteFunc(e.Threads, func(t *thread) bool {
		return t.Sent == 0 && (t.Status == incident.StatusRefused || t.Subscriber) && audience.ByAddress[t.Key()] == nil
	})
}
