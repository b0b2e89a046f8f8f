package follow

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestDumpsThatTheLogNamesAreReadOnceWhole(t *testing.T) {
	const dump = `{"version":"2.4","entries":[{"collective_seq_id":8,"profiling_name":"nccl:all_reduce","input_sizes":[],"state":"started"}]}`
	b := newBench(t)
	b.job("7", 0, event.StateRunning, b.now, "out")
	for _, name := range []string{"trace_1", "trace_2", "old_3", "pipe_4", "elsewhere_5"} {
		b.write("out", os.O_APPEND, "[rank1]:[I ProcessGroupNCCL.cpp:1713] [PG 0 Rank 1] ProcessGroupNCCL dumping nccl trace to "+filepath.Join(b.dir, name)+"\n")
	}
	b.write("trace_1", 0, dump)
	b.write("trace_2", 0, dump[:40])
	b.write("old_3", 0, dump)
	b.must(os.Chtimes(filepath.Join(b.dir, "old_3"), time.Time{}, b.now.Add(-time.Hour)))
	b.must(syscall.Mkfifo(filepath.Join(b.dir, "pipe_4"), 0o600))
	b.want("rank1 beat ok")
	b.write("trace_2", os.O_APPEND, dump[40:])
	b.want("rank2 beat")
	b.want("beat")
}
