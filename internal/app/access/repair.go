package access

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// MarkRepaired ends a node's standing faults on an operator's word, and returns them as they stood.
func (s *Session) MarkRepaired(ctx context.Context, node, note string) ([]event.Finding, error) {
	if !s.caller.Operator() {
		return nil, Denied("only an operator may mark a node repaired")
	}
	if err := checkNote(note); err != nil {
		return nil, err
	}
	overview, err := s.Overview(ctx)
	if len(s.standing(ctx, node)) == 0 {
		node = overview.Name(node)
	}
	standing := s.standing(ctx, node)
	if len(standing) == 0 {
		if err == nil && !overview.Knows(node) {
			return nil, Errorf(connect.CodeNotFound, "no node %.80q is known", node)
		}
		return nil, Errorf(connect.CodeFailedPrecondition, "node %.80q has no standing fault, so there is nothing to end", node)
	}
	command := s.command("", event.Command{Action: event.ActionRepaired, Note: note})
	command.Node = node
	// A fault that is still there opens again, and is then detected later than these were.
	ended := func() bool {
		return !slices.ContainsFunc(s.standing(ctx, node), func(f event.Finding) bool { return f.Detected.Equal(standing[0].Detected) })
	}
	return standing, s.change(ctx, ended, command)
}

func (s *Session) standing(ctx context.Context, node string) (found []event.Finding) {
	incidents, _ := s.Incidents(ctx, Filter{Node: node, OnlyOpen: true}) // Open incidents need no read, so it cannot fail.
	for i := range incidents {
		for n := range incidents[i].Findings {
			if f := &incidents[i].Findings[n]; f.Stands() && f.Node == node {
				found = append(found, *f)
			}
		}
	}
	return found
}
