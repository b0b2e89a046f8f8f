package access

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func each[From, To any](from []From, convert func(From) To) []To {
	var to []To
	for _, item := range from {
		to = append(to, convert(item))
	}
	return to
}

// Timestamp is nil for the zero time.
func Timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// lineOf returns a value as one line of JSON. It cannot fail, because the engine has already stored the value as JSON.
func lineOf(value any) string {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSuffix(line.String(), "\n")
}

// text replaces invalid UTF-8, which a log may hold and a protobuf string may not.
func text(s string) string { return strings.ToValidUTF8(s, "\ufffd") }

func incidentMessage(i incident.Incident) *v1.Incident {
	message := &v1.Incident{
		Id: i.ID, Cluster: i.Cluster, State: i.State, Severity: string(i.Severity),
		Opened: Timestamp(i.Opened), Resolved: Timestamp(i.Resolved), Title: text(i.Title),
		Jobs: each(i.Jobs, func(j incident.Job) *v1.IncidentJob {
			return &v1.IncidentJob{Job: j.Job, Attempt: int32(j.Attempt), User: j.User, Account: j.Account}
		}),
		Findings:     each(i.Findings, findingMessage),
		Recipients:   each(i.Recipients, func(t incident.Told) *v1.Recipient { return recipientMessage(t.Recipient) }),
		GpuHoursLost: i.GPUHoursLost, Runbook: i.Runbook, Line: lineOf(i),
	}
	if len(message.Findings) > 0 {
		message.Cause = message.Findings[0]
	}
	return message
}

func findingMessage(f event.Finding) *v1.Finding {
	message := &v1.Finding{
		Kind: string(f.Kind), Severity: string(f.Severity), Node: f.Node, Device: f.Device, Job: f.Job,
		Onset: Timestamp(f.Onset), Detected: Timestamp(f.Detected), Ended: Timestamp(f.Ended),
		Summary: text(f.Summary), Quote: text(f.Quote), Stacks: each(f.Stacks, groupMessage),
		Headline: text(f.Headline), Needs: string(f.Needs),
	}
	if f.Rank != nil {
		message.Rank = new(int32(*f.Rank))
	}
	return message
}

func groupMessage(g event.RankGroup) *v1.RankGroup {
	return &v1.RankGroup{
		Ranks: each(g.Ranks, func(rank int) int32 { return int32(rank) }), Nodes: each(g.Nodes, text),
		State: string(g.State), Frames: each(g.Frames, text), Own: text(g.Own),
	}
}

func recipientMessage(r recipient.Recipient) *v1.Recipient {
	return &v1.Recipient{Channel: r.Channel, To: r.To}
}

func recipientOf(r *v1.Recipient) recipient.Recipient {
	return recipient.Recipient{Channel: r.GetChannel(), To: strings.TrimSpace(r.GetTo())}
}

func kindOf(name string) event.Kind { return event.Kind(name) }

func kindName(kind event.Kind) string { return string(kind) }

func silenceMessage(s route.Silence) *v1.Silence {
	message := &v1.Silence{
		Id: s.ID, Job: s.Job, Node: s.Node, Incident: s.Incident, Until: Timestamp(s.Until), By: s.By, Note: s.Note,
		Kinds: each(s.Kinds, kindName), From: Timestamp(s.From), Personal: s.Personal, Operator: s.Operator,
	}
	if s.Recipient != (recipient.Recipient{}) {
		message.Recipient = recipientMessage(s.Recipient)
	}
	return message
}

func jobMessage(j engine.Job) *v1.Job {
	p := &j.Progress
	line := struct {
		jobs.Run
		Refusal string `json:"refusal,omitempty"`
	}{j.Run, j.Refusal}
	message := &v1.Job{
		Job: j.Job, Attempt: int32(j.Attempt), State: string(j.State), Name: text(j.Name), User: j.User, Account: j.Account,
		Line: lineOf(line), LastStep: p.LastStep, PlannedSteps: p.PlannedSteps, ExpectedEnd: Timestamp(p.ExpectedEnd), Deadline: Timestamp(j.Deadline),
		Watched: p.SDK || p.Log || p.GPUs || p.Processes,
	}
	if loss, err := strconv.ParseFloat(p.Loss, 64); err == nil {
		message.Loss = &loss
	}
	return message
}

func sourceMessages(node string, sources []engine.Source) []*v1.SourceStatus {
	return each(sources, func(s engine.Source) *v1.SourceStatus {
		return &v1.SourceStatus{Node: node, Name: s.Name, Status: string(s.Status), Reason: text(s.Reason), At: Timestamp(s.At)}
	})
}
