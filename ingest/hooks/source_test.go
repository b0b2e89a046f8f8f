package hooks

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

const (
	started = "version=1\nevent=start\njob=7\nattempt=0\ngpus=0,2-3\nuid=1001\nuser=u1\naccount=vision\nuser=root\n"
	// The job has been requeued, so its epilog counts the next attempt.
	ended = "version=1\nevent=end\njob=7\nattempt=1\nuser=u1\n"
)

func TestRecordsArePairedSentOnceAndCleared(t *testing.T) {
	spool, now := t.TempDir(), time.Now().Truncate(time.Second)
	if err := os.Chmod(spool, 0o700); err != nil {
		t.Fatal(err)
	}
	source := &Source{Settings: Settings{Path: spool}, Host: ingest.Host{Node: "n1"}, GPUPrefix: "minor:"}
	write := func(name, content string, at time.Time) {
		path := filepath.Join(spool, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil || os.Chtimes(path, at, at) != nil {
			t.Fatal(err)
		}
	}
	write("start", started, now)
	write("other", "text", now)
	ingesttest.Want(t, ingesttest.Poll(t, source, now), "!other: not a hook's record", " job=7")
	later := now.Add(48 * time.Hour)
	ingesttest.Want(t, ingesttest.Poll(t, source, later))

	write("end", ended, later)
	restarted := &Source{Settings: source.Settings, Host: source.Host, GPUPrefix: source.GPUPrefix}
	got := ingesttest.Poll(t, restarted, later)
	ingesttest.Want(t, got, "!other", " job=7", " job=7")
	if e := got.Events[1]; e.Attempt != 0 || !e.Spec.Started.Equal(now) || !e.Spec.Ended.Equal(later) || got.Events[0].Spec.User != "u1" ||
		!slices.Equal(e.GPUs, []string{"minor:0", "minor:2", "minor:3"}) {
		t.Errorf("got %+v, %+v", e, e.Spec)
	}
	ingesttest.Want(t, ingesttest.Poll(t, restarted, later.Add(keepFor)))
	if left, _ := os.ReadDir(spool); len(left) != 1 || left[0].Name() != "other" {
		t.Errorf("the spool holds %v", left)
	}
}

func TestSlurmsNumbersNameNoGPUOnANodeWithMIG(t *testing.T) {
	spool := ingesttest.Folder(t, map[string]string{"start": started})
	if err := os.Chmod(spool, 0o700); err != nil {
		t.Fatal(err)
	}
	for file, want := range map[string]int{"mig/config": 3, "gpu1/mig/gi5/access": 0} {
		proc := ingesttest.Folder(t, map[string]string{"driver/nvidia/capabilities/" + file: ""})
		got := ingesttest.Poll(t, &Source{Settings: Settings{Path: spool}, Host: ingest.Host{Node: "n1", Proc: proc}}, time.Now())
		if len(got.Events) != 1 || len(got.Events[0].GPUs) != want {
			t.Errorf("with %s: got %+v", file, got.Events)
		}
	}
}

func TestASpoolThatUsersCanWriteIsRefused(t *testing.T) {
	spool := ingesttest.Folder(t, map[string]string{"start": started})
	if err := os.Chmod(spool, 0o777); err != nil {
		t.Fatal(err)
	}
	source := &Source{Settings: Settings{Path: spool}, Host: ingest.Host{Node: "n1"}}
	ingesttest.Want(t, ingesttest.Poll(t, source, time.Now()), "!writable by nobody else")
}

func FuzzParse(f *testing.F) {
	f.Add(started)
	f.Fuzz(func(t *testing.T, text string) {
		if e, err := parse(strings.NewReader(text), time.Unix(1e9, 0), "n1", ""); err == nil && e.Spec.Started.IsZero() == e.Spec.Ended.IsZero() {
			t.Fatalf("neither a start nor an end: %+v", e.Spec)
		}
	})
}
