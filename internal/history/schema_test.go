package history

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/stored/storedtest"
)

func TestWhatIsStoredHasItsPinnedSchema(t *testing.T) {
	storedtest.Pin(t, "testdata/columns-1.schema", map[string]any{"incident": Incident{}, "run": jobs.Run{}})
}
