package web

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestOnlyWhatIsOpenIsRedAndOnlyWhatRecoveredIsGreen(t *testing.T) {
	crash, stall := event.Finding{Effect: event.Crashed, Job: "1"}, event.Finding{Effect: event.Stalled, Job: "1"}
	requeued := []event.ActRecord{{Act: event.ActRequeue, Run: "1", Status: event.ActDone}}
	for _, c := range []struct {
		outcome    string
		finding    event.Finding
		actions    []event.ActRecord
		falseAlarm *incident.Mark
		want       badge
	}{
		{finding: crash, want: badge{critical, "Critical"}},
		{outcome: incident.OutcomeJobEnded, finding: crash, want: badge{neutral, "Crashed"}},
		{outcome: incident.OutcomeJobEnded, finding: stall, want: badge{neutral, "Job ended"}},
		{outcome: incident.OutcomeJobEnded, finding: stall, actions: requeued, want: badge{neutral, "Requeued"}},
		{outcome: incident.OutcomeRecovered, finding: stall, want: badge{good, "Recovered"}},
		{outcome: incident.OutcomeRecovered, finding: event.Finding{Needs: event.NeedsReset, Repair: event.Repair{Evidence: event.EvidenceReset}}, want: badge{good, "Repaired"}},
		{outcome: incident.OutcomeRecovered, finding: stall, falseAlarm: &incident.Mark{}, want: badge{neutral, "False alarm"}},
		{outcome: incident.OutcomeWithdrawn, finding: crash, want: badge{neutral, "Withdrawn"}},
		{outcome: incident.OutcomeUnknown, finding: crash, want: badge{unknown, "Outcome unknown"}},
		{outcome: incident.OutcomeUnknown, finding: event.Finding{Ending: event.EndingOutOfService}, want: badge{unknown, "Out of service"}},
		{outcome: "of a later release", finding: stall, want: badge{unknown, "Outcome unknown"}},
	} {
		view := incident.Incident{
			State: incident.StateResolved, Outcome: c.outcome, Severity: event.Critical, Findings: []event.Finding{c.finding},
			Jobs: []incident.Job{{Job: "1", Run: "1", State: event.StateFailed, Findings: []int{0}}}, Actions: c.actions, FalseAlarm: c.falseAlarm,
		}
		if c.outcome == "" {
			view.State = incident.StateOpen
		}
		if _, got := compose(message.Composer{}, &view, incident.Viewer{}); got != c.want {
			t.Errorf("%s, %s: got %v, want %v", c.outcome, c.finding.Effect, got, c.want)
		}
	}
}
