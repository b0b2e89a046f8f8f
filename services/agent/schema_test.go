package agent

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/stored/storedtest"
)

func TestWhatIsStoredHasItsPinnedSchema(t *testing.T) {
	storedtest.Pin(t, "testdata/credential-1.schema", map[string]any{"credential": credential{}})
}
