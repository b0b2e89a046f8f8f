package lustre

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

const (
	timed = `snapshot_time 1772445600.5 secs.nsecs
read_bytes       2 samples [bytes] 1 4096 8192
read             2 samples [usecs] 1 9 500000 81
open             10 samples [usecs] 1 9 1500000 81
getattr          30 samples [usec] 1 9 500000
inode_permission 900 samples [usecs] 0 1 90 90
`
	counted  = "snapshot_time 1772445600.5 secs.usecs\nopen 10 samples [regs]\n"
	requests = "snapshot_time 1772445600.5 secs.usecs\nreq_waittime 4 samples [usec] 1 9 250000 81\nobd_ping 1 samples [usec] 1 1 1 1\n"
	jobStats = `job_stats:
- job_id:          "4242:1001:n1"
  snapshot_time:   1772445600
  open:            { samples: 5, unit: usecs, min: 1, max: 9, sum: 1000000, sumsq: 81 }
  samedir_rename:  { samples: 9, unit:  reqs }
- job_id:          4242:1001:n2
  snapshot_time:   1772445601
  open:            { samples: 2, unit: usecs, min: 1, max: 9, sum: 1000000, sumsq: 81, hist: { 1: 2 } }
`
	wantTimed = " fs_metadata_ops_total=40 fs_metadata_seconds_total=2 fs_read_bytes_total=8192 fs_read_ops_total=2 fs_read_seconds_total=0.5"
	output    = "llite.new-fs-ffff88105db50000.stats=\n" + timed + "llite.old-ffff88105db50000.stats=\n" + counted +
		"mdc.new-fs-MDT0000-mdc-ffff88105db50000.stats=\n" + requests + "mdc.old-MDT0000-mdc-ffff88105db50000.stats=\n" + requests +
		"mdc.old-MDT0001-mdc-ffff88105db50000.stats=\n" + requests + "ldlm.services.ldlm_cbd.stats=\n" + requests
	wantOld = "old fs_metadata_ops_total=8 fs_metadata_seconds_total=0.5"
)

func TestLatencyComesFromTheClientOrElseItsRequests(t *testing.T) {
	ingesttest.Want(t, ingesttest.Read(t, output+output, Formats()...), "new-fs"+wantTimed, wantOld, "new-fs"+wantTimed, wantOld)
}

func TestAFileWithoutParameterNamesSplitsAtEachSnapshot(t *testing.T) {
	got := ingesttest.Read(t, counted+"snapshot_time 1772445610.5 secs.usecs\nopen 12 samples [regs]\nclose x samples\n", Formats()...)
	ingesttest.Want(t, got, "lustre fs_metadata_ops_total=10", "lustre fs_metadata_ops_total=12", "!in:5:")
	if got.Events[1].Time.UnixMilli() != 1772445610500 {
		t.Errorf("the time is %v", got.Events[1].Time)
	}
}

func TestAJobIsSummedOverNodesAndTargets(t *testing.T) {
	ingesttest.Want(t, ingesttest.Read(t, "mdt.fs-MDT0000.job_stats=\n"+jobStats+"mdt.fs-MDT0001.job_stats="+jobStats, Formats()...),
		"fs job=4242 fs_metadata_ops_total=14 fs_metadata_seconds_total=4")
}

func TestLiveStatisticsAreReadOrTheirAbsenceExplained(t *testing.T) {
	dir := ingesttest.Folder(t, map[string]string{
		"sys/kernel/debug/lustre/llite/scratch-ffff88105db50000/stats": timed,
		"sys/fs/lustre/llite/scratch-ffff88105db50000/uuid":            "",
	})
	source := Source(Settings{}, ingest.Host{Sys: filepath.Join(dir, "sys"), Proc: filepath.Join(dir, "proc")})
	ingesttest.Want(t, ingesttest.Poll(t, source, time.Now()), "scratch"+wantTimed)
	for _, folder := range []string{"", "sys", "sys/kernel/debug/lustre"} {
		var got ingest.Collected
		if err := Tree().Read(os.DirFS(filepath.Join(dir, folder)), ingest.File{}, &got); err != nil {
			t.Fatal(err)
		}
		ingesttest.Want(t, &got, "scratch"+wantTimed)
	}
	for _, step := range [][2]string{{"sys/kernel", "!need root"}, {"sys", "!not present"}} {
		if err := os.RemoveAll(filepath.Join(dir, step[0])); err != nil {
			t.Fatal(err)
		}
		ingesttest.Want(t, ingesttest.Poll(t, source, time.Now()), step[1])
	}
}

func FuzzFormats(f *testing.F) { ingesttest.Fuzz(f, Formats(), output, jobStats) }
