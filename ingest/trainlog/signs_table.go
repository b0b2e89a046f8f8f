package trainlog

import (
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// In each list, and from one list to the next, the first sign that fits a line wins.

var schedulerSigns = []sign{
	{phrases: "at some point|: Terminated", force: noise},
	{phrases: "DUE TO TIME LIMIT|job killed: walltime|job killed: cput", force: verdict, class: event.ClassTimeLimit},
	{phrases: "DUE TO NODE FAIL|Node failure on|job killed: node ", force: verdict, class: event.ClassNodeFailure},
	{phrases: "oom-kill|oom_kill|Out Of Memory|Exceeded job memory limit|exceeded memory limit|job killed: mem|job killed: vmem", force: verdict, class: event.ClassHostOOM},
	{phrases: "DUE TO TASK FAILURE|: Killed|: Segmentation fault|: Aborted|: Bus error|: Illegal instruction|: Floating point exception|limit exceeded", force: exit, class: event.ClassSignal},
	{phrases: " CANCELLED AT ", force: verdict, class: event.ClassCancelled},
	{phrases: "Exited with exit code|job killed: ", force: exit},
	{phrases: "execve(|Unable to create step|Unable to create job step|Unable to allocate resources|launch failed|Unable to confirm allocation|Could not open stdout", force: fatal},
	{phrases: "srun: error: |couldn't chdir", force: hint},
}

var announcements = []sign{
	{phrases: "Exception ignored|--- Logging error|Error in atexit|Error in sys.exitfunc|Error processing line", force: noise, announces: true},
	{phrases: "Exception in thread", pattern: `Exception in thread [^"]`, force: hint, announces: true},
	{phrases: "Error executing job with overrides|Uncaught exception|Unhandled exception", pattern: `^Error executing|(ERROR|CRITICAL).*Un(caught|handled) exception:?$`, force: fatal, announces: true},
}

var launcherSigns = []sign{
	{phrases: "Root Cause (first observed failure)", pattern: `^Root Cause`, force: exit, shape: shape{launcher: true, root: true}},
	{phrases: "failed (exitcode: |exits with return code = ", pattern: `(failed \(exitcode:|exits with return code =) -?\d`, force: exit},
	{phrases: "BAD TERMINATION OF", pattern: `^=`, force: exit, shape: shape{more: 2, launcher: true}},
	{phrases: "exited on signal", pattern: `noticed that process rank`, force: exit, shape: shape{launcher: true}},
	{phrases: "MPI_ABORT was invoked|called MPI_Abort", force: exit, shape: shape{launcher: true}},
	{phrases: "detected that one or more processes exited with non-zero|has exited due to process rank", force: exit},
	{phrases: "not enough slots available|was unable to launch|was unable to find the specified|An ORTE daemon has unexpectedly failed|ORTE was unable to|" +
		"ORTE has lost communication|was not built with SLURM|appears to have been direct launched|are not allowed to run as root", force: fatal, shape: shape{more: 2}},
	{phrases: "An error occurred in MPI_|Fatal error in PMPI_|Fatal error in MPI_|Fatal error in internal_|execvp error on file", force: fatal, shape: shape{digest: 6}},
	{phrases: "srun: fatal: |sbatch: error: ", pattern: `^s\w+: `, force: stopped},
	{phrases: "died with <Signals.", pattern: `^Command .* died with`, force: exit},
	{phrases: "/ mpi-abort", pattern: `sent help message`, force: exit},
	{phrases: "forrtl: ", pattern: `^\s*forrtl: error \(76\)`, force: exit, class: event.ClassSignal},
	{phrases: "HYDRA_FULL_ERROR=1 for|failed runs in the first|failed runs in a row", pattern: `^(Set the env|wandb: )`, force: exit},
	{phrases: "A worker died or was killed", pattern: `^A worker|^\d.*WARNING worker`, force: hint},

	// What schedulers and sites write at the end of a job's output.
	{phrases: "TERM_MEMLIMIT|Cgroup mem", pattern: `^TERM_|Cgroup mem(sw)? limit exceeded`, force: verdict, class: event.ClassHostOOM},
	{phrases: "TERM_RUNLIMIT|TERM_CPULIMIT", pattern: `^TERM_`, force: verdict, class: event.ClassTimeLimit},
	{phrases: "TERM_OWNER|TERM_ADMIN|TERM_PREEMPT", pattern: `^TERM_`, force: verdict, class: event.ClassCancelled},
	{phrases: "Exited with exit code|Exit Status:|FAILED (exit code", pattern: `^\s*(Exited with exit code|Exit Status: +|State: FAILED \(exit code) ?([1-9]\d?|12\d|13[4-9])\b`, force: exit},

	// A shell reports its background helpers too, when the script kills them.
	{phrases: "Killed  ", pattern: `\d Killed  +(nohup )?\S*(nvidia-smi|sleep|tail|watch|top|Xvfb|tensorboard|redis-server|ollama|gpustat|while)\b`, force: noise},
	{phrases: "Killed|Aborted|Bus error|Illegal instruction|Floating point exception|CPU time limit exceeded|File size limit exceeded", force: exit, class: event.ClassSignal,
		pattern: `(^|: line \d+: +\d+ |^\s+\d+ )(Killed|Aborted|Bus error|Illegal instruction|Floating point exception|(CPU time|File size) limit exceeded)(  |\s*\(core dumped\)|\s*$)`},
	{phrases: "Fatal Python error: ", pattern: `^Fatal Python error: (init_|Py_Init|[Ff]ailed)`, force: fatal},
	{phrases: "Segmentation fault|Fatal Python error|(core dumped)|Program received signal SIG|Caught signal 11|caught segfault|*** Break *** seg|Segmentation violation",
		force: exit, class: event.ClassSignal},
}

func deviceSigns() []sign {
	signs := []sign{
		{phrases: "what():", pattern: `^\s*what\(\):`, force: fatal},
		{phrases: "NCCL WARN", pattern: `Connection closed by remote peer`, force: peer, class: event.ClassNCCLError},
		{phrases: "NCCL WARN", pattern: `async fatal event`, force: fatal, class: event.ClassNCCLError},
		// Every rank says so when one has timed out, perhaps in another file.
		{phrases: "Received a dump signal|Received a timeout signal|Received a global dump signal|Received a global timeout", force: peer, class: event.ClassNCCLTimeout},
		{phrases: strings.Join(retryPhrases, "|"), force: noise, announces: true},
		{phrases: "GPUassert: |cudaError|hipError", pattern: `^GPUassert: |^\S.*\b(cuda|hip)Error[A-Z]`, force: logged},
	}
	for _, rule := range plainClasses {
		s := sign{phrases: strings.Join(rule.phrases, "|"), force: fatal, class: rule.class}
		if catchable(rule.class) {
			// Without its exception's name, this is the message as a handler prints it.
			s.force = stopped
		}
		signs = append(signs, s)
	}
	return signs
}

// helperSigns are the failures of login scripts and of the tools that prepare a job, in words that are fatal from its own program.
var helperSigns = []sign{
	{phrases: ": line ", pattern: `^\S*(bashrc|profile|zshrc|bash_login|/profile\.d/\S+|/init/\w+|activate(\.d/\S+)?|conda\.sh): line \d+: `, force: setup},
	{phrases: "importing function definition|: line 1: syntax error", pattern: `importing function definition|sh: [\w-]+: line 1: syntax error`, force: setup},
	// Perl names no script when it is run for a module alone, as login scripts do.
	{phrases: "Can't locate ", pattern: `^Can't locate \S+ in @INC.*\)\.\s*$`, force: setup},
	{phrases: "virtualenvwrapper|No module named conda|No module named pip", pattern: `^\S*[pP]ython[\w.]*: `, force: setup},
	{phrases: "error: |usage: ", pattern: `^(usage: ` + helpers + ` |` + helpers + `: error: )`, force: setup},
	{phrases: "error while loading shared libraries|symbol lookup error", pattern: `^(\S*/)?(` + helpers + `|tput|lua[\d.]*|tclsh|modulecmd|nvidia-smi|git): `, force: setup},
	{phrases: "ERROR", pattern: `^\S*\s?ERROR:(\d+:)? (Module |.*\b(modulefile|prereq|conflict)|Could not (find a version|install packages)|No matching distribution)`, force: setup},
}

// helpers matches the programs that prepare an environment.
const helpers = `(conda|mamba|micromamba|pip[\d.]*|virtualenv|pyenv|spack|lsb_release|command-not-found|register-python-argcomplete)`

var programSigns = []sign{
	// Python and its command lines.
	{phrases: "can't open file|No module named|Error while finding module|can't find '__main__'", pattern: `^\S*[pP]ython[\w.]*: `, force: fatal},
	{phrases: "error: ", force: fatal, pattern: `^[\w./ -]+: error: (the following arguments|unrecognized arguments|argument |too few arguments|ambiguous option|no such option|one of the arguments)|^\S+\.py: error: `},
	{phrases: "Error: ", pattern: `^Error: (No such (option|command)|Missing (option|argument|command)|Invalid value|Got unexpected extra|Option .* requires)`, force: fatal},
	// Setuptools, getopt and clap do not name the program. It has stopped each time, however often the script calls it.
	{phrases: "error: ", force: stopped,
		pattern: `^error: (no commands supplied|invalid command '|option -\S+ (not recognized|requires argument)|unexpected argument '|unrecognized subcommand '|the following required arguments)`},
	{phrases: "─ Error ─", pattern: `^╭`, force: fatal, shape: shape{more: 1}},
	{phrases: "FATAL Flags parsing error|Could not consume arg|Could not override '|Cannot find primary config|Error parsing override", force: fatal, shape: shape{digest: 3}},
	{phrases: ": Could not find '|LexerNoViableAltException|mismatched input '", pattern: `^(In '|Lexer|mismatched)`, force: stopped},
	{phrases: "is nan, stopping training|is inf, stopping training|Terminating process because", force: fatal},

	// Workflow engines.
	{phrases: "ERROR ~ |Error executing process", pattern: `^(ERROR ~ |Error executing process >)`, force: fatal, shape: shape{digest: 150}},
	{phrases: "Error in rule |Error in group ", pattern: `^Error in (rule|group) \S+:`, force: task, shape: shape{digest: 12}},
	{phrases: "Exiting because a job execution failed|At least one job did not complete", pattern: `^(Exiting|At least)`, force: exit},
	{phrases: "Exception in |Error in |WorkflowError|LockException|IncompleteFilesException", force: fatal, shape: shape{more: 3},
		pattern: `^\w+(Exception|Error)( in (rule \S+ in )?(line \d|file )|:$)`},
	{phrases: "make: *** ", pattern: `^g?make: \*\*\* `, force: stopped, shape: shape{leadIn: true}},

	// Other languages.
	{phrases: "Execution halted", pattern: `^Execution halted`, force: exit},
	{phrases: "Fatal error: cannot open file", pattern: `^Fatal`, force: fatal},
	{phrases: "ERROR: ", pattern: `^ERROR: (LoadError: |[A-Z]\w+(Error|Exception|Mismatch)\b|On worker \d)`, force: fatal, shape: shape{digest: 200}},
	{phrases: "Error using |Undefined function|Unrecognized function|Undefined variable|Index exceeds |Index in position|Out of memory.", force: stopped, shape: shape{digest: 6},
		pattern: `^\{?(Error using \S+|Un(defined|recognized) (function|variable).*'|Index (exceeds|in position \d+ (exceeds|is invalid))|Out of memory\.)`},
	{phrases: " (line ", pattern: `^Error in \S+ \(line \d+\)`, force: stopped, shape: shape{leadIn: true}},
	{phrases: `Exception in thread "main"|Could not find or load main class|Unable to access jarfile|Error occurred during initialization of VM|` +
		"A fatal error has been detected by the Java|insufficient memory for the Java|A USER ERROR has occurred", pattern: `^(#? *(A |There)|E)`, force: fatal, shape: shape{digest: 40}},
	{phrases: "terminate called after throwing", pattern: `terminate called after throwing an instance`, force: stopped},
	{phrases: "Assertion `", pattern: `block: \[.*Assertion .* failed`, force: hint},
	{phrases: "Assertion `|Check failed: ", pattern: `^\S+: \S+:\d+: .*Assertion .* failed|(^F\d{4} |: F ).*Check failed: `, force: fatal},
	{phrases: "double free or|free(): |malloc(): |munmap_chunk()|corrupted size vs|corrupted double-linked|stack smashing detected|buffer overflow detected", force: stopped},
	{phrases: "OMP: Error|libgomp: ", pattern: `^(OMP: Error|libgomp: (Thread creation|Out of memory))`, force: stopped, shape: shape{digest: 2}},
	{phrases: "Fortran runtime error: ", pattern: `^\s*Fortran`, force: fatal, shape: shape{leadIn: true}},
	{phrases: "forrtl: |ERROR STOP|Error allocating |Operating system error: ", pattern: `^\s*(forrtl: (severe|error \((6[5-8]|7[2-5])\))|ERROR STOP|Operating system error: )|Error allocating \d+ bytes`, force: fatal},
	{phrases: "' panicked at |panic: ", pattern: `^(thread 'main' panicked|panic: )`, force: fatal},
	{phrases: "Can't locate |stack traceback:", pattern: `^Can't locate \S+ in @INC|^stack traceback:`, force: stopped, shape: shape{leadIn: true}},

	// Simulations.
	{phrases: "Fatal error:|Error in user input:|Inconsistency in user input:|File input/output error:|Feature not implemented:|Assertion failed:|Range checking error",
		pattern: `^(Fatal error|(Error|Inconsistency) in user input|File input/output error|Feature not implemented|Assertion failed|Range checking error.*):\s*$`, force: fatal, shape: shape{more: 4}},
	{phrases: "ERROR", pattern: `^ERROR( on proc \d+: |: .*\(\S+\.(cpp|h):\d+\)\s*$)`, force: fatal},
	{phrases: "FOAM FATAL ", pattern: `--> FOAM FATAL`, force: fatal, shape: shape{more: 2}},
	{phrases: "Foam::sigFpe::sigHandler", pattern: `#\d`, force: fatal},
	{phrases: "EEEEEEE  RRRRRR", pattern: `^\s*\|`, force: hint},
	{phrases: "I REFUSE TO CONTINUE", pattern: `SICK JOB`, force: fatal, shape: shape{leadIn: true}},
	{phrases: "VERY BAD NEWS|ZBRENT: fatal|Error EDDDAV|ERROR FEXCP|Routine ZPOTRF failed|Error reading item", pattern: `^[\s|]*(VERY|ZBRENT|Error|ERROR|LAPACK)`, force: stopped, shape: shape{more: 1}},
	{phrases: "Error in routine ", pattern: `^\s*Error in routine +\S+ \(`, force: fatal, shape: shape{more: 2}},
	{phrases: "[ABORT]", pattern: `^ \* \[ABORT\]`, force: fatal, shape: shape{more: 3}},
	{phrases: "Error termination|error termination", pattern: `^\s*(Error termination (via|request)|ORCA finished by error)`, force: fatal, shape: shape{leadIn: true}},
	{phrases: "FATAL CALLED|PETSC ERROR: ", pattern: `^-+ FATAL CALLED|^\[\d+\]PETSC ERROR: (-+ Error Message|Caught signal number [4-8]|Caught signal number 11)`, force: fatal, shape: shape{more: 2}},
	{phrases: "FATAL ERROR|FATAL:  ", pattern: `^\s*(FATAL ERROR[: ]|FATAL:  |EXITING because of FATAL)`, force: fatal},
}

// shell matches how a shell begins its complaint.
const shell = `(: line \d+|^\S+: \d+|^-?(\S*/)?(ba|z|k|da)?sh): `

// preparation matches the commands that a job can do without, and words that were never meant as commands.
const preparation = `(module|ml|conda|mamba|source|activate|deactivate|export|spack|pip3?|nvidia-smi|nvcc|gpustat|git|sudo|apt(-get)?|bc|mail|tree|__\w+|[^a-z./-]\S*)`

var scriptSigns = []sign{
	{phrases: "Lmod has detected the following error|Unable to locate a modulefile", pattern: `^\S*\s?(Lmod|Unable)`, force: setup, shape: shape{more: 1}},
	{phrases: "CondaError|EnvironmentNameNotFound|EnvironmentLocationNotFound|Could not find conda environment|CommandNotFoundError", pattern: `^(Conda|Env|Could|Command)`, force: setup},
	{phrases: "not found|No such file", pattern: `(activate|conda\.sh|bashrc|profile)\S*: No such file|` + shell + `(cd: |(module|ml|conda|mamba|source|activate): )`, force: setup},
	{phrases: `\r': command not found`, pattern: shell + `\$'`, force: stopped},
	{phrases: "not found", pattern: shell + preparation + `: (command )?not found`, force: hint},
	{phrases: "No such file|Permission denied", pattern: shell + `\S+\.(csv|txt|log|out|err|json): `, force: hint},
	{phrases: "not found|No such file|Permission denied|cannot execute|Is a directory|Disk quota exceeded|No space left|Argument list too long|bad interpreter", force: stopped,
		pattern: shell + `.*(not found|No such file or directory|Permission denied|cannot execute.*|Is a directory|quota exceeded|left on device|too long)\s*$|: bad interpreter: |^\S+: Command not found\.`},
	{phrases: "syntax error|unexpected EOF while|unbound variable|Syntax error: |bad substitution", pattern: shell + `([sS]yntax error[: ]|unexpected EOF|\S+ (unbound variable|bad substitution))`, force: stopped},
	{phrases: "error while loading shared libraries|symbol lookup error|not found (required by", pattern: `^\S+: (error while|symbol lookup|\S+ version .* not found)`, force: stopped},
	{phrases: "failed to run command|env: ", pattern: `^(nohup|timeout|stdbuf|taskset): failed to run|^\S*env: .*No such file`, force: stopped},
	{phrases: ": cannot |: line ", pattern: `^\w+: cannot |: line \d+: [^\d\s]`, force: hint},
}

// logger matches a time, and whatever else a logger puts before a line's level.
const logger = `^[\[\s]*(\d[\d/:.,T\s-]{7,}.{0,50}?\W)?`

var generalSigns = []sign{
	{phrases: "pip's dependency|wandb: ERROR|ot a git repository|ERROR: ld.so|Unable to register|UCX  ERROR", pattern: `.`, force: noise},
	{phrases: "Error", pattern: `^Error( in [^:]+| in .* )?:(\s*$|\s+[^\d\s.n-]|\s+n[^a])|^Error in [\w.:]+\(`, force: logged, shape: shape{digest: 6}},
	{phrases: "ERROR|FATAL|CRITICAL", pattern: logger + `(ERROR|FATAL|CRITICAL)\b\W+[A-Za-z]`, force: logged},
	{phrases: "An error occurred|Fatal error|fatal: |error: |[E::|Usage: |usage: ", force: logged,
		pattern: `^(An error occurred|Fatal error|fatal: |error: [A-Za-z]|[\w./+-]+(:\d+)*: (fatal )?error: [A-Za-z'‘]|\[E::|[uU]sage: \S)`},
	{phrases: "Error|ERROR|error: |No such file|Permission denied|Disk quota exceeded|No space left", pattern: `(?i)\berror\W+[a-z]{2}|No such file|denied|quota exceeded|No space left`, force: hint},
}
