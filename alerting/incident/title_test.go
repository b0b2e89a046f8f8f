package incident

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestASymptomWithAColonEndsTheTitle(t *testing.T) {
	i := Incident{Jobs: []Job{{Job: "1"}}, Findings: []event.Finding{
		{Kind: "loss_spike", Job: "1", Severity: event.Warning, Headline: "has a loss spike, from 2 to 9"},
		{Kind: "loss_divergence", Job: "1", Severity: event.Critical, Headline: "is diverging: its loss has risen from 2 to 7"},
	}}
	if got, want := i.title(), "Job 1 has a loss spike, from 2 to 9, and is diverging: its loss has risen from 2 to 7"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
