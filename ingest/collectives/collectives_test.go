package collectives

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
)

const (
	profile = `{"distributedInfo": {"rank": 3}, "traceEvents": [
{"cat": "kernel", "name": "ncclDevKernel_AllReduce_Sum_f32_RING_LL", "ts": 1500000, "dur": 250000},
{"cat": "kernel", "name": "ncclDevKernel_AllReduce_Sum_f32_RING_LL", "ts": 1800000, "dur": 125000},
{"cat": "kernel", "name": "ncclDevKernel_Broadcast_RING_LL", "ts": 1000, "dur": 5},
{"cat": "user_annotation", "name": "nccl:all_reduce", "ts": 1000, "dur": 5}, {"name": 5},
{"cat": "user_annotation", "name": "ProfilerStep#8", "ts": 1000000, "dur": 1000000},
{"cat": "gpu_user_annotation", "name": "ProfilerStep#8", "ts": 1000100, "dur": 900000},
{"cat": "user_annotation", "name": "ProfilerStep#7", "ts": 0, "dur": 500000}]}`
	profiled = "r3 7 [{step_seconds 0.5}]; r3 8 [{allreduce_seconds 0.375} {step_seconds 1}]"
	run      = `#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong
   1024    256  float    sum    -1  20.0   0.05   0.09      0  21.0   0.05   0.09      0
n1:1:1 [0] NCCL INFO Launch mode Parallel
   2048    512  float    sum    -1  5000   0.05   0.09      0  21.0   0.05   0.09      0
# Avg bus bandwidth    : 0.09
`
)

func read(t *testing.T, content string) string {
	var all []string
	for _, format := range []ingest.Format{Profiler(), NCCLTests(trainlog.Settings{})} {
		if !format.Recognise([]byte(content)) {
			continue
		}
		var sink ingest.Collected
		err := format.Read(strings.NewReader(content), ingest.File{Name: "f", Job: "j"}, &sink)
		for _, e := range sink.Events {
			if err := e.Validate(); err != nil {
				t.Error(err)
			}
			all = append(all, fmt.Sprintf("r%d %d %v", e.Rank, e.Step, e.Values))
		}
		if err != nil {
			all = append(all, err.Error())
		}
	}
	return strings.Join(all, "; ")
}

func TestTracesAndNCCLTestsBecomeSteps(t *testing.T) {
	for content, want := range map[string]string{
		profile:                           profiled,
		strings.TrimSuffix(profile, "]}"): fmt.Sprintf("%s; f: at byte %d: the trace is cut short", profiled, len(profile)-2),
		`{"traceEvents": []}`:             "f: the trace has no ProfilerStep and no AllReduce",
		run + run:                         "r0 1 [{allreduce_seconds 0.005}]; r0 2 [{allreduce_seconds 0.005}]",
		run + "step 9 loss 2.5\n":         "r0 9 [{loss 2.5}]",
		"# Collective test starting: reduce_scatter_perf\n" + run: "",
	} {
		if got := read(t, content); got != want {
			t.Errorf("%.60q:\n got %s\nwant %s", content, got, want)
		}
	}
}

func FuzzFiles(f *testing.F) {
	f.Add(profile)
	f.Add(run)
	f.Fuzz(func(t *testing.T, content string) { read(t, content) })
}
