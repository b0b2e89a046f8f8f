package stored

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func readJSON(t *testing.T, document string) any {
	tree, err := ReadJSON([]byte(document))
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func TestGoNamesBecomeSnakeCase(t *testing.T) {
	for name, want := range map[string]string{
		"GPUs": "gpus", "JobID": "job_id", "CountedGPUs": "counted_gpus", "GPUHoursLost": "gpu_hours_lost", "GPUsHeld": "gpus_held",
		"GPUUse": "gpu_use", "NaN": "nan", "NVLink": "nvlink", "LastXid": "last_xid", "ECC": "ecc", "P99Wait": "p99_wait", "own_fault": "own_fault",
	} {
		if got := SnakeCase(name); got != want {
			t.Errorf("%s became %s", name, got)
		}
	}
}

func TestJSONIsReadAsEncodingJSONReadsIt(t *testing.T) {
	type document struct {
		Runs []plain   `cbor:"runs"`
		At   time.Time `cbor:"at"`
		Zero time.Time `cbor:"zero"`
	}
	rapid.Check(t, func(t *rapid.T) {
		data, err := json.Marshal(document{Runs: rapid.SliceOfN(rapid.Make[plain](), 0, 3).Draw(t, "runs"), At: time.Unix(0, rapid.Int64().Draw(t, "at")).UTC()})
		tree, readErr := ReadJSON(data)
		var got, want document
		if err := errors.Join(err, readErr, Convert(tree, &got), json.Unmarshal(data, &want)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v: %v", got, want, err)
		}
	})
	for _, bad := range []string{`{"At": 1} {}`, `{"Silences": []}`, `{"Runs": [{"Trail": [1e999]}]}`, `{"Runs": [{"Index": {"x": 1}}]}`} {
		tree, err := ReadJSON([]byte(bad))
		if err == nil && Convert(tree, new(document)) == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
}

func TestMoveRearrangesATree(t *testing.T) {
	for _, c := range []struct{ before, from, to, after string }{
		{`{"JobID":1}`, "job_id", "job.id", `{"job":{"id":1}}`},
		{`{"GPUs":[{"Health":{"ECC":1}},{"Health":{}},null]}`, "gpus.*.health.ecc", "gpus.*.ecc", `{"GPUs":[{"ecc":1},{},null]}`},
		{`{"m":{"UserKey":{"a":1,"b":2}}}`, "m.*.a", "", `{"m":{"UserKey":{"b":2}}}`},
		{`{"p":{}}`, "p.a", "p.b", `{"p":{}}`},
		{`{"a":{"b":1},"c":2}`, "a", ".", `{"b":1,"c":2}`},
		{`{"a":1}`, "a", "a.b", `{"a":{"b":1}}`},
		{`{"a":1,"Job":{"b":2}}`, "a", "job.a", `{"Job":{"a":1,"b":2}}`},
	} {
		tree := readJSON(t, c.before)
		if err := Move(tree, [2]string{c.from, c.to}); err != nil || !reflect.DeepEqual(tree, readJSON(t, c.after)) {
			t.Errorf("moving %s to %s in %s gave %v, %v", c.from, c.to, c.before, tree, err)
		}
	}
	for want, move := range map[string][2]string{"already there": {"a", "b"}, "differ before a *": {"c.*.a", "d.*.a"}} {
		if err := Move(readJSON(t, `{"a":1,"b":2}`), move); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	if got := Find(Object{"index": Pairs{{1, Object{"a": 2}}}}, "index.*.a"); !reflect.DeepEqual(got, []any{2}) {
		t.Errorf("found %v", got)
	}
}
