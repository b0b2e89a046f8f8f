package access

import (
	"context"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// DescribeRouting fills in who would be told about a job, and what has been decided for it. A refused address is no route.
func DescribeRouting(response *v1.RouteResponse, routing route.Settings, job *engine.Job, prospects []route.Prospect) {
	for _, p := range prospects {
		if p.Held != route.HoldRefused {
			response.Routes = append(response.Routes, &v1.Route{
				Recipient: recipientMessage(p.Recipient), Why: p.Why, Severity: string(p.Severity), Kinds: each(p.Kinds, kindName), Finished: p.Finished,
				Held: string(p.Held), Notes: each(p.Notes, text), FinishedHeld: p.FinishedHeld,
			})
		}
	}
	response.OwnerWithoutAddress = routing.OwnerWithoutAddress(&job.Run)
	p := routing.PolicyOf(&job.Run)
	response.Shadow, response.Decisions, response.Refused = routing.Shadowed(&job.Run), DecisionMessages(p.Decisions), DecisionMessages(p.Refused)
}

// Prospects says who would be told about a job that the session has given, and what would really come of it.
func (s *Session) Prospects(ctx context.Context, job *engine.Job) ([]route.Prospect, error) {
	c := route.Circumstances{Subscribers: job.Subscribers, Silences: s.cluster.Silences(), Channel: s.channelState, Now: time.Now()}
	open, err := s.Incidents(ctx, Filter{Job: job.Job, OnlyOpen: true})
	for i := range open {
		c.Open = append(c.Open, open[i].ID)
	}
	routing := s.gate.options.Routing()
	return routing.Prospects(&job.Run, c), err
}

// channelState gives a failure's reason only to operators, since it may name hosts and other people.
func (s *Session) channelState(to recipient.Recipient) (state route.ChannelState) {
	if s.gate.options.Channel != nil {
		state = s.gate.options.Channel(s.cluster.Name(), to)
	}
	if !s.caller.Operator() {
		state.Reason = ""
	}
	return state
}

func (s *Session) describeRouting(ctx context.Context, id string, response *v1.RouteResponse) error {
	t, err := s.ownTarget(ctx, id)
	job := t.Run
	if t.Array {
		// One task stands for them all, less what is its own.
		job.Subscribers, job.Job, job.Aliases = t.subscribers(), t.ID, nil
	} else if err == nil {
		job, err = s.Job(ctx, id)
	}
	if err != nil {
		return err
	}
	prospects, err := s.Prospects(ctx, &job)
	DescribeRouting(response, s.gate.options.Routing(), &job, prospects)
	return err
}
