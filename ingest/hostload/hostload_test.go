package hostload

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

const (
	stat     = "cpu  300 0 100 9000 500 0 0 0 250 0\ncpu0 1 1 1 1\ncpu1 1 1 1 1\nintr 5 1\n"
	meminfo  = "MemTotal:  1000 kB\nMemFree:  10 kB\nMemAvailable:  250 kB\n"
	pressure = "some avg10=0.00 avg60=0.00 avg300=0.00 total=1500000\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=9\n"
)

func TestProcIsOneEvent(t *testing.T) {
	dir := ingesttest.Folder(t, map[string]string{"stat": stat, "meminfo": meminfo, "pressure/io": pressure, "pressure/irq": pressure})
	ingesttest.Want(t, ingesttest.Poll(t, Tree().Live(Name, dir), time.Now()),
		"host node_cpu_busy_seconds_total=2 node_io_pressure_seconds_total=1.5 node_memory_available_ratio=0.25")
}

func TestWhatIsMissingIsUnknown(t *testing.T) {
	ingesttest.Want(t, ingesttest.Read(t, meminfo+"MemTotal:  1000 kB\n", Format()), "host node_memory_available_ratio=0.25")
	ingesttest.Want(t, ingesttest.Read(t, pressure, Format()), "!put cpu, memory or io in it")
}

func FuzzFormat(f *testing.F) { ingesttest.Fuzz(f, []ingest.Format{Format()}, stat, meminfo, pressure) }
