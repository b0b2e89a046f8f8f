package notify

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAnAddressIsOneRecipientInAnyCase(t *testing.T) {
	w, stall := stalledWorld(t, func(s *event.JobSpec) { s.Comment = "jobwatch:email=cy@example.org,email=CY@example.org,slack=#Vision" })
	mail := func(action event.Action, to string) {
		w.command("1", event.Command{Action: action, Channel: recipient.ChannelEmail, To: to + "@example.org"})
	}
	// An earlier release stored both spellings.
	w.notifier.Subscriptions = map[string][]route.Subscription{}
	for _, to := range []string{"old", "OLD", "gone", "Gone"} {
		w.notifier.Subscriptions["1"] = append(w.notifier.Subscriptions["1"], route.Subscription{Recipient: recipient.Recipient{Channel: recipient.ChannelEmail, To: to + "@example.org"}})
	}
	mail(event.ActionUnsubscribe, "GONE")
	for _, to := range []string{"U1", "Di", "di", "Muted"} {
		mail(event.ActionSubscribe, to)
	}
	w.command("1", event.Command{Action: event.ActionSilence, ID: "s", Channel: recipient.ChannelEmail, To: "mUTED@example.org", Until: w.Now.Add(time.Hour)})
	equal(t, "the stored subscribers", len(w.notifier.Subscriptions["1"]), 5)
	w.expect(soon, "u1 opened", "#vision opened", "cy opened", "di opened", "old opened")

	mail(event.ActionSubscribe, "DI")
	w.expect(soon)
	w.close(stall)
	w.expect(10*time.Minute, "u1 resolved", "#vision resolved", "cy resolved", "di resolved", "old resolved")
}
