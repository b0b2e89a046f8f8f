package report

import (
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAnOwnersFalseAlarmDropsOnlyTheirAccountsLoss(t *testing.T) {
	port := incident.Incident{Cause: incident.Cause{Kind: "link_degraded", Node: "n01"}, Infrastructure: true, GPUHoursLost: 5, Jobs: []incident.Job{
		{User: "ann", Account: "vision", GPUHoursLost: 2}, {User: "bob", Account: "speech", GPUHoursLost: 3},
	}}
	port.AddMark(incident.Mark{Action: event.ActionFalseAlarm, By: "ann"})
	const want = `by,name,incidents,false_alarms,gpu_hours_lost
account,speech,1,0,3.00
account,vision,1,1,0.00
kind,link_degraded,1,0,3.00
node,n01,1,0,3.00
total,,1,0,3.00
`
	var out strings.Builder
	if err := Sum([]incident.Incident{port}, time.Time{}, time.Time{}).WriteCSV(&out); err != nil || out.String() != want {
		t.Errorf("%v\n%s", err, &out)
	}
}
