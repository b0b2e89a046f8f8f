package web

import (
	"bytes"
	"cmp"
	"io"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	"github.com/jobwatch-hpc/jobwatch/services/web/chart"
)

// maxStories is how many incidents a file tells in full. The rest, which are the least severe, get a line each.
const maxStories = 25

// IsReport reports whether a file that starts so is one that WriteReport wrote, in this release or an earlier one.
func IsReport(head []byte) bool {
	return bytes.HasPrefix(head, []byte("<!doctype html>")) && bytes.Contains(head, []byte(" · jobwatch</title>"))
}

// WriteReport writes the pages of some incidents as one file that needs nothing else.
// Events hands over, once, the events that they were found in.
func WriteReport(w io.Writer, incidents []incident.Incident, library *runbooks.Library, kinds kind.Catalog, events func(each func([]event.Event) error) error) error {
	page := struct {
		frame
		Stories []story
		Index   []summary
	}{frame: frame{Title: words.Count(len(incidents), "incident"), Standalone: true}}
	incidents = slices.SortedStableFunc(slices.Values(incidents), func(a, b incident.Incident) int {
		return cmp.Compare(b.Severity.Level(), a.Severity.Level())
	})
	var collectors []*chart.Collector
	for i := range incidents {
		s := tell(page.frame, &incidents[i], incident.Viewer{Operator: true}, library)
		page.Index = append(page.Index, summary{View: s.View, Status: s.Status, Title: s.Title})
		if i < maxStories {
			page.Stories, page.Index[i].Link = append(page.Stories, s), "#"+s.ID
			collectors = append(collectors, chart.OfIncident(s.View, kinds))
		}
	}
	err := events(func(batch []event.Event) error {
		for _, collector := range collectors {
			_ = collector.Add(batch) // It never fails.
		}
		return nil
	})
	for i := 0; i < len(collectors) && err == nil; i++ {
		page.Stories[i].Charts, err = draw(collectors[i].Figure(pagePanels))
	}
	if err != nil {
		return err
	}
	if len(page.Stories) == 1 {
		page.Title = page.Stories[0].Title
	}
	html, err := parseTemplates().render("report", page)
	if err == nil {
		_, err = w.Write(html)
	}
	return err
}
