package store

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/stored/storedtest"
)

func TestWhatIsStoredHasItsPinnedSchema(t *testing.T) {
	storedtest.Pin(t, "testdata/buckets-1.schema", map[string]any{
		"incidents": incident.Incident{}, "silences": route.Silence{}, "jobs": engine.Job{}, "preferences": engine.Preferences{}, "overview": engine.Overview{},
	})
}
