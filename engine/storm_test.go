package engine

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/sim/load"
)

func TestInAStormEveryoneIsToldOfTheirOwnPartAndEveryTotalIsTrue(t *testing.T) {
	const nodes, jobs = 900, 1800
	s := siteSettings()
	s.Alerting.Accounts = map[string]route.Contact{"a*": {Email: route.List{"leads@example.org"}}}
	var o outcome
	e := New(s)
	for second := range load.Storm(nodes) {
		o.take(e.Apply(second))
	}
	o.take(e.Flush())

	var storm incident.Incident
	for _, inc := range o.incidents {
		if inc.MergedInto == "" && storm.ID != "" {
			t.Fatalf("two incidents: %q and %q", storm.Title, inc.Title)
		} else if inc.MergedInto == "" {
			line, _ := json.Marshal(inc)
			if err := json.Unmarshal(line, &storm); err != nil {
				t.Fatal(err)
			}
		}
	}
	if len(storm.Jobs) != jobs || len(storm.Findings) != nodes+jobs || len(storm.Recipients) != jobs+2 || storm.MoreJobs+storm.MoreFindings > 0 ||
		!strings.Contains(storm.Title, "and 1798 more") || !strings.HasSuffix(storm.Title, "across 900 nodes") || math.Abs(storm.GPUHoursLost-jobs*5.0/60) > jobs*0.01 {
		t.Errorf("%q has %d jobs, %d findings, %d recipients and %v GPU-hours", storm.Title, len(storm.Jobs), len(storm.Findings), len(storm.Recipients), storm.GPUHoursLost)
	}

	first := map[string]notify.Delivery{}
	for _, d := range slices.Backward(o.deliveries) {
		first[addressee(d)] = d
	}
	for n := range jobs {
		user := fmt.Sprint("u", n)
		view, _ := storm.For(incident.Viewer{User: user})
		if len(view.Jobs) != 1 || view.Jobs[0].User != user || len(view.Findings) != 2 || len(view.Recipients) != 2 {
			t.Fatalf("%s sees %+v", user, view)
		}
		if d := first[user]; d.Incident == nil || len(d.Incident.Jobs) != 1 || d.Incident.Jobs[0].User != user || d.Incident.Cause.Node != view.Cause.Node {
			t.Fatalf("%s was sent %+v", user, d)
		}
	}
	if view, _ := storm.For(incident.Viewer{Accounts: []string{"a7"}}); len(view.Jobs) != jobs/50 {
		t.Errorf("an account sees %d jobs", len(view.Jobs))
	}

	for _, d := range o.deliveries {
		if line, _ := json.Marshal(d); len(line) > 800<<10 {
			t.Errorf("a message to %s takes %d bytes", d.To, len(line))
		}
	}
	short := storm.Shortened()
	text := message.Composer{}.Compose(notify.Delivery{Incident: &short, Viewer: incident.Viewer{Operator: true}, Reason: notify.ReasonOpened}).Text()
	if short.MoreJobs == 0 || len(short.Jobs)+short.MoreJobs != jobs || len(short.Findings)+short.MoreFindings != nodes+jobs || short.GPUHoursLost != storm.GPUHoursLost ||
		!strings.Contains(text, "and 896 more") || !strings.Contains(text, "1800") {
		t.Errorf("the operators' message lists %d and %d more jobs:\n%s", len(short.Jobs), short.MoreJobs, text)
	}
}
