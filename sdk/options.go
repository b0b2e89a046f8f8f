// Package sdk reports a training job's progress to jobwatch, and reads its incidents.
//
// [Start] gives a [Run], whose calls neither block nor fail whatever becomes of the service:
// they queue their work for a goroutine that retries it. [NewJob] only reads.
// Errors from the service are Connect errors, whose code [connect.CodeOf] gives.
package sdk

import (
	"cmp"
	"os"
	"strconv"
	"strings"
)

// Options say which job to speak for, and to whom. Inside a job the zero value is enough:
// what is left empty comes from the environment.
type Options struct {
	// Job is by default JOBWATCH_JOB, or Slurm's or PBS's job id.
	Job string
	// Cluster is by default JOBWATCH_CLUSTER, or the server's own.
	Cluster string
	// Rank is by default the launcher's (torchrun, MPI or srun), or 0.
	Rank *int
	// Device is the rank's GPU, as a UUID or as the index that nvidia-smi shows outside any cgroup.
	// By default it is CUDA_VISIBLE_DEVICES, if that is one UUID.
	Device string
	// PlannedSteps is the number of the last step, if that is known.
	PlannedSteps int64

	// Socket is the agent's: by default JOBWATCH_SOCKET, or /run/jobwatch/agent.sock.
	Socket string
	// Server and Token are by default JOBWATCH_SERVER and JOBWATCH_TOKEN. Server may list several URLs, with commas.
	Server, Token string
	// CAFile holds the authorities to trust: by default JOBWATCH_CA_FILE, or the system's.
	CAFile string

	// OnError hears once of each sort of trouble in the background. By default it writes to standard error.
	OnError func(error)
}

func (o Options) job() string {
	return cmp.Or(o.Job, setting("JOBWATCH_JOB", "SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID"))
}

func (o Options) attempt() int32 {
	if o.job() != setting("SLURM_JOB_ID", "SLURM_JOBID") {
		return 0
	}
	return count("SLURM_RESTART_COUNT")
}

func (o Options) rank() int32 {
	if o.Rank != nil {
		return int32(*o.Rank)
	}
	// A launcher inside a scheduler's task knows better than the scheduler.
	return count("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID")
}

// device takes no index from the environment, because cgroups and containers renumber the GPUs.
func (o Options) device() string {
	const uuidLength = 40
	visible := setting("CUDA_VISIBLE_DEVICES")
	if o.Device == "" && len(visible) == uuidLength && (strings.HasPrefix(visible, "GPU-") || strings.HasPrefix(visible, "MIG-")) {
		return visible
	}
	return o.Device
}

func node() string {
	host, _ := os.Hostname() // Without one, the node is unknown.
	return cmp.Or(setting("SLURMD_NODENAME"), host)
}

// setting is the first of the environment's variables that is not empty.
func setting(names ...string) string {
	for _, name := range names {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return value
		}
	}
	return ""
}

func count(names ...string) int32 {
	for _, name := range names {
		if n, err := strconv.ParseUint(setting(name), 10, 31); err == nil {
			return int32(n)
		}
	}
	return 0
}
