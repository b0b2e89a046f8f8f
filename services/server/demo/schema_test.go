package demo

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/stored/storedtest"
)

func TestWhatIsStoredHasItsPinnedSchema(t *testing.T) {
	storedtest.Pin(t, "testdata/position-1.schema", map[string]any{"position": position{}})
}
