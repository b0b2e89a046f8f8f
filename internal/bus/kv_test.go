package bus

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"math"
	"strings"
	"testing"
)

func wantError(t testing.TB, err, wanted error) {
	t.Helper()
	if !errors.Is(err, wanted) {
		t.Fatalf("got %v, want %v", err, wanted)
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestABucketTakesAnyKeyAndChecksRevisions(t *testing.T) {
	b, _ := open(t, Options{})
	ctx := patient(t)
	kv := must(OpenKV[string](ctx, b, Bucket{Name: "jobs of west.1"}))
	odd := "88+1[3].pbs@head *>"
	revision := must(kv.Create(ctx, odd, "first"))
	wantError(t, errOf(kv.Create(ctx, odd, "again")), ErrConflict)
	must(kv.Update(ctx, odd, "second", revision))
	wantError(t, errOf(kv.Update(ctx, odd, "stale", revision)), ErrConflict)
	large := strings.Repeat("a large incident ", 200_000)
	check(t, errors.Join(kv.Put(ctx, "", large), kv.Put(ctx, "gone", "x"), kv.Delete(ctx, "gone"), kv.Delete(ctx, "never")))
	wantError(t, errOf(kv.Get(ctx, "gone")), ErrNotFound)
	wantError(t, errOf(kv.Get(ctx, strings.Repeat("é", 5000))), ErrNotFound)
	want(t, []string{must(kv.Once(ctx, odd, "third")), must(kv.Once(ctx, "gone", "back"))}, "second", "back")

	var listed []string
	for _, entry := range must(kv.List(ctx)) {
		listed = append(listed, entry.Key, entry.Value)
	}
	want(t, listed, odd, "second", "", large, "gone", "back")
	wantError(t, must(OpenKV[float64](ctx, b, Bucket{Name: "numbers"})).Put(ctx, "nan", math.NaN()), ErrUnstorable)
}

func TestAValueThatCannotBeUnderstoodIsAnErrorAndHoldsUpNoOther(t *testing.T) {
	type silence struct {
		Job   string    `json:"job,omitempty"`
		Parts []silence `json:"parts,omitempty"`
	}
	b, _ := open(t, Options{})
	ctx := patient(t)
	kv := must(OpenKV[silence](ctx, b, Bucket{Name: "silences"}))
	must(kv.kv.Put(ctx, keyPrefix+"good", []byte(`{"parts": [{"job": ""}], "job": "7"}`)))
	for stored, cause := range map[string]string{
		`{"job":"7","node":"n1"}`: "unknown field node", `{"parts":[{"kinds":["x"]}]}`: "unknown field parts.0.kinds",
		`null`: "null", `{"job":7}`: "cannot unmarshal", `{"job":`: "unexpected end", zstdMagic + "cut": "",
	} {
		must(kv.kv.Put(ctx, keyPrefix+"bad", []byte(stored)))
		_, err := kv.Get(ctx, "bad")
		wantError(t, err, ErrDamaged)
		if !strings.Contains(err.Error(), `bucket silences, key "bad": `) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gave %v", stored, err)
		}
		listed, err := kv.List(ctx)
		wantError(t, err, ErrDamaged)
		watching, cancel := context.WithCancel(ctx)
		wantError(t, kv.Watch(watching, func(entry Entry[silence]) { listed = append(listed, entry) }, cancel), context.Canceled)
		if len(listed) != 2 || listed[0].Value.Job != "7" || listed[1].Value.Job != "7" {
			t.Errorf("beside %s, a list and a watch gave %+v", stored, listed)
		}
	}
}

func TestAWatchGivesWhatIsThereAndThenChanges(t *testing.T) {
	b, _ := open(t, Options{})
	ctx, cancel := context.WithCancel(patient(t))
	defer cancel()
	kv := must(OpenKV[int](ctx, b, Bucket{Name: "watched"}))
	check(t, kv.Put(ctx, "a", 1))
	var seen []Entry[int]
	wantError(t, kv.Watch(ctx, func(entry Entry[int]) {
		seen = append(seen, entry)
		if entry.Deleted {
			cancel()
		}
	}, func() { check(t, errors.Join(kv.Put(ctx, "b", 2), kv.Delete(ctx, "a"))) }), context.Canceled)
	want(t, seen, Entry[int]{"a", 1, 1, false}, Entry[int]{"b", 2, 2, false}, Entry[int]{"a", 0, 3, true})
}

func TestObjectsOfSeveralChunksComeBackWhole(t *testing.T) {
	b, _ := open(t, Options{})
	ctx, content := patient(t), make([]byte, 3<<20)
	must(rand.Read(content))
	objects := must(b.Objects(ctx, "recordings", 0))
	check(t, objects.Put(ctx, "a b", bytes.NewReader(content)))
	if !bytes.Equal(must(objects.Get(ctx, "a b")), content) {
		t.Error("the content changed")
	}
	check(t, errors.Join(objects.Delete(ctx, "a b"), objects.Delete(ctx, "never")))
	wantError(t, errOf(objects.Get(ctx, "a b")), ErrNotFound)
}

func TestAnObjectThatHasLostItsChunksIsDamaged(t *testing.T) {
	t.Parallel()
	b, _ := open(t, Options{})
	ctx := patient(t)
	objects := must(b.Objects(ctx, "snapshots", 0))
	check(t, errors.Join(objects.Put(ctx, "latest", strings.NewReader("old")), objects.Put(ctx, "latest", strings.NewReader("new"))))
	// A name and one chunk are left, and NATS's own client reads them.
	if n := must(objects.stream.Info(ctx)).State.Msgs; n != 2 || must(objects.store.GetString(ctx, "latest")) != "new" {
		t.Errorf("the store holds %d messages", n)
	}
	objects.purge(ctx, must(objects.info(ctx, "latest")))
	wantError(t, errOf(objects.Get(ctx, "latest")), ErrDamaged)
}

func TestDataOfAnotherFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	b, _ := open(t, Options{Dir: dir})
	check(t, b.format.Put(patient(t), "version", formatVersion+1))
	b.Close()
	if _, err := Open(patient(t), Options{Dir: dir}); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}
