package control

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// maxComment is the most of a node's comment that pbsnodes takes.
const maxComment = 80

type pbsOrders struct{ scheduler.Desk }

func (p pbsOrders) forJob(_ context.Context, r *action.Request, job *target) (Step, error) {
	switch r.Act {
	case event.ActStop:
		return stepAs(p, job.owner, "", "qdel", job.ID), nil
	case event.ActSignal:
		return stepAs(p, job.owner, "", "qsig", "-s", "SIG"+r.With, job.ID), nil
	}
	// PBS lets no owner rerun a job, so this alone is done with the service's rights.
	note := words.If(len(r.Avoid) > 0, "it may run on %s again, since PBS cannot exclude a node", strings.Join(r.Avoid, ", "))
	return stepAs(p, nil, note, "qrerun", job.ID), nil
}

func (p pbsOrders) drain(node, reason string) (tool.Command, error) {
	return p.Program("pbsnodes", "-o", "-C", strings.ToValidUTF8(reason[:min(len(reason), maxComment)], ""), node)
}

func (p pbsOrders) rights(ctx context.Context, user string) []Right {
	server, _ := runAs(ctx, p, nil, "qstat", "-B", "-f")
	// qstat folds a long line with a tab.
	listed := regexp.MustCompile(`(?m)^\s*(operators|managers) = (.*,)?\s*` + regexp.QuoteMeta(user) + `@`).MatchString(strings.ReplaceAll(server, "\n\t", ""))
	lacking := ""
	if !listed && user != "root" {
		lacking = fmt.Sprintf("run qmgr -c 'set server operators += %s@HOST', with this host's name", user)
	}
	return []Right{{event.ActDrain, lacking}, {event.ActRequeue, lacking}}
}
