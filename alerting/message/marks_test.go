package message_test

import (
	"fmt"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestOperatorsAreToldWhoHasAcknowledgedAndThatNoOperatorHas(t *testing.T) {
	for _, reason := range []notify.Reason{notify.ReasonReminder, notify.ReasonEscalated} {
		d := mt.Throttled(recipient.Recipient{Channel: recipient.ChannelSlack, To: "#oncall"}, reason)
		d.Viewer = incident.Viewer{Operator: true}
		mt.Contains(t, mt.Composer(t).Compose(d).News, "obody has acknowledged")
		for _, by := range []string{"ann", "al"} {
			d.Incident.AddMark(incident.Mark{Action: event.ActionAcknowledge, By: by, At: d.Incident.Opened, Note: by + " looks"})
		}
		m := mt.Composer(t).Compose(d)
		mt.Contains(t, m.News, "acknowledged by ann and al, but by no operator")
		mt.Contains(t, fmt.Sprint(m.Facts), "by ann for vision at 10:20 UTC: ann looks", "al looks")
		mt.Contains(t, m.Links.Acknowledge, "#acknowledge")
	}
}
