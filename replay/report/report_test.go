package report

import (
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestSumsWithinAPeriodAsSafeCSV(t *testing.T) {
	from := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	to := from.AddDate(0, 1, 0)
	hot := incident.Cause{Kind: "gpu_throttling", Node: "n01"}
	incidents := []incident.Incident{
		{Opened: from, Cause: incident.Cause{Kind: "metadata_stall"}, GPUHoursLost: 6, Jobs: []incident.Job{
			{Account: "vision", GPUHoursLost: 1}, {Account: "vision", GPUHoursLost: 2}, {Account: "=1+1;=2", GPUHoursLost: 3},
		}},
		{Opened: from, Cause: hot, GPUHoursLost: 9, FalseAlarm: &incident.Mark{}, Jobs: []incident.Job{{Account: "vision", GPUHoursLost: 9}}},
		{Opened: from, Cause: hot},
		{Opened: from, Cause: hot, Severity: event.Info},
		{Opened: from.Add(-time.Second), Cause: hot},
		{Opened: to, Cause: hot},
	}
	const want = `by,name,incidents,false_alarms,gpu_hours_lost
account,vision,2,1,3.00
account,'=1+1 =2,1,0,3.00
account,(none),1,0,0.00
kind,metadata_stall,1,0,6.00
kind,gpu_throttling,2,1,0.00
node,(none),1,0,6.00
node,n01,2,1,0.00
total,,3,1,6.00
`
	var out strings.Builder
	if err := Sum(incidents, from, to).WriteCSV(&out); err != nil || out.String() != want {
		t.Errorf("%v\n%s", err, &out)
	}
}

func TestACrashThatNamesNoNodeCountsUnderEachOfItsJobs(t *testing.T) {
	crash := event.Finding{Kind: "training_crashed", Job: "1", Nodes: []string{"n01", "n02"}}
	got := Sum([]incident.Incident{{Findings: []event.Finding{crash}, GPUHoursLost: 3}}, time.Time{}, time.Time{}).Nodes
	if len(got) != 2 || got[1] != (Row{Name: "n02", Incidents: 1, GPUHoursLost: 1.5}) {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyWhatWasDoneSavesHoursAndOnlyOnce(t *testing.T) {
	acted := func(id string, status event.ActStatus) incident.Incident {
		return incident.Incident{
			Severity: event.Critical, Cause: incident.Cause{Kind: "training_stalled"}, Findings: []event.Finding{{}},
			Jobs:    []incident.Job{{Run: "1/0", Account: "vision"}, {Run: "2/0", Account: "speech"}},
			Actions: []event.ActRecord{{ID: id, Act: event.ActRequeue, Run: "1/0", Status: status, GPUHoursSaved: 8}},
		}
	}
	mistaken := acted("c", event.ActDone)
	mistaken.FalseAlarm = &incident.Mark{}
	sums := Sum([]incident.Incident{acted("a", event.ActDone), acted("a", event.ActDone), acted("b", event.ActDryRun), mistaken}, time.Time{}, time.Time{})
	cells := sums.Cells()
	if sums.Total.GPUHoursSaved != 8 || sums.SavedMethod == "" || cells[1][1]+cells[1][5] != "speech0.00" || cells[2][1]+cells[2][5] != "vision8.00" {
		t.Errorf("%+v", cells)
	}
}
