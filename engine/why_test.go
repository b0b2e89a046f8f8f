package engine

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestEveryMessageGivesItsReadersOwnRole(t *testing.T) {
	s := siteSettings()
	s.Alerting.Alerts.StormMessages = 1
	s.Alerting.Accounts = map[string]route.Contact{"vision": {Email: route.List{"lead@example.org"}, Finished: true}}
	var actors []actor
	for n := range 6 {
		id := fmt.Sprint(100 + n)
		spec := event.JobSpec{Account: "vision", MailUser: "u1,friend@example.org", Comment: "jobwatch:email=fan@example.org,finished,mute=nonsense"}
		actors = append(actors, job(id+"0", 0, 800, event.StateCompleted, spec), job(id, 0, 400+n, event.StateCompleted, spec), once(20+n, event.Event{
			Type: event.TypeStep, Job: id, Step: 1, Values: event.Values{{Signal: event.Loss, Number: 2}},
		}), every(1, 30+n, 60, func(second int, add func(event.Event)) {
			add(event.Event{Type: event.TypeStep, Job: id, Step: int64(second), Values: event.Values{{Signal: event.Loss, Number: math.NaN()}}})
		}))
	}
	roles := map[string]string{"u1": "owner of job 10", "friend": "named for mail by the owner of job 10", "fan": "subscribed to job 10", "lead": "account vision"}
	seen := map[notify.Reason]bool{}
	for _, d := range playWith(s, scene(1300, actors...)).deliveries {
		role, known := roles[addressee(d)]
		why := message.Composer{}.Compose(d).Why
		if seen[d.Reason] = true; known && (!strings.HasPrefix(why, "Why you got this: "+role) || addressee(d) != "fan" && strings.Contains(why, "subscribed")) {
			t.Errorf("%s, %s: %s", d.To, d.Reason, why)
		}
	}
	if !seen[notify.ReasonOpened] || !seen[notify.ReasonDigest] || !seen[notify.ReasonFinished] || !seen[notify.ReasonRefused] {
		t.Errorf("only these were sent: %v", seen)
	}
}
