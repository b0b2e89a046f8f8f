package beegfs

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

const (
	meta    = "Sum:  70 [sum]  70 [stat]\n127.0.0.1  30 [sum]  30 [stat]\n192.0.2.9  40 [sum]  40 [stat]\n"
	storage = "127.0.0.1  9 [sum]  1 [statfs]  8 [ops-rd]  1.5 [MiB-rd]\n"
)

func TestSavedTotalsAreReadAndRatesRefused(t *testing.T) {
	ingesttest.Want(t, ingesttest.Read(t, storage, Format()), "beegfs fs_read_bytes_total=1572864 fs_read_ops_total=8")
	ingesttest.Want(t, ingesttest.Read(t, "====== 10 s ======\n"+meta, Format()), "!in:1: these are rates")
}

func TestLiveTakesThisHostsShare(t *testing.T) {
	dir := ingesttest.Folder(t, map[string]string{"meta": meta, "storage": storage, "ctl": "#!/bin/sh\ncat \"${0%/*}/${2#*=}\""})
	source := Source(Settings{Mounts: []string{"/mnt/b"}, Path: dir + "/ctl"})
	ingesttest.Want(t, ingesttest.Poll(t, source, time.Now()), "/mnt/b fs_metadata_ops_total=30 fs_read_bytes_total=1572864 fs_read_ops_total=8")
}

func FuzzFormat(f *testing.F) { ingesttest.Fuzz(f, []ingest.Format{Format()}, meta, storage) }
