package trainlog

import (
	"bytes"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// rule gives a class to text that has one of its phrases. In a list, the first that fits wins.
type rule struct {
	class   event.ErrorClass
	phrases []string
}

func classify(rules []rule, text []byte) event.ErrorClass {
	for _, r := range rules {
		if containsAny(text, r.phrases...) {
			return r.class
		}
	}
	return ""
}

var schedulerRules = []rule{
	{event.ClassTimeLimit, []string{"DUE TO TIME LIMIT", "job killed: walltime", "job killed: cput"}},
	{event.ClassNodeFailure, []string{"DUE TO NODE FAIL", "Node failure on", "job killed: node "}},
	{event.ClassHostOOM, []string{"oom-kill", "oom_kill", "Out Of Memory", "Exceeded job memory limit", "job killed: mem", "job killed: vmem", "limit exceeded"}},
	{event.ClassSignal, []string{"DUE TO TASK FAILURE", ": Killed", ": Segmentation fault", ": Aborted", ": Bus error", ": Illegal instruction"}},
	{event.ClassCancelled, []string{" CANCELLED AT "}},
	{event.ClassException, []string{"Exited with exit code", "job killed: "}},
}

// schedulerStart finds Slurm's or PBS's own line, which may be glued to one that the job had half written.
func schedulerStart(line []byte) int {
	if !containsAny(line, "rror: ", "PBS: ", "Cgroup mem") {
		return -1
	}
	for _, start := range []string{"slurmstepd", "srun: error: ", "error: *** ", "error: Detected ", "=>> PBS: ", "PBS: job killed", "Cgroup mem"} {
		if i := bytes.Index(line, []byte(start)); i >= 0 {
			return i
		}
	}
	return -1
}

// fatalRules are errors wherever they stand, unless a logger calls them warnings.
var fatalRules = []rule{
	{event.ClassECC, []string{"uncorrectable ECC error", "cudaErrorECCUncorrectable", "CUDA_ERROR_ECC_UNCORRECTABLE"}},
	{event.ClassCUDAOOM, []string{"CUDA out of memory", "HIP out of memory", "CUDA error: out of memory", "HIP error: out of memory", "Cuda failure 'out of memory",
		"Cuda failure 2 ", "Out of memory error on GPU"}},
	{event.ClassNCCLTimeout, []string{"Watchdog caught collective operation timeout", "watchdog got stuck"}},
	{event.ClassCUDAError, []string{"CUDA error: ", "HIP error: ", "[CUDA ERROR]", "Cuda failure", "cuDNN error: ", "Memory access fault by GPU"}},
	{event.ClassNCCLError, []string{"NCCL error", "ncclSystemError", "ncclRemoteError", "ncclInternalError", "ncclUnhandledCudaError", "Got completion from peer",
		"Got completion with error"}},
	{event.ClassSignal, []string{"Segmentation fault", "Fatal Python error", "(core dumped)", "exited on signal"}},
	{event.ClassException, []string{"is nan, stopping training", "is inf, stopping training", "MPI_ABORT was invoked", "Terminating process because"}},
}

// raisedRules sort an exception further, by phrases too common to be errors elsewhere.
var raisedRules = []rule{
	{event.ClassCUDAOOM, []string{"OutOfMemoryError", "RESOURCE_EXHAUSTED", "ResourceExhaustedError", "_STATUS_ALLOC_FAILED", "CUDA_ERROR_OUT_OF_MEMORY"}},
	{event.ClassHostOOM, []string{"MemoryError", "Cannot allocate memory", "can't allocate memory", "std::bad_alloc"}},
	{event.ClassNCCLTimeout, []string{"Timed out waiting", "collective operation timeout"}},
	{event.ClassCUDAError, []string{"CUBLAS_STATUS_", "CUDNN_STATUS_", "CUDA_ERROR_", "cudaError", "CUDA driver"}},
	{event.ClassNCCLError, []string{"DistBackendError", "DistNetworkError", "NCCL communicator was aborted", "gloo/transport"}},
	{event.ClassSignal, []string{"killed by signal", "terminated with signal"}},
}

func exceptionClass(name string, text []byte) (class event.ErrorClass, echo bool) {
	switch name {
	case "KeyboardInterrupt":
		return event.ClassCancelled, false
	case "SignalException", "SystemExit":
		return "", false // whoever sent the signal knows why, and the scheduler says so itself
	}
	if class = classify(fatalRules, text); class == "" {
		class = classify(raisedRules, text)
	}
	if class == "" {
		class = event.ClassException
	}
	return class, name == "ChildFailedError" || name == "CalledProcessError"
}

// fatalLine judges a line outside a traceback.
func fatalLine(text []byte) (class event.ErrorClass, echo bool) {
	trimmed := bytes.TrimSpace(text)
	head := text[:min(len(text), stampReach)]
	switch {
	case bytes.HasPrefix(trimmed, []byte("what():")):
		class, _ = exceptionClass("", text)
		return class, class == event.ClassException
	case len(text)-len(trimmed) > 1 && at(text, 0) == ' ', at(text, 0) == '#', containsAny(head, "['", `("`, `= "`, `" in `, "' in ", "frame #"):
		return "", false // source code, a dump of settings or a stack
	case containsAny(text, "failed (exitcode: -", "exits with return code = -") && !containsAny(text, "-15"):
		return event.ClassSignal, true
	case containsAny(text, "failed (exitcode: ", "exits with return code = ") && !containsAny(text, ": -15", "= -15"):
		return event.ClassException, true
	case string(trimmed) == "Killed" || containsAny(head, ": line ") && containsAny(text, " Killed  "):
		return event.ClassSignal, true
	case harmless(head):
		return "", false
	}
	class = classify(fatalRules, text)
	if class == "" && containsAny(text, "NCCL WARN") && containsAny(text, "Connection closed by remote peer", "async fatal event") {
		class = event.ClassNCCLError
	}
	return class, class == event.ClassSignal
}
