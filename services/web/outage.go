package web

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// hearing is read once, so that all parts of a page agree.
func (v *visit) hearing() access.Hearing {
	if v.heard == nil {
		v.heard = new(v.session.Hearing(v.ctx))
	}
	return *v.heard
}

// Outages are the sentences of the banner.
func (f frame) Outages() []string {
	if f.hearing == nil {
		return nil
	}
	return f.hearing().Outages()
}

func (v *visit) countUnheard(jobs []engine.Job) (n int) {
	for i := range jobs {
		if since, _ := silentSince(v.hearing().Of(&jobs[i])); since != nil {
			n++
		}
	}
	return n
}

// wideNodes is from how many nodes an incident is a wide one.
const wideNodes = 3

// isWide reports whether an incident is of many nodes, or of a source or a service that the whole cluster depends on.
func isWide(i *incident.Incident) bool {
	var nodes []string
	for n := 0; n < len(i.Findings) && len(nodes) < wideNodes; n++ {
		if f := &i.Findings[n]; f.Job == "" && f.Node != "" && !slices.Contains(nodes, f.Node) {
			nodes = append(nodes, f.Node)
		}
	}
	whole := i.Cause.Node == "" && i.Cause.Job == "" && i.CausedBy(event.Unwatched)
	return i.Severity != event.Info && (whole || len(nodes)+i.MoreNodes >= wideNodes)
}

// byUrgency puts wide incidents first, since they hide or explain the others, and then the most severe and the newest.
// It takes them in the order opened.
func byUrgency(open []incident.Incident) {
	rank := make(map[string]int, len(open))
	for n := range open {
		i := &open[n]
		rank[i.ID] = i.Severity.Level()
		if isWide(i) {
			rank[i.ID] += event.Critical.Level()
			if i.CausedBy(event.Unwatched) {
				rank[i.ID] += event.Critical.Level()
			}
		}
	}
	slices.Reverse(open)
	slices.SortStableFunc(open, func(a, b incident.Incident) int { return rank[b.ID] - rank[a.ID] })
}
