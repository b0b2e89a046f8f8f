package web

import (
	"cmp"
	"html/template"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

// maxRows is the most rows of a table that has no pages.
const maxRows = 50

// story is one view of an incident, put in the order in which a reader needs it.
type story struct {
	frame
	View     *incident.Incident
	Message  message.Message
	Status   badge
	Evidence string
	Jobs     []fold[incident.Job]
	Findings []fold[event.Finding]
	Told     []fold[incident.Told]
	// Unconfigured has the channels that send nothing.
	Unconfigured map[string]bool
	Charts       drawing
	Runbook      template.HTML
	// Wiki is the site's own page on the cause.
	Wiki string
	// ID is that in the address, which a link is signed for. After a merge it is not the view's.
	ID string
	handling
}

func tell(f frame, view *incident.Incident, viewer incident.Viewer, library *runbooks.Library) story {
	s := story{frame: f, View: view, ID: view.ID, Findings: folded(varied(view.Findings), 4, view.MoreFindings), Told: folded(failedFirst(view.Recipients), 5, 0)}
	s.Message, s.Status = compose(message.Composer{Runbooks: library}, view, viewer)
	s.Title, s.Marks = s.Message.Title, markLines(view, nil)
	cause := event.Finding{Kind: view.Cause.Kind}
	if len(view.Findings) > 0 {
		cause = view.Findings[0]
	}
	s.Evidence = cmp.Or(cause.Summary, sentence(cause.Headline))
	mostLost := func(a, b incident.Job) int { return cmp.Compare(b.GPUHoursLost, a.GPUHoursLost) }
	s.Jobs = folded(slices.SortedStableFunc(slices.Values(view.Jobs), mostLost), 5, view.MoreJobs)
	page, _ := library.HTML(string(cause.Kind))
	s.Runbook = nested(page)
	s.Wiki = library.Link(string(cause.Kind))
	return s
}

// nested lowers a runbook's headings, since the page that shows it has its own of each level.
func nested(runbook template.HTML) template.HTML {
	return template.HTML(strings.NewReplacer("<h1>", "<h3>", "</h1>", "</h3>", "<h2>", "<h4>", "</h2>", "</h4>").Replace(string(runbook)))
}

// fold is a part of a list. The first is in view, and the second opens on request.
type fold[T any] struct {
	some[T]
	// Hidden counts all that is behind the fold.
	Hidden int
}

func folded[T any](all []T, inView, unlisted int) []fold[T] {
	switch {
	case len(all) == 0:
		return nil
	case len(all) <= inView+1:
		return []fold[T]{{some: some[T]{all, unlisted}}}
	}
	rest := first(10*maxRows, all[inView:])
	rest.More += unlisted
	return []fold[T]{{some: some[T]{Shown: all[:inView]}}, {rest, len(rest.Shown) + rest.More}}
}

// varied puts one finding of each kind before a second of any.
func varied(findings []event.Finding) []event.Finding {
	var firsts, others []event.Finding
	for _, f := range findings {
		if slices.ContainsFunc(firsts, func(g event.Finding) bool { return g.Kind == f.Kind }) {
			others = append(others, f)
		} else {
			firsts = append(firsts, f)
		}
	}
	return append(firsts, others...)
}

func failedFirst(told []incident.Told) []incident.Told {
	order := map[string]int{incident.StatusFailed: -2, incident.StatusPending: -1}
	return slices.SortedStableFunc(slices.Values(told), func(a, b incident.Told) int { return order[a.Status] - order[b.Status] })
}

// summary is an incident as a line of a list.
type summary struct {
	View        *incident.Incident
	Status      badge
	Title, Link string
	// share is set in a list that has a total.
	share *report.Share
}

// Share is what the line adds to a total.
func (s summary) Share() report.Share {
	if s.share != nil {
		return *s.share
	}
	return new(report.CostOf(s.View)).Share(report.Part{})
}

// Uncounted reports whether the list has a total that leaves the line out.
func (s summary) Uncounted() bool { return s.share != nil && !s.share.Counted }

func (v *visit) summaries(f frame, views []incident.Incident) []summary {
	lines := make([]summary, len(views))
	for i := range views {
		m, status := compose(message.Composer{}, &views[i], v.caller.Viewer())
		lines[i] = summary{View: &views[i], Status: status, Title: m.Title, Link: f.To("incidents", views[i].ID)}
	}
	return lines
}
