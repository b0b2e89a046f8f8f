package bus

import (
	"bytes"
	"encoding/gob"
	"reflect"
	"testing"

	codec "github.com/jobwatch-hpc/jobwatch/internal/stored"
	"github.com/jobwatch-hpc/jobwatch/internal/stored/storedtest"
)

func TestWhatIsStoredHasItsPinnedSchema(t *testing.T) {
	storedtest.Pin(t, "testdata/positions-1.schema", map[string]any{"positions": Positions{}})
}

func TestABackupsRecordKeepsItsFieldNames(t *testing.T) {
	var stream bytes.Buffer
	if err := gob.NewEncoder(&stream).Encode(record{[]byte("s"), []byte("c"), 7, true}); err != nil {
		t.Fatal(err)
	}
	want := codec.Object{"stream": []byte("s"), "chunk": []byte("c"), "sum": uint64(7), "last": true}
	if got, err := codec.NewGobReader(&stream).Next(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}
