package access

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// admit checks that the caller may send an event, and clears the fields that they cannot vouch for.
// It waits until the deadline for a job that the scheduler has not reported.
func (s *Session) admit(ctx context.Context, e *event.Event, deadline time.Time) error {
	switch progress := e.Type == event.TypeStep || e.Type == event.TypeHeartbeat || e.Type == event.TypeError || e.Type == event.TypeCollective ||
		e.Type == event.TypeMetrics; {
	case e.Type == event.TypeTick || e.Type == event.TypeCommand:
		return Denied("only jobwatch itself makes ticks and commands")
	case s.caller.Operator():
		return nil
	case progress:
		return s.admitProgress(ctx, e, deadline)
	case !s.caller.IsNode():
		return Denied("a user may send only steps, heartbeats, errors and collectives")
	case e.Type == event.TypeJob || e.Type == event.TypeNode || e.Type == event.TypeAlert || e.Node != s.caller.Node:
		return Denied("a node may send only its own devices, and the progress of its own jobs")
	case e.Job != "":
		_, err := s.findJob(ctx, e.Job, e.Attempt, deadline)
		return err
	}
	return nil
}

func (s *Session) admitProgress(ctx context.Context, e *event.Event, deadline time.Time) error {
	job, err := s.findJob(ctx, e.Job, e.Attempt, deadline)
	if err != nil {
		return err
	}
	if err := s.mayInfluence(&job.Run); err != nil {
		return err
	}
	if e.Source != event.SourceSDK && e.Source != event.SourceLog {
		return Denied(`the "source" of a job's progress is sdk or log`)
	}
	if slices.ContainsFunc(e.Values, func(v event.Value) bool { return v.Signal.Family() != event.FamilyModel }) {
		return Denied("a job's progress holds only model signals")
	}
	// An earlier run with the same id may have been somebody else's.
	for _, earlier := range s.runs[e.Job][1:] {
		if !s.sees(&earlier.Run) && earlier.User != job.User && !e.Time.IsZero() && (e.Time.Before(earlier.Updated) || e.Time.Before(job.Started)) {
			return Denied(`the "time" is before this job started`)
		}
	}
	if err := s.noteGuest(ctx, &s.runs[e.Job][0].Run); err != nil {
		return err
	}
	if s.caller.Node != "" {
		e.Node = s.caller.Node
	}
	Confine(e, &job.Run)
	return nil
}

// Confine ties a rank's event to its run, and clears a node or GPU that the run does not hold,
// so that a job's reports cannot put blame on a neighbour's device.
func Confine(e *event.Event, run *jobs.Run) {
	e.Job, e.GPUs = run.Job, nil
	// PBS does not tell a job that it is a rerun.
	if e.Attempt == 0 && !run.Started.IsZero() && e.Time.After(run.Started) {
		e.Attempt = run.Attempt
	}
	e.Node = cmp.Or(run.NodeFor(e.Node), hostlist.Short(e.Node))
	granted, ok := run.Nodes[e.Node]
	if !ok {
		e.Node, e.Device, e.UUID = "", "", ""
		return
	}
	// Only GPU indices are compared here. The engine matches UUIDs and minor numbers.
	held := slices.Concat(granted, run.Held[e.Node])
	if isIndex(e.Device) && len(held) > 0 && !slices.ContainsFunc(held, func(gpu string) bool { return gpu == e.Device || !isIndex(gpu) }) {
		e.Device = ""
	}
}

func isIndex(device string) bool {
	_, err := strconv.Atoi(device)
	return err == nil
}

