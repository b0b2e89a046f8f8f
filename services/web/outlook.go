package web

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// publishLag is how far a stored run may be behind its steps.
const publishLag = 3 * time.Minute

// outlook is when a running job will be done.
type outlook struct {
	// End is zero if it is unknown, and Unknown then says why, unless the job has no steps to go by.
	End     time.Time
	Unknown string
	// Margin sets End against the time limit.
	Margin *badge
}

func outlookOf(a *attempt, incidents []incident.Incident, lapses []engine.Lapse, now time.Time) (o outlook) {
	p := &a.Progress
	if a.Over() || a.Waits() || p.LastStep == nil || p.Phase == event.PhaseDone {
		return o
	}
	stops := func(f *event.Finding) bool {
		return a.Named(f.Job) && !f.Closed && (f.Effect == event.Stalled || f.Effect == event.Crashed)
	}
	stopped := slices.ContainsFunc(incidents, func(inc incident.Incident) bool {
		job, hurt := a.HurtBy(&inc)
		return hurt && inc.State == incident.StateOpen && slices.ContainsFunc(inc.FindingsOf(job), stops)
	})
	switch {
	case stopped || a.State == event.StateSuspended:
		o.Unknown = "it is not advancing"
	case access.StepsUnheard(*p, lapses):
		o.Unknown = "its steps are not heard"
	case a.summary.Steps.Silent(now.Add(-publishLag).Unix()) || !p.ExpectedEnd.IsZero() && p.ExpectedEnd.Add(publishLag).Before(now):
		o.Unknown = "no step has been seen lately"
	case p.PlannedSteps == 0:
		o.Unknown = "the job does not say how many steps it plans"
	case *p.LastStep >= p.PlannedSteps:
		o.Unknown = "this stage has made its last step"
	case p.ExpectedEnd.IsZero():
		o.Unknown = "its steps show no steady pace yet"
	default:
		o.End = p.ExpectedEnd
	}
	if o.End.IsZero() || a.Deadline.IsZero() {
		return o
	}
	margin := a.Deadline.Sub(o.End)
	span := words.Duration(margin.Abs().Round(time.Second))
	switch {
	case margin >= 0:
		o.Margin = &badge{neutral, span + " before the limit"}
	case a.Chained:
		o.Margin = &badge{neutral, span + " past the limit, after which it goes on"}
	default:
		o.Margin = &badge{warning, span + " past the limit"}
	}
	return o
}

// waits explains the commonest of a scheduler's reasons, by how they begin.
var waits = [][2]string{
	{"Priority", "Jobs of a higher priority are ahead of it."},
	{"Resources", "It is next, and waits for nodes or GPUs to come free."},
	{"DependencyNeverSatisfied", "A job that it depends on ended the wrong way, so it will never start."},
	{"Dependency", "It waits for another job that it depends on."},
	{"BeginTime", "Its earliest start has not come yet."},
	{"JobHeld", "It is held, and starts only once it is released."},
	{"ReqNodeNotAvail", "A node that it needs is down, drained or reserved."},
	{"JobArrayTaskLimit", "Its array already runs as many tasks as it may."},
	{"QOS", "A limit of its QOS holds it back."},
	{"Assoc", "A limit of its owner or its account holds it back."},
	{"CanNeverRun", "It asks for more than the cluster can give, so it will never start."},
}

// Why says why the attempt waits.
func (a *attempt) Why() string {
	reason := strings.TrimSpace(a.Reason)
	if reason == "" || reason == "None" {
		return "The scheduler gives no reason."
	}
	var meaning string
	for _, w := range waits {
		meaning = cmp.Or(meaning, words.If(strings.HasPrefix(reason, w[0]), "%s", w[1]))
	}
	return words.Sentences(meaning, "The scheduler says “"+reason+"”.")
}
