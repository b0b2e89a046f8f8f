package procs

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// role is what a program is to a job.
type role uint8

const (
	// roleWork is any program that is not listed.
	roleWork role = iota
	// roleShell runs other programs, and roleSleep is what it runs between them.
	roleShell
	roleSleep
	// roleLauncher starts ranks. It is not one, and its own activity is not the job's work.
	roleLauncher
	// roleWatcher is jobwatch, which passes its place on to the command that it wraps.
	roleWatcher
	// roleSide stays active beside a hung job, as do the programs that it starts.
	roleSide
)

const stepDaemon = "slurmstepd"

var roles = func() map[string]role {
	byName := map[string]role{}
	for r, names := range map[role]string{
		roleShell: "sh bash dash ash zsh ksh csh tcsh fish sshd sshd-session",
		roleSleep: "sleep",
		roleLauncher: `slurmstepd srun salloc pbsdsh pbs_tmrsh pbs_attach aprun palsd pals_shepherd pdsh
			mpirun mpiexec orterun orted prterun prted prte mpirun_rsh mpispawn hydra_pmi_proxy hydra_bstrap_proxy pmi_proxy
			torchrun torch.distributed.run torch.distributed.launch accelerate accelerate-launch accelerate.commands.launch
			deepspeed deepspeed.launcher.launch horovodrun`,
		roleWatcher: "jobwatch",
		roleSide: `wandb-core wandb-service wandb-xpu gpu_stats tensorboard py-spy torch_shm_manager resource_tracker pbs_demux
			nvidia-smi rocm-smi amd-smi xpu-smi dcgmi nvtop nvitop gpustat nvidia-cuda-mps-control nvidia-cuda-mps-server
			top htop btop watch ps free vmstat iostat mpstat pidstat sar dstat tee tail ts ssh squeue sstat sacct scontrol qstat`,
	} {
		for name := range strings.FieldsSeq(names) {
			byName[name] = r
		}
	}
	return byName
}()

// program is what a command line says.
type program struct {
	// name is the program's base name or, for Python, its script's or module's.
	name string
	role role
	// spawned is set for a child that Python's multiprocessing has started afresh.
	spawned bool
	// stepJob and step are from slurmstepd's title.
	stepJob, step string
}

var (
	interpreter = regexp.MustCompile(`^(python|pypy)[\d.]*t?$`)
	stepTitle   = regexp.MustCompile(`^slurmstepd: \[(?:(\d+)|s\w+)(?:\+\d+)?\.([\w+]+)`)
	// mpiFlavour is the ending by which a distribution tells its MPIs apart.
	mpiFlavour = regexp.MustCompile(`\.(openmpi|mpich|hydra)$`)
)

func parseProgram(cmdline string) (p program) {
	if m := stepTitle.FindStringSubmatch(cmdline); m != nil {
		return program{name: stepDaemon, role: roleLauncher, stepJob: m[1], step: m[2]}
	}
	args := strings.Split(cmdline, "\x00")
	// A login shell's name begins with a dash, and a daemon's title goes on after a colon.
	first, _, _ := strings.Cut(strings.TrimPrefix(args[0], "-"), ": ")
	p.name = mpiFlavour.ReplaceAllString(path.Base(first), "")
	if interpreter.MatchString(p.name) {
		p.name, args = pythonScript(args[1:])
		p.spawned = slices.Contains(args, "--multiprocessing-fork")
	}
	p.name = strings.Clone(p.name[:min(len(p.name), 128)])
	p.role = roles[p.name]
	// Old versions of W&B run their service in Python, and Open MPI starts a daemon beside a program that has no launcher.
	if p.name == "wandb" && slices.Contains(args, "service") || p.role == roleLauncher && slices.ContainsFunc(args, func(arg string) bool {
		return strings.HasPrefix(arg, "--singleton")
	}) {
		p.role = roleSide
	}
	return p
}

// pythonScript skips the interpreter's options.
func pythonScript(args []string) (name string, rest []string) {
	for ; len(args) > 0; args = args[1:] {
		switch arg := args[0]; {
		case !strings.HasPrefix(arg, "-"):
			return path.Base(arg), args[1:]
		case len(args) == 1:
		case arg == "-W" || arg == "-X":
			args = args[1:]
		case strings.HasSuffix(arg, "m") && len(arg) <= 4:
			return args[1], args[2:]
		case arg == "-c" && strings.Contains(args[1], "multiprocessing.resource_tracker"):
			return "resource_tracker", nil
		case arg == "-c":
			return "python", args[2:]
		}
	}
	return "python", nil
}

// worker reports whether the process is a copy of its parent, or a child of Python's multiprocessing.
func (p *process) worker() bool {
	return p.role == roleWork && (p.spawned || p.parent != nil && p.image == p.parent.image && p.name == p.parent.name)
}