// send stores the lines that are good and allowed, each in its own cluster, and names the others.
func (g *Gate) send(ctx context.Context, caller auth.Caller, lines []string) (*v1.SendResponse, error) {
	home, err := g.As(caller, "")
	if err != nil {
		return nil, err
	}
	if len(lines) > MaxLines {
		return nil, Invalid("a request holds at most %d lines", MaxLines)
	}
	response := &v1.SendResponse{}
	deadline := home.patience()
	sessions := map[string]*Session{"": home, home.cluster.Name(): home}
	var admitted []event.Event
	var lineOf []int32
	for i, line := range lines {
		// Files that were joined with cat can have a byte-order mark on any line.
		line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
		if line == "" {
			continue
		}
		e, problem := event.ParseLine([]byte(line))
		_, partly := errors.AsType[*event.UnknownSignalsError](problem)
		good := problem == nil || partly
		if good {
			if err := g.admitAnywhere(ctx, sessions, &e, deadline); err != nil {
				problem, good = err, false
			}
		}
		if good {
			admitted, lineOf = append(admitted, e), append(lineOf, int32(i))
		} else {
			g.refused.Inc()
		}
		if problem != nil {
			response.Problems = append(response.Problems, &v1.LineProblem{Index: int32(i), Reason: Reason(problem), Stored: good})
		}
	}
	// In a backlog, only its neighbours show that a line is stamped ahead.
	strays, byCluster := event.Strays(len(admitted), func(i int) *event.Event { return &admitted[i] }), map[string][]event.Event{}
	for i, e := range admitted {
		if right, stray := strays[i]; stray {
			g.strays.Inc()
			warning := &event.StrayError{Event: e, Right: right}
			response.Problems = append(response.Problems, &v1.LineProblem{Index: lineOf[i], Reason: warning.Error(), Stored: true})
			if !e.Mend(right) {
				continue
			}
		}
		byCluster[e.Cluster] = append(byCluster[e.Cluster], e)
		response.Stored++
	}
	for cluster, events := range byCluster {
		if err := sessions[cluster].afford(ctx, events); err != nil {
			return nil, err
		}
	}
	for cluster, events := range byCluster {
		s := sessions[cluster]
		if err := s.publish(ctx, s.cluster.Store, events); err != nil {
			return nil, err
		}
	}
	return response, nil
}

// admitAnywhere is admit in the event's own cluster, whose session it adds to sessions.
func (g *Gate) admitAnywhere(ctx context.Context, sessions map[string]*Session, e *event.Event, deadline time.Time) error {
	s, ok := sessions[e.Cluster]
	if !ok {
		var err error
		if s, err = g.As(sessions[""].caller, e.Cluster); err != nil {
			return err
		}
		sessions[e.Cluster] = s
	}
	e.Cluster = s.cluster.Name()
	return s.admit(ctx, e, deadline)
}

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
	if err := s.afford(ctx, events); err != nil || len(events) == 0 {
		return err
	}
	s.excuse(&events[0])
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
			e.PlannedSteps, e.Metrics = max(report.GetPlannedSteps(), 0), ownMetrics(what.Step.GetValues(), len(e.Values))
		case *v1.Progress_Metrics:
			if e.Type, e.Metrics = event.TypeMetrics, ownMetrics(what.Metrics.GetValues(), 0); len(e.Metrics) == 0 {
				continue
			}
		case *v1.Progress_Heartbeat:
			e.Type, e.Phase, e.Text = event.TypeHeartbeat, event.Phase(what.Heartbeat.GetPhase()), clip(what.Heartbeat.GetStack())
			if what.Heartbeat.CpuCores != nil {
				e.Values = event.Values{{Signal: event.ProcessCores, Number: what.Heartbeat.GetCpuCores()}}
			}
		case *v1.Progress_Error:
			e.Type, e.Class, e.Text = event.TypeError, event.ErrorClass(what.Error.GetClass()), clip(what.Error.GetText())
			if what.Error.GetExited() {
				e.Bearing = event.BearingExit
			}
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

// ownMetrics returns the values that are no signals, given how many are.
func ownMetrics(named map[string]float64, signals int) (metrics event.Metrics) {
	if len(named) == signals {
		return nil
	}
	for written, number := range named {
		name := event.MetricName(written[:min(len(written), event.MaxNameBytes)])
		if _, taken := event.LookupSignal(name); !taken && name != "" && len(name) <= event.MaxMetricBytes {
			metrics = append(metrics, event.Metric{Name: name, Number: number})
		}
	}
	slices.SortFunc(metrics, func(a, b event.Metric) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Number, b.Number))
	})
	return slices.Clone(metrics[:min(len(metrics), event.MaxMetrics)])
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
