package storedtest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

type moment struct {
	At time.Time `cbor:"at"`
}

type run struct {
	From  moment                    `cbor:"from"`
	To    *moment                   `json:"to,omitempty"`
	Means map[event.Signal][2]uint8 `cbor:"means"`
	Next  []run                     `cbor:"next"`
}

func TestTheSchemaListsPathsAndTypes(t *testing.T) {
	const want = "run struct\nrun.from struct\nrun.from.at time\nrun.means{text}[2] uint8\nrun.next[] recursive ^\nrun.to optional like run.from\n"
	type start struct {
		When time.Time `cbor:"at"`
	}
	type renamed struct {
		Later   []renamed                 `cbor:"next"`
		Start   start                     `cbor:"from"`
		End     *moment                   `cbor:"to"`
		Average map[event.Signal][2]uint8 `cbor:"means"`
		Cache   int                       `cbor:"-"`
	}
	for _, root := range []any{run{}, renamed{}} {
		if got, err := Schema(map[string]any{"run": root}); got != want || err != nil {
			t.Errorf("%T gave %v:\n%s", root, err, got)
		}
	}
}

func TestWhatCannotBePinnedIsRefused(t *testing.T) {
	for want, root := range map[string]any{
		"field Silences of": []struct{ Silences int }{},
		"cannot be stored":  []any{},
		"two fields named at": struct {
			moment
			Other int `cbor:"at"`
		}{},
	} {
		if _, err := Schema(map[string]any{"root": root}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestOnlyAdditionsCanUpdateAGoldenFile(t *testing.T) {
	golden := filepath.Join(t.TempDir(), "testdata", "schema-1.txt")
	first := map[string]any{"b": moment{}, "c": run{}}
	more := map[string]any{"a": run{}, "b": moment{}, "c": run{}}
	retyped := map[string]any{"a": run{}, "b": []moment{}, "c": run{}}
	for i, step := range []struct {
		roots  map[string]any
		update bool
		want   string
	}{
		{first, false, "-update-schema"}, {first, true, ""}, {first, false, ""},
		{more, false, "a.to.at time"}, {more, true, ""},
		{first, true, "raise the format's version"}, {retyped, true, "b.at time"}, {more, false, ""},
	} {
		err := pin(golden, step.roots, step.update)
		if (err == nil) != (step.want == "") || err != nil && !strings.Contains(err.Error(), step.want) {
			content, _ := os.ReadFile(golden)
			t.Fatalf("step %d: want %q, got %v, with\n%s", i, step.want, err, content)
		}
	}
}
