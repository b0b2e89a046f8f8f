package sources

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

func TestAnUnmountIsNoFailure(t *testing.T) {
	proc := ingesttest.Folder(t, map[string]string{"self/mountstats": "device a:/x mounted on /x with fstype nfs\n bytes: 1 1 1 1 1 1 1 1\n"})
	all := storageSources(Settings{}, ingest.Host{Proc: proc})
	source := all[slices.IndexFunc(all, func(s ingest.Source) bool { return s.Name() == "nfs" })]
	ingesttest.Want(t, ingesttest.Poll(t, source, time.Now()), "/x fs_read_bytes_total=1 fs_write_bytes_total=1")
	if err := os.WriteFile(filepath.Join(proc, "self/mountstats"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	ingesttest.Want(t, ingesttest.Poll(t, source, time.Now()))
}
