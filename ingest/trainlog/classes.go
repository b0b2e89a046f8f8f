package trainlog

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// classRule gives a class to text that has one of its phrases. In a list, the first that fits wins.
type classRule struct {
	class   event.ErrorClass
	phrases []string
}

// plainClasses are errors wherever they stand, unless a logger calls them warnings.
var plainClasses = []classRule{
	{event.ClassECC, []string{"uncorrectable ECC error", "cudaErrorECCUncorrectable", "CUDA_ERROR_ECC_UNCORRECTABLE"}},
	{event.ClassCUDAOOM, []string{"CUDA out of memory", "HIP out of memory", "CUDA error: out of memory", "HIP error: out of memory", "Cuda failure 'out of memory",
		"Cuda failure 2 ", "Out of memory error on GPU"}},
	{event.ClassNCCLTimeout, []string{"Watchdog caught collective operation timeout", "watchdog got stuck", "Heartbeat monitor timed out"}},
	{event.ClassCUDAError, []string{"CUDA error: ", "HIP error: ", "[CUDA ERROR]", "Cuda failure", "cuDNN error: ", "Memory access fault by GPU"}},
	{event.ClassNCCLError, []string{"NCCL error", "ncclSystemError", "ncclRemoteError", "ncclInternalError", "ncclUnhandledCudaError", "Got completion from peer",
		"Got completion with error"}},
}

// furtherClasses sort what is known to be an error, by phrases too common to be errors elsewhere.
var furtherClasses = []classRule{
	{event.ClassHostOOM, []string{"java.lang.OutOfMemoryError", "running low on memory", "OutOfMemoryError()"}},
	{event.ClassCUDAOOM, []string{"OutOfMemoryError", "RESOURCE_EXHAUSTED", "ResourceExhaustedError", "_STATUS_ALLOC_FAILED", "CUDA_ERROR_OUT_OF_MEMORY",
		"cudaErrorMemoryAllocation", "hipErrorOutOfMemory", "GPUassert: out of memory", "Out of GPU memory"}},
	{event.ClassHostOOM, []string{"MemoryError", "Cannot allocate memory", "can't allocate memory", "std::bad_alloc", "cannot allocate vector of size",
		"insufficient virtual memory"}},
	{event.ClassNCCLTimeout, []string{"Timed out waiting", "collective operation timeout", "pass monitoredBarrier", "out in monitoredBarrier", "reached monitoredBarrier"}},
	{event.ClassCUDAError, []string{"CUBLAS_STATUS_", "CUDNN_STATUS_", "CUDA_ERROR_", "cudaError", "hipError", "GPUassert: ", "CUDA driver"}},
	{event.ClassNCCLError, []string{"DistBackendError", "DistNetworkError", "NCCL communicator was aborted", "gloo/transport"}},
	{event.ClassSignal, []string{"killed by signal", "terminated with signal"}},
}

var anyClassPhrase = func() *phraseSet {
	var phrases []string
	for _, rule := range slices.Concat(plainClasses, furtherClasses) {
		phrases = append(phrases, rule.phrases...)
	}
	return anyOf(phrases...)
}()

func classOf(text []byte) event.ErrorClass {
	if !anyClassPhrase.in(text) {
		return event.ClassException
	}
	for _, rules := range [][]classRule{plainClasses, furtherClasses} {
		for _, r := range rules {
			if containsAny(text, r.phrases...) {
				return r.class
			}
		}
	}
	return event.ClassException
}

// catchable reports whether a job can go on after an error of the class.
func catchable(class event.ErrorClass) bool {
	return class == event.ClassException || class == event.ClassCUDAOOM || class == event.ClassHostOOM || class == event.ClassSignal ||
		class == event.ClassCancelled
}

var (
	// childDied marks the exceptions that only say that another process has died.
	childDied = []string{"ChildFailedError", "CalledProcessError", "ProcessExitedException", "root cause above", "EngineDeadError", "exited unexpectedly"}
	// peerLost marks those of a rank whose partner has gone.
	peerLost = []string{"gloo/transport/tcp/pair", "remote process exited", "ncclRemoteError", "NCCL communicator was aborted",
		"Connection closed by remote peer", "failed to recv, got 0 bytes", "Failed to recv, got 0 bytes", "DistNetworkError: Connection reset",
		"DistNetworkError: Broken pipe"}
)
