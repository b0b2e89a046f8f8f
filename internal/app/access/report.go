package access

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// Report stores a rank's progress.
func (s *Session) Report(ctx context.Context, report *v1.ReportRequest) error {
	events, err := ReportEvents(report, time.Now())
	if err != nil {
		return err
	}
	deadline := s.patience()
	for i := range events {
		if err := s.admit(ctx, &events[i], deadline); err != nil {
			return err
		}
	}
	return s.publish(ctx, s.cluster.Relay, events)
}

// ReportEvents turns a report into events. Progress with no time is taken to be from now.
func ReportEvents(report *v1.ReportRequest, now time.Time) ([]event.Event, error) {
	if len(report.GetProgress()) > maxProgress {
		return nil, Invalid("a report holds at most %d steps, heartbeats and errors", maxProgress)
	}
	rank := event.Event{
		Source: event.SourceSDK, Sent: timeOf(report.GetSent(), time.Time{}), Job: report.GetJob(),
		Attempt: int(report.GetAttempt()), Rank: int(report.GetRank()), Node: report.GetNode(), Device: report.GetDevice(),
	}
	if strings.HasPrefix(rank.Device, "GPU-") || strings.HasPrefix(rank.Device, "MIG-") {
		rank.Device, rank.UUID = "", rank.Device
	}
	events := make([]event.Event, 0, len(report.GetProgress()))
	for i, progress := range report.GetProgress() {
		e := rank
		e.Time = timeOf(progress.GetTime(), now)
		switch what := progress.GetWhat().(type) {
		case *v1.Progress_Step:
			e.Type, e.Step, e.Values = event.TypeStep, what.Step.GetNumber(), modelValues(what.Step.GetValues())
			e.PlannedSteps = max(report.GetPlannedSteps(), 0)
		case *v1.Progress_Heartbeat:
			e.Type, e.Phase, e.Text = event.TypeHeartbeat, event.Phase(what.Heartbeat.GetPhase()), clip(what.Heartbeat.GetStack())
		case *v1.Progress_Error:
			e.Type, e.Class, e.Text = event.TypeError, event.ErrorClass(what.Error.GetClass()), clip(what.Error.GetText())
		default:
			continue // A newer client may know more sorts of progress.
		}
		if err := e.Validate(); err != nil {
			return nil, Invalid("progress %d: %w", i, err)
		}
		events = append(events, e)
	}
	return events, nil
}

func modelValues(named map[string]float64) event.Values {
	var values event.Values
	for name, number := range named {
		if signal, ok := event.LookupSignal(name); ok && signal.Family() == event.FamilyModel {
			values.Set(signal, number)
		}
	}
	slices.SortFunc(values, func(a, b event.Value) int { return int(a.Signal) - int(b.Signal) })
	return values
}

// clip shortens a long stack, which would otherwise have the whole report refused.
func clip(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), event.MaxTextBytes)], "")
}

func timeOf(stamp *timestamppb.Timestamp, otherwise time.Time) time.Time {
	if !stamp.IsValid() {
		return otherwise
	}
	return stamp.AsTime()
}
