package wrap

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
)

// job is what the environment says of the command.
type job struct {
	id, name, user, account string
	cluster, partition, qos string
	attempt                 int
	host                    ingest.Host
	gpus                    []string
	scheduled               bool
	// array and aliases are set for a task of a Slurm array, which its owner knows as 25_1.
	array   string
	aliases []string
	// anyGPU is set when nothing confines the command, as on a workstation.
	anyGPU bool
	// python says that the command is a Python program, and shell that it is or may be a script of several commands.
	python, shell bool
	// deadline is the time limit as it stood at the start, where the environment has it.
	deadline time.Time
	// restarts counts those that this process has made, and tries also the requeues before it.
	restarts int
	tries    action.Tries
}

var (
	pythonCommand = regexp.MustCompile(`^python[\d.]*$|\.py$`)
	// directCommand matches the programs that fail when the job does. Any other may be a script that goes on.
	directCommand = regexp.MustCompile(`^(python[\d.]*|pytest|torchrun|accelerate|deepspeed|srun|mpirun|mpiexec|uv|Rscript|julia|java)$|\.py$`)
	shellCommand  = regexp.MustCompile(`(^|/)(ba|z|k|da|t?c)?sh$|\.(sh|bash|slurm|sbatch|pbs)$`)
)

// describe reads Slurm's or PBS's environment. Outside a scheduler the job is named after the process.
func describe(command []string, node settings.Agent, lookup func(string) (string, bool)) job {
	first := func(names ...string) string {
		for _, name := range names {
			if value, _ := lookup(name); value != "" {
				return value
			}
		}
		return ""
	}
	pbsID, _, _ := strings.Cut(first("PBS_JOBID"), ".")
	scheduled := cmp.Or(first("SLURM_JOB_ID", "SLURM_JOBID"), pbsID)
	j := job{
		id:        cmp.Or(scheduled, first("JOBWATCH_JOB"), "local-"+strconv.Itoa(os.Getpid())),
		name:      cmp.Or(first("SLURM_JOB_NAME", "PBS_JOBNAME"), filepath.Base(command[0])),
		user:      first("SLURM_JOB_USER", "PBS_O_LOGNAME", "USER", "LOGNAME"),
		account:   first("SLURM_JOB_ACCOUNT", "PBS_ACCOUNT", "PBS_PROJECT"),
		partition: first("SLURM_JOB_PARTITION", "PBS_QUEUE"), qos: first("SLURM_JOB_QOS"),
		host:    node.Host(first("SLURMD_NODENAME")),
		cluster: first("JOBWATCH_CLUSTER"), scheduled: scheduled != "",
	}
	program := filepath.Base(command[0])
	j.python = pythonCommand.MatchString(program)
	j.shell = !directCommand.MatchString(program) || slices.ContainsFunc(command[1:], shellCommand.MatchString)
	if array, task := first("SLURM_ARRAY_JOB_ID"), first("SLURM_ARRAY_TASK_ID"); j.scheduled && array != "" && task != "" {
		j.array, j.aliases = array, []string{array + "_" + task}
	}
	if restarts, err := strconv.Atoi(first("SLURM_RESTART_COUNT")); err == nil && restarts > 0 {
		j.attempt = restarts
	}
	if end, err := strconv.ParseInt(first("SLURM_JOB_END_TIME"), 10, 64); err == nil && end > 0 {
		j.deadline = time.Unix(end, 0)
	}
	for gpu := range strings.SplitSeq(first("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"), ",") {
		gpu = strings.TrimSpace(gpu)
		if gpu != "" && gpu != "-1" && gpu != "NoDevFiles" {
			j.gpus = append(j.gpus, gpu)
		}
	}
	_, confined := lookup("CUDA_VISIBLE_DEVICES")
	j.anyGPU = scheduled == "" && !confined && len(j.gpus) == 0
	return j
}

// Scheduled reports whether this process is part of a scheduler's job.
func Scheduled() bool { return describe([]string{""}, settings.Agent{}, os.LookupEnv).scheduled }
