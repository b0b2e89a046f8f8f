package wire

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stored/storedtest"
)

func TestWhatIsStoredHasItsPinnedSchema(t *testing.T) {
	storedtest.Pin(t, "testdata/details-1.schema", map[string]any{"spec": event.JobSpec{}, "command": event.Command{}})
}
