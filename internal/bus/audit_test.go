package bus

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func noise(random *rand.Rand, n int) string {
	text := make([]byte, n)
	for i := range text {
		text[i] = 'a' + byte(random.IntN(4))
	}
	return string(text)
}

// copyOf a running server's directory is what a kill would leave, once the server's own writing has settled.
func copyOf(t *testing.T, dir string) (copied string) {
	bustest.Await(t, "a copy", func() bool {
		copied = t.TempDir()
		return os.CopyFS(copied, os.DirFS(dir)) == nil
	})
	return copied
}

func reportsOf(t *testing.T, dir string) (lines []string) {
	check(t, auditStore(dir, newBus(Options{}).log))
	for _, l := range Losses(dir) {
		lines = append(lines, l.Lines...)
	}
	return lines
}

const storedKeys = 60

// filled returns a directory after an orderly stop and one after a kill. Each sort of stream in them has several blocks.
func filled(t *testing.T) (stopped, killed string) {
	stopped = t.TempDir()
	b, c := open(t, Options{Dir: stopped, Settings: Settings{Shards: 1, BufferMiB: 16}})
	ctx, random := patient(t), rand.New(rand.NewPCG(1, 1))
	incidents := must(OpenKV[string](ctx, b, Bucket{Name: "incidents-x", TTL: 24 * time.Hour, MaxBytes: 12 << 20}))
	recordings := must(b.Objects(ctx, "recordings-x", 0))
	for i := range storedKeys {
		check(t, incidents.Put(ctx, fmt.Sprint(i), noise(random, 120<<10)))
		check(t, recordings.Put(ctx, fmt.Sprint(i), strings.NewReader(noise(random, 300<<10))))
		check(t, c.Ordered().Publish(ctx, tick(i)))
		check(t, c.Relay().Publish(ctx, []event.Event{{Type: event.TypeHeartbeat, Time: at(i), Job: "1", Text: noise(random, 200<<10)}}))
	}
	bustest.Await(t, "the samples to be compressed", func() bool {
		return bytes.HasPrefix(must(os.ReadFile(blockPath(stopped, c.samplesStream(0), 1))), []byte("cmp"))
	})
	b.embedded.takeStock()
	b.embedded.takeStock()
	inventory := must(os.ReadFile(filepath.Join(stopped, inventoryFile)))
	b.Close()
	killed = copyOf(t, stopped)
	check(t, os.WriteFile(filepath.Join(killed, inventoryFile), inventory, 0o600))
	for _, index := range must(filepath.Glob(filepath.Join(streamsDir(killed), "*", "msgs", "index.db"))) {
		check(t, os.Remove(index))
	}
	return stopped, killed
}

// only copies a directory with one of its streams, and the inventory of that one.
func only(t *testing.T, dir, stream string) string {
	copied, v := t.TempDir(), readInventory(dir)
	check(t, os.CopyFS(filepath.Join(streamsDir(copied), stream), os.DirFS(filepath.Join(streamsDir(dir), stream))))
	v.Streams = map[string]stock{stream: v.Streams[stream]}
	(&embedded{dir: copied, boot: v.Boot}).writeInventory(v)
	return copied
}

func TestAnyDamageToAnyStreamIsReportedOnce(t *testing.T) {
	t.Parallel()
	rewrite := func(change func([]byte) []byte) func(string) error {
		return func(path string) error { return os.WriteFile(path, change(must(os.ReadFile(path))), 0o600) }
	}
	harms := map[string]func(path string) error{
		"truncated":      rewrite(func(b []byte) []byte { return b[:len(b)*4/5] }),
		"emptied":        rewrite(func([]byte) []byte { return nil }),
		"a bit flipped":  rewrite(func(b []byte) []byte { b[len(b)/2] ^= 4; return b }),
		"start zeroed":   rewrite(func(b []byte) []byte { clear(b[:40]); return b }),
		"removed":        os.Remove,
		"folder removed": func(path string) error { return os.RemoveAll(filepath.Dir(filepath.Dir(path))) },
	}
	stopped, killed := filled(t)
	for stop, dir := range map[string]string{"stopped": stopped, "killed": killed} {
		for stream, what := range map[string]string{
			"KV_jw_incidents-x": "Incidents", "OBJ_jw_recordings-x": "Recordings", "jw_cwest_2e1_facts": "Job states", "jw_cwest_2e1_samples_0": "Buffered samples",
		} {
			if lines := reportsOf(t, only(t, dir, stream)); lines != nil {
				t.Errorf("%s, %s unharmed: %q", stop, stream, lines)
			}
			for _, block := range slices.Sorted(maps.Keys(must(listBlocks(dir, stream)))) {
				for name, harm := range harms {
					t.Run(fmt.Sprint(stop, "/", stream, "/", block, "/", name), func(t *testing.T) {
						harmed := only(t, dir, stream)
						check(t, harm(blockPath(harmed, stream, block)))
						if lines := reportsOf(t, harmed); len(lines) != 1 || !strings.HasPrefix(lines[0], what) {
							t.Errorf("got %q", lines)
						}
						if again := reportsOf(t, harmed); len(again) != 1 {
							t.Errorf("a second start gave %q", again)
						}
					})
				}
			}
		}
	}

	t.Run("one bad bit loses one entry, and a bad description none", func(t *testing.T) {
		const stream = "KV_jw_incidents-x"
		check(t, harms["a bit flipped"](blockPath(stopped, stream, 1)))
		check(t, harms["truncated"](filepath.Join(streamsDir(stopped), stream, "meta.inf")))
		check(t, harms["a bit flipped"](filepath.Join(streamsDir(stopped), "jw_cwest_2e1_facts", "msgs", "index.db")))
		for range 2 {
			b, c := open(t, Options{Dir: stopped, Settings: Settings{BufferMiB: 16}})
			kv := must(OpenKV[string](patient(t), b, Bucket{Name: "incidents-x"}))
			if left := len(must(kv.List(patient(t)))); left != storedKeys-1 {
				t.Errorf("%d entries are left", left)
			}
			readThrough(t, must(c.NewReader(patient(t), nil)), storedKeys-1)
			b.Close()
		}
		losses := Losses(stopped)
		if len(losses) != 1 || len(losses[0].Lines) != 1 || !strings.Contains(losses[0].Lines[0], "at least 1 of 60 entries lost, stored between") {
			t.Fatalf("got %+v", losses)
		}
		must(os.Stat(filepath.Join(losses[0].Folder, stream+"-1.blk")))
	})
}

