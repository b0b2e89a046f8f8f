package incident_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident/incidenttest"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestALargeJobThatLosesANodeConcernsAllOfThem(t *testing.T) {
	w := incidenttest.NewWorld(t, detectors.DefaultSettings().Catalog())
	var gpus []string
	for n := range 300 {
		gpus = append(gpus, fmt.Sprintf("n%03d:0", n))
	}
	w.Start("1", "vision", gpus)
	w.Report(w.Crash("1", event.ClassNodeFailure))
	w.Pass(time.Minute)
	if i := w.Incidents(1)[0]; !i.Concerns("n299") || i.Concerns("n300") || i.Jobs[0].NodeList != "n[000-299]" || i.Shortened().Jobs[0].NodeList != "" {
		t.Errorf("its job is %+v", i.Jobs[0])
	}
}

func TestAJobWhoseFindingWasNotStoredIsNotGivenAnothersNode(t *testing.T) {
	whole := incident.Incident{
		Jobs:     []incident.Job{{Job: "1", User: "ann"}},
		Findings: []event.Finding{{Kind: "metadata_stall", Node: "gpu32", Subject: "/scratch", Predicate: "is slow", Headline: "/scratch on gpu32 is slow"}},
	}
	if view, _ := whole.For(incident.Viewer{User: "ann"}); view.Title != "Job 1: /scratch is slow" || view.Concerns("gpu32") {
		t.Errorf("the view is %+v", view)
	}
}
