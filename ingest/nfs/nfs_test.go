package nfs

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

const (
	sample = `device /dev/sda1 mounted on / with fstype ext4
device srv:/d mounted on /my\040data with fstype nfs4 statvers=1.1
	bytes:	9 9 0 0 4096 512 1 1
	RPC iostats version: 1.1  p/v: 100003/4 (nfs)
	per-op statistics
	        READ: 2 3 0 1 1 1 1 500 0
	     GETATTR: 10 10 0 1 1 100 900 1500 0
	      LOOKUP: 5 7 1 1 1 100 300 500
	        LOCK: 1 1 0 1 1 0 90000 90000 0
`
	want = "/my data fs_metadata_ops_total=15 fs_metadata_seconds_total=2 fs_read_bytes_total=4096 fs_read_ops_total=2 " +
		"fs_read_seconds_total=0.5 fs_retransmits_total=3 fs_write_bytes_total=512"
)

func TestAMountWithABadLineIsLeftOut(t *testing.T) {
	ingesttest.Want(t, ingesttest.Read(t, sample+"OPEN: 1 2\n"+sample, Format()), "!in:10: /my data is left out", want)
}

func TestLiveReportsEachMountPointOnce(t *testing.T) {
	for content, want := range map[string]string{sample + sample: want, "device none mounted on / with fstype tmpfs": "!not present"} {
		source := Source(Settings{}, ingest.Host{Proc: ingesttest.Folder(t, map[string]string{"self/mountstats": content})})
		ingesttest.Want(t, ingesttest.Poll(t, source, time.Now()), want)
	}
}

func FuzzFormat(f *testing.F) { ingesttest.Fuzz(f, []ingest.Format{Format()}, sample) }
