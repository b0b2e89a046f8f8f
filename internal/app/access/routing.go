package access

import (
	"context"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// DescribeRouting fills in who would be told about a job, and what has been decided for it.
func DescribeRouting(response *v1.RouteResponse, routing route.Settings, job *engine.Job) {
	p := routing.PolicyOf(&job.Run)
	response.Routes, response.Shadow = RouteMessages(routing.Routes(&job.Run, job.Subscribers)), routing.Shadowed(&job.Run)
	response.Decisions, response.Refused = DecisionMessages(p.Decisions), DecisionMessages(p.Refused)
}

// Routes says who would be told about a job, and why.
func (s *Session) Routes(ctx context.Context, id string) ([]route.Route, error) {
	job, err := s.routedJob(ctx, id)
	if err != nil {
		return nil, err
	}
	routing := s.gate.options.Routing()
	return routing.Routes(&job.Run, job.Subscribers), nil
}

func (s *Session) routedJob(ctx context.Context, id string) (engine.Job, error) {
	if err := s.needPerson(); err != nil {
		return engine.Job{}, err
	}
	return s.Job(ctx, id)
}