// The inventory is taken, the server then does something proper, and is killed before the next.
func TestWhatTheServerRemovesItselfIsNoLoss(t *testing.T) {
	t.Parallel()
	dir, ctx, random := t.TempDir(), patient(t), rand.New(rand.NewPCG(2, 2))
	b, c := open(t, Options{Dir: dir, Settings: Settings{Shards: 1, BufferMiB: 1}})
	brief := must(OpenKV[string](ctx, b, Bucket{Name: "brief", TTL: 300 * time.Millisecond, MaxBytes: 1 << 19}))
	capped := must(OpenKV[string](ctx, b, Bucket{Name: "capped", MaxBytes: 1 << 19, Relaxed: true}))
	rewritten := must(OpenKV[string](ctx, b, Bucket{Name: "rewritten", MaxBytes: 1 << 22}))
	objects := must(b.Objects(ctx, "overview", 0))
	var inventories [][]byte
	for round := range 12 {
		for i := range random.IntN(16) {
			value := noise(random, random.IntN(100<<10))
			check(t, brief.Put(ctx, fmt.Sprint(round, " ", i), value))
			check(t, capped.Put(ctx, fmt.Sprint(round, " ", i), value))
			check(t, rewritten.Put(ctx, fmt.Sprint(random.IntN(4)), value))
			check(t, rewritten.Delete(ctx, fmt.Sprint(random.IntN(8))))
			check(t, objects.Put(ctx, "latest", strings.NewReader(strings.Repeat(value, 1+random.IntN(4)))))
			check(t, c.Relay().Publish(ctx, []event.Event{{Type: event.TypeHeartbeat, Time: at(i), Job: "1", Text: value}}))
		}
		b.embedded.takeStock()
		inventories = append(inventories, must(os.ReadFile(filepath.Join(dir, inventoryFile))))
	}
	bustest.Await(t, "expiry", func() bool { return len(must(brief.List(ctx))) == 0 })
	var backup bytes.Buffer
	check(t, Backup(ctx, Options{Dir: dir}, &backup))
	b.Close()
	for i, inventory := range inventories {
		killed := copyOf(t, dir)
		check(t, os.WriteFile(filepath.Join(killed, inventoryFile), inventory, 0o600))
		// A write was under way.
		last := blockPath(killed, "KV_jw_rewritten", slices.Max(slices.Collect(maps.Keys(must(listBlocks(killed, "KV_jw_rewritten"))))))
		content := must(os.ReadFile(last))
		check(t, os.WriteFile(last, append(content, content[:20]...), 0o600))
		if lines := reportsOf(t, killed); lines != nil {
			t.Errorf("with inventory %d: %q", i, lines)
		}
	}

	older := copyOf(t, dir)
	check(t, os.RemoveAll(filepath.Join(streamsDir(older), "KV_jw_capped", "msgs")))
	check(t, os.WriteFile(filepath.Join(older, addressFile), []byte(`{"token":"of a release that keeps no inventory"}`), 0o600))
	if lines := reportsOf(t, older); lines != nil {
		t.Errorf("after another release: %q", lines)
	}

	check(t, Backup(ctx, Options{Dir: dir}, new(bytes.Buffer)))
	check(t, os.RemoveAll(filepath.Join(dir, "jetstream")))
	check(t, Restore(ctx, Options{Dir: dir}, &backup))
	if lines := reportsOf(t, dir); lines != nil {
		t.Errorf("after a backup and a restore: %q", lines)
	}
}

func TestABlockMayGoWhenItsMarksOfDeletionExpire(t *testing.T) {
	now := time.Now()
	for age, want := range map[time.Duration]bool{10 * time.Minute: true, markerAge: false, 3 * markerAge: true} {
		written := now.Add(-age)
		a := audit{
			stream: "KV_jw_active-", before: &inventory{Taken: now}, now: now, known: true, entries: 2, first: 1, last: 9,
			was:    stock{Entries: 9, First: 1, Last: 9, FirstTime: now.Add(-24 * time.Hour), LastTime: now},
			blocks: []auditedBlock{{to: written.Add(-time.Minute)}, {shrunk: true}, {from: written.Add(time.Minute)}},
		}
		if _, lost := a.judge(); lost != want {
			t.Errorf("a block of %s ago: lost is %v", age, lost)
		}
	}
}

func FuzzReadBlock(f *testing.F) {
	f.Add([]byte("cmp\x01\x10\xff\x06\x00\x00S2sTwO"))
	f.Add(append([]byte{34, 0, 0, 0x80}, make([]byte, 40)...))
	f.Fuzz(func(t *testing.T, content []byte) {
		records := 0
		if flaw := readBlock("s", "1", content, func(blockRecord, bool) { records++ }); flaw == noFlaw && records == 0 && len(content) > 32 {
			t.Error("bytes that hold no record passed as whole")
		}
	})
}
