package edac

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

func TestCountsAreFoundFromAnyFolderAbove(t *testing.T) {
	const mc = "sys/devices/system/edac/mc/"
	dir := ingesttest.Folder(t, map[string]string{
		mc + "mc0/ce_count": "7\n", mc + "mc0/ue_count": "0", mc + "mc0/csrow0/ce_count": "7\n", mc + "mc1/ce_count": "", mc + "mc1/ue_count": "2\r\n",
	})
	for _, folder := range []string{"", "sys", mc} {
		ingesttest.Want(t, ingesttest.Poll(t, Tree().Live(Name, filepath.Join(dir, folder)), time.Now()),
			"mc0 node_ram_corrected_total=7 node_ram_uncorrected_total=0", "!mc1/ce_count:1: not a count", "mc1 node_ram_uncorrected_total=2")
	}
	ingesttest.Want(t, ingesttest.Poll(t, Tree().Live(Name, t.TempDir()), time.Now()), "!not present")
}
