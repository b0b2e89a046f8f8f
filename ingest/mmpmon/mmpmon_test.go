package mmpmon

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

const (
	sample = "_fs_io_s_ _n_ 10.0.0.1 _nn_ n1-ib _rc_ 0 _t_ 1772445600 _tu_ 5 _cl_ c _fs_ scratch _d_ 4 _br_ 100 _bw_ 200 _oc_ 1 _cc_ 2 _rdc_ 5 _wc_ 6 _dir_ 3 _iu_ 4\n"
	want   = "scratch fs_metadata_ops_total=10 fs_read_bytes_total=100 fs_read_ops_total=5 fs_write_bytes_total=200 fs_write_ops_total=6"
)

func TestSavedResponsesAreReadPastABadOne(t *testing.T) {
	unmounted := "_fs_io_s_ _n_ 10.0.0.1 _nn_ n1 _rc_ 1 _t_ 1772445600 _tu_ 5 _cl_ - _fs_ -\n"
	ingesttest.Want(t, ingesttest.Read(t, unmounted+sample[:100]+"\n"+sample, Formats()...), "!in:2:", want)
}

func TestLiveEventsBelongToTheHost(t *testing.T) {
	dir := ingesttest.Folder(t, map[string]string{"mmpmon": "#!/bin/sh\nread -r request\n[ $request = fs_io_s ] && echo " + sample})
	got := ingesttest.Poll(t, Source(Settings{Path: dir + "/mmpmon"}), time.Now())
	ingesttest.Want(t, got, want)
	if got.Events[0].Node != "" {
		t.Errorf("the node is %s", got.Events[0].Node)
	}
}

func FuzzFormats(f *testing.F) { ingesttest.Fuzz(f, Formats(), sample) }
