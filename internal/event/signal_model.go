package event

import "math"

// The model signals, in step events unless their help says otherwise. Times are per step.
// New ones go at the end.
const (
	Loss Signal = iota + 320
	GradNorm
	StepSeconds
	ComputeSeconds
	AllReduceSeconds
	DataWaitSeconds
	BatchSize
	StepSkipped
	LogBytes
	ProcessCores
	ProcessIO
	ProcessMemory
	ProcessMemoryLimit
)

var modelSignals = []definition{
	{Loss, "loss", math.Inf(-1), math.Inf(1), "Training loss"},
	{GradNorm, "grad_norm", 0, math.Inf(1), "Gradient norm"},
	{StepSeconds, "step_seconds", 0, 1e6, "Time of a step"},
	{ComputeSeconds, "compute_seconds", 0, 1e6, "Time of a step that this rank did not spend waiting for others"},
	{AllReduceSeconds, "allreduce_seconds", 0, 1e6, "Time in AllReduce"},
	{DataWaitSeconds, "data_wait_seconds", 0, 1e6, "Time spent waiting for data"},
	{BatchSize, "batch_size", 0, 1e12, "Samples in a step, which tells a ramp from a slowdown"},
	{StepSkipped, "step_skipped", 0, 1, "1 when a loss scaler skipped the step"},
	{LogBytes, "log_bytes_total", 0, countMax, "Bytes of the job's logs read so far, in a follower's heartbeat"},
	{ProcessCores, "process_cpu_cores", 0, 1e6, "Cores that the job's processes on one node used since the last look, in a processes event"},
	{ProcessIO, "process_io_bytes_per_second", 0, 1e15, "What they read and wrote since the last look"},
	{ProcessMemory, "process_memory_bytes", 0, 1e18, "The memory that they hold"},
	{ProcessMemoryLimit, "process_memory_limit_bytes", 1, 1e18, "The job's limit of memory on that node"},
}
