package message_test

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAVictimOfAFaultThatGoesOnIsToldWhenItsJobDied(t *testing.T) {
	d := mt.Throttled(owner, notify.ReasonResolved)
	cause, crash := &d.Incident.Findings[0], &d.Incident.Findings[1]
	crash.Effect, crash.Detected = event.Crashed, d.Incident.Resolved.Add(-time.Minute)
	d.Incident.Outcome, cause.Closed = incident.OutcomeJobEnded, false
	mt.Contains(t, mt.Composer(t).Compose(d).Text(), "When: at 10:40 UTC")
	cause.Closed = true
	mt.Contains(t, mt.Composer(t).Compose(d).Text(), "When: from 10:20 UTC, for 21 min")
}

func TestNobodyIsToldToResubmitAJobThatWasRequeued(t *testing.T) {
	d := mt.Throttled(owner, notify.ReasonResolved)
	inc := d.Incident
	inc.Findings, inc.Outcome, inc.Infrastructure, d.Viewer = inc.Findings[1:], incident.OutcomeJobEnded, false, incident.Viewer{Operator: true}
	inc.Findings[0].Advice = "Then submit it again."
	inc.Actions = []event.ActRecord{{Act: event.ActRequeue, Status: event.ActDone, Job: inc.Jobs[0].Job, Run: inc.Jobs[0].Run}}
	text := mt.Composer(t).Compose(d).Text()
	mt.Contains(t, text, "The job goes on by itself")
	mt.Lacks(t, text, "submit it again")
}
