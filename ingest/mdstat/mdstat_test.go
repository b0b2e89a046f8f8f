package mdstat

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

const sample = `Personalities : [raid0] [raid1]
md0 : active raid1 sdb1[1](F) sda1[0]
      1000 blocks super 1.2 [2/1] [U_]
      [=>...................]  recovery =  8.5% (85/1000) finish=1min

md1 : active raid0 sdc[0] sdd[1]
      1000 blocks super 1.2 512k chunks

md2 : broken raid0 sde[0] sdf[1]
md127 : inactive sdg[0](S)
      10 blocks super external:imsm

md3 : active raid1 sdh[0]
`

func TestEachArrayGivesItsDiskCounts(t *testing.T) {
	ingesttest.Want(t, ingesttest.Read(t, sample, Format()), "md0 node_raid_active_disks=1 node_raid_disks=2",
		"md1 node_raid_active_disks=2 node_raid_disks=2", "md2 node_raid_active_disks=1 node_raid_disks=2", "!in:13: md3 has no count")
}

func FuzzFormat(f *testing.F) { ingesttest.Fuzz(f, []ingest.Format{Format()}, sample) }
