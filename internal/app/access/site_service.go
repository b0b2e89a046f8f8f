package access

import (
	"context"
	"encoding/json"
	"slices"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

type siteService struct{ gate *Gate }

func (v siteService) Send(ctx context.Context, r *connect.Request[v1.SendRequest]) (*connect.Response[v1.SendResponse], error) {
	response, err := v.gate.send(ctx, CallerOf(ctx), r.Msg.Lines)
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(response), nil
}

func (v siteService) GetIncident(ctx context.Context, r *connect.Request[v1.GetIncidentRequest]) (*connect.Response[v1.GetIncidentResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.GetIncidentResponse) error {
		view, err := s.Incident(r.Msg.Id)
		response.Incident = incidentMessage(view)
		return err
	})
}

func (v siteService) Acknowledge(ctx context.Context, r *connect.Request[v1.AcknowledgeRequest]) (*connect.Response[v1.AcknowledgeResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, _ *v1.AcknowledgeResponse) error {
		return s.Acknowledge(ctx, r.Msg.Id, r.Msg.Note)
	})
}

func (v siteService) MarkFalseAlarm(ctx context.Context, r *connect.Request[v1.MarkFalseAlarmRequest]) (*connect.Response[v1.MarkFalseAlarmResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, _ *v1.MarkFalseAlarmResponse) error {
		return s.MarkFalseAlarm(ctx, r.Msg.Id, r.Msg.Note)
	})
}

func (v siteService) UndoFalseAlarm(ctx context.Context, r *connect.Request[v1.UndoFalseAlarmRequest]) (*connect.Response[v1.UndoFalseAlarmResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, _ *v1.UndoFalseAlarmResponse) error {
		return s.UndoFalseAlarm(ctx, r.Msg.Id, r.Msg.By)
	})
}

func (v siteService) MarkRepaired(ctx context.Context, r *connect.Request[v1.MarkRepairedRequest]) (*connect.Response[v1.MarkRepairedResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.MarkRepairedResponse) error {
		ended, err := s.MarkRepaired(ctx, r.Msg.Node, r.Msg.Note)
		response.Findings = each(ended, findingMessage)
		return err
	})
}

func (v siteService) CreateSilence(ctx context.Context, r *connect.Request[v1.CreateSilenceRequest]) (*connect.Response[v1.CreateSilenceResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.CreateSilenceResponse) error {
		want := route.Silence{Job: r.Msg.Job, Node: r.Msg.Node, Incident: r.Msg.Incident, Kinds: each(r.Msg.Kinds, kindOf), Note: r.Msg.Note, Personal: r.Msg.Personal}
		if r.Msg.From != nil {
			want.From = r.Msg.From.AsTime()
		}
		made, err := s.Silence(ctx, want, r.Msg.Duration.AsDuration())
		response.UnknownNodes = s.UnknownNodes(ctx, want.Node)
		response.Silences = s.silenceMessages(ctx, made)
		return err
	})
}

func (v siteService) ListSilences(ctx context.Context, r *connect.Request[v1.ListSilencesRequest]) (*connect.Response[v1.ListSilencesResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.ListSilencesResponse) error {
		seen, err := s.Silences(ctx)
		response.Silences = s.silenceMessages(ctx, seen)
		return err
	})
}

func (v siteService) EndSilence(ctx context.Context, r *connect.Request[v1.EndSilenceRequest]) (*connect.Response[v1.EndSilenceResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, _ *v1.EndSilenceResponse) error { return s.EndSilence(ctx, r.Msg.Id) })
}

func (v siteService) ListJobs(ctx context.Context, r *connect.Request[v1.ListJobsRequest]) (*connect.Response[v1.ListJobsResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.ListJobsResponse) (err error) {
		seen := make([]engine.Job, 1)
		if r.Msg.Job == "" {
			seen = s.Jobs()
		} else {
			seen[0], err = s.Job(ctx, r.Msg.Job)
		}
		seen = slices.DeleteFunc(seen, func(j engine.Job) bool { return r.Msg.OnlyRunning && j.State != event.StateRunning })
		response.Jobs = each(seen, s.Hearing(ctx).describe)
		return err
	})
}

func (v siteService) ListNodes(ctx context.Context, r *connect.Request[v1.ListNodesRequest]) (*connect.Response[v1.ListNodesResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.ListNodesResponse) (err error) {
		nodes := make([]Node, 1)
		if r.Msg.Node == "" {
			nodes, err = s.Nodes(ctx)
		} else {
			nodes[0], err = s.Node(ctx, r.Msg.Node)
		}
		for i := 0; i < len(nodes) && err == nil; i++ {
			var line []byte
			n := &nodes[i]
			line, err = json.Marshal(n)
			response.Nodes = append(response.Nodes, &v1.NodeReport{Node: n.Name, State: string(n.State), Reason: n.Reason, Attention: n.Attention, Line: string(line)})
		}
		response.Operator = s.caller.Operator()
		return err
	})
}

func (v siteService) Explain(ctx context.Context, r *connect.Request[v1.ExplainRequest]) (*connect.Response[v1.ExplainResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.ExplainResponse) error {
		account, err := s.Explain(ctx, r.Msg.Job)
		if err != nil {
			return err
		}
		line, err := json.Marshal(account)
		response.Outcome, response.Line = string(account.Outcome), string(line)
		return err
	})
}

func (v siteService) Route(ctx context.Context, r *connect.Request[v1.RouteRequest]) (*connect.Response[v1.RouteResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.RouteResponse) error {
		return s.describeRouting(ctx, r.Msg.Job, response)
	})
}

func (v siteService) GetStatus(ctx context.Context, r *connect.Request[v1.GetStatusRequest]) (*connect.Response[v1.GetStatusResponse], error) {
	return answer(ctx, v.gate, r.Msg.Cluster, func(s *Session, response *v1.GetStatusResponse) error {
		response.Version, response.Cluster, response.Caller = v.gate.options.Version, s.cluster.Name(), s.caller.String()
		if !s.caller.Operator() {
			return nil
		}
		overview, err := s.Overview(ctx)
		response.Sources = sourceMessages("", overview.Sources)
		for _, node := range overview.Nodes {
			response.Sources = append(response.Sources, sourceMessages(node.Name, node.Sources)...)
		}
		return err
	})
}
