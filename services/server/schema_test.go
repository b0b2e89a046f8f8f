package server

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/stored/storedtest"
)

func TestWhatIsStoredHasItsPinnedSchema(t *testing.T) {
	storedtest.Pin(t, "testdata/buckets-1.schema", map[string]any{"outbox": outboxEntry{}, "actions": actionEntry{}, "reported": reportedRun{}, "snapshot": snapshotHead{}, "weekly": time.Time{}})
}
