package message

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestBlameClaimsNoMoreThanIsKnown(t *testing.T) {
	kinds := detectors.DefaultSettings().Catalog()
	for want, cause := range map[string]event.Finding{
		"Probably the job itself.": {Kind: "training_crashed", Job: "1", Variant: "cuda_oom", Facts: event.Facts{"blame": "job"}},
		"Not known.":               {Kind: "training_crashed", Job: "1", Variant: "nccl_timeout"},
		"The cluster: n01.":        {Kind: "gpu_fault", Node: "n01"},
		"Probably job 7.":          {Kind: "metadata_stall", Suspect: "7"},
		"A gap in monitoring.":     {Kind: "telemetry_lost"},
	} {
		kinds.Of(cause.Kind).Classify(&cause)
		view := &incident.Incident{Infrastructure: cause.OfCluster(), Findings: []event.Finding{cause}}
		if got := (Composer{}).Compose(notify.Delivery{Incident: view, Viewer: incident.Viewer{Operator: true}}).Blame; got.Who != want {
			t.Errorf("%+v is blamed on %q, want %q", cause, got.Who, want)
		}
	}
}
