package access

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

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
	byCluster := map[string][]event.Event{}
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
			byCluster[e.Cluster] = append(byCluster[e.Cluster], e)
			response.Stored++
		} else {
			g.refused.Inc()
		}
		if problem != nil {
			response.Problems = append(response.Problems, &v1.LineProblem{Index: int32(i), Reason: Reason(problem), Stored: good})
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
