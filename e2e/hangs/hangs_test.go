//go:build e2e

// Package hangs makes unchanged programs hang, under Slurm with agents and under jobwatch run, and reads what their owner is told.
package hangs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// Only the limits of start-up and shutdown are shortened. A hang among steps meets the defaults.
const hangSettings = "detectors: {training_stalled: {startup: 10m, checkpoint: 10m}}\n"

// faults are train.py's, with what is said of rank 2. LINE is the one whose comment names the fault.
var faults = map[string]string{
	"loader": `has hung: rank 2 on \S+ is in load_batch \(train.py:LINE\), and the other 3 wait in all_reduce`,
	"stop":   `has hung: rank 2 on \S+ is stopped in main \(train.py:LINE\), and the other 3 wait in all_reduce`,
	"skip":   `has hung: rank 2 on \S+ waits in barrier \(train.py:LINE\), and the other 3 wait in all_reduce`,
	"join":   `has hung in start-up: rank 2 on \S+ is in main \(train.py:LINE\), and the other 3 wait in init_process_group`,
	"exit":   `has hung in shutdown: rank 2 on \S+ is in main \(train.py:LINE\), and the other 3 have exited`,
}

const (
	// Open MPI would look for Slurm's PMI, which Debian's build lacks. Its ranks yield, so that they starve no other test.
	lammps = `env $(env | sed -n 's/^\(SLURM_[^J][A-Z_]*\|SLURM_JOBID\)=.*/-u \1/p') nice mpirun --allow-run-as-root --oversubscribe --bind-to none ` +
		`--mca btl self,vader --mca mpi_yield_when_idle 1 -np 2 sh -c 'echo $$ >pid$OMPI_COMM_WORLD_RANK; exec lmp -in $INPUTS/melt.lammps'`
	lammpsStopped = `has hung: rank 1 on \S+ is stopped`
)

func expected(t *testing.T, fault string) *regexp.Regexp {
	script, err := os.ReadFile("testdata/train.py")
	apitest.Must(t, err)
	before, _, _ := strings.Cut(string(script), "  # "+fault+"\n")
	return regexp.MustCompile(strings.Replace(faults[fault], "LINE", strconv.Itoa(1+strings.Count(before, "\n")), 1))
}

func install(t *testing.T, settings string) *lab.Jobwatch {
	j := lab.Install(t, settings)
	inputs := filepath.Join(j.Dir, "inputs")
	apitest.Must(t, os.CopyFS(inputs, os.DirFS("testdata")))
	t.Setenv("INPUTS", inputs)
	t.Setenv("PYTHON", filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin/python"))
	t.Setenv("OMP_NUM_THREADS", "1")
	return j
}

// await is patient, since twenty ranks import PyTorch at once.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(6 * time.Minute); !done(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func stopLAMMPS(t *testing.T, dir string) {
	await(t, "LAMMPS to step", func() bool {
		log, _ := os.ReadFile(filepath.Join(dir, "log.lammps"))
		return regexp.MustCompile(`(?m)^ +1000 `).Match(log)
	})
	time.Sleep(4 * time.Second) // for its steps to be read in more than one go
	pid, err := os.ReadFile(filepath.Join(dir, "pid1"))
	apitest.Must(t, err)
	number, err := strconv.Atoi(strings.TrimSpace(string(pid)))
	apitest.Must(t, err)
	apitest.Must(t, syscall.Kill(number, syscall.SIGSTOP))
	t.Cleanup(func() { _ = syscall.Kill(number, syscall.SIGCONT) })
}

type site struct {
	*lab.Jobwatch
	slurm *lab.Slurm
	mail  *lab.Mailpit
}

func startSite(t *testing.T, settings, agents string) site {
	s := site{slurm: lab.StartSlurm(t, lab.SlurmOptions{}), mail: lab.StartMailpit(t)}
	s.Jobwatch = install(t, fmt.Sprintf("email: {smtp: %q, from: jobwatch@example.org, domain: example.org}\nwatch_host: false\nsources: {scheduler: {interval: 2s}}\n%s", s.mail.SMTP, settings))
	s.Serve(t)
	for _, node := range []string{"gpu01", "gpu02"} {
		s.Agent(t, node, agents+`sources: {dcgm: "off", amd_exporter: "off", nvidia_smi: "off", kernel_log: "off"}`)
	}
	return s
}

func (s site) submit(t *testing.T, script string, args ...string) string {
	return s.slurm.Submit(t, lab.User1, append(args, "--mem=500", "--wrap", "mkdir $SLURM_JOB_ID && cd $SLURM_JOB_ID && "+script)...)
}

// check waits for the first mail about a job, and returns how long after the hang began it was found.
func (s site) check(t *testing.T, job string, says *regexp.Regexp, rank int, node string) time.Duration {
	var mails []lab.Mail
	await(t, "the mail about job "+job, func() bool {
		mails = slices.DeleteFunc(s.mail.Mails(t), func(m lab.Mail) bool { return !strings.Contains(m.Subject, "Job "+job+" ") })
		return len(mails) > 0
	})
	for n, mail := range mails {
		if n > 0 || !says.MatchString(mail.Text) {
			t.Errorf("want one mail that says %q, and mail %d is:\n%s\n%s", says, n+1, mail.Subject, mail.Text)
		}
	}
	for _, i := range s.Incidents(t) {
		if f := i.Findings[0]; f.Job == job && f.Effect == event.Stalled {
			if f.Rank == nil || *f.Rank != rank || f.Node != node || len(f.Stacks) < 2 || !slices.Equal(f.Stacks[0].Ranks, []int{rank}) {
				t.Errorf("the finding should blame rank %d on %s: %+v", rank, node, f)
			}
			t.Logf("found after %v, with an incident %v later", f.Detected.Sub(f.Onset), i.Opened.Sub(f.Detected))
			return f.Detected.Sub(f.Onset)
		}
	}
	t.Fatalf("job %s has no stall", job)
	return 0
}

func TestHangsUnderSlurm(t *testing.T) {
	s := startSite(t, hangSettings, "")
	simulation := s.submit(t, lammps, "-w", "gpu01", "-n2")
	stopLAMMPS(t, filepath.Join(s.slurm.Home(lab.User1), simulation))
	t.Run("lammps", func(t *testing.T) { s.check(t, simulation, regexp.MustCompile(lammpsStopped), 1, "gpu01") })
	s.slurm.Run(t, "scancel", "--signal=KILL", "--full", simulation)

	jobs := map[string]string{}
	for fault := range faults {
		jobs[fault] = s.submit(t, "srun --overlap --cpu-bind=none $PYTHON $INPUTS/train.py "+fault, "-N2", "--ntasks-per-node=2", "--overcommit")
	}
	for fault, job := range jobs {
		t.Run(fault, func(t *testing.T) {
			// The mail leaves 5 s after the finding.
			if took := s.check(t, job, expected(t, fault), 2, "gpu02"); took > 55*time.Second && fault != "join" && fault != "exit" {
				t.Errorf("it was found after %v of the job's own time", took)
			}
		})
	}
	if shown := s.Run(t, "stacks", jobs["loader"]); !regexp.MustCompile(`(?s)Rank 2 on gpu02.*load_batch.*Ranks 0-1, 3.*all_reduce`).MatchString(shown) {
		t.Errorf("stacks shows:\n%s", shown)
	}
}

// wrapped is a script under jobwatch run.
type wrapped struct {
	dir    string
	exited chan error
}

func wrap(t *testing.T, j *lab.Jobwatch, script string, flags ...string) wrapped {
	w := wrapped{t.TempDir(), make(chan error, 1)}
	output, err := os.Create(filepath.Join(w.dir, "output"))
	apitest.Must(t, err)
	defer output.Close()
	cmd := exec.CommandContext(t.Context(), j.Binary, slices.Concat([]string{"run", "--config", j.Config}, flags, []string{"--", "sh", "-c", script})...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = w.dir, output, output
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	apitest.Must(t, cmd.Start())
	go func() {
		w.exited <- cmd.Wait()
		close(w.exited)
	}()
	t.Cleanup(func() { <-w.exited })
	return w
}

func (w wrapped) output() string {
	output, _ := os.ReadFile(filepath.Join(w.dir, "output"))
	return string(output)
}

var anyAlert = regexp.MustCompile(`has hung|no step|has been in|done nothing`)

func (w wrapped) check(t *testing.T, says *regexp.Regexp) {
	await(t, "an alert", func() bool { return anyAlert.MatchString(w.output()) })
	time.Sleep(time.Second)
	if output := w.output(); !says.MatchString(output) {
		t.Errorf("the output should say %q:\n%s", says, output[max(0, len(output)-3000):])
	}
}

func TestHangsUnderRun(t *testing.T) {
	j := install(t, hangSettings)
	t.Run("lammps", func(t *testing.T) {
		simulation := wrap(t, j, "exec "+lammps)
		stopLAMMPS(t, simulation.dir)
		simulation.check(t, regexp.MustCompile(lammpsStopped))
	})
	runs := map[string]wrapped{}
	for fault := range faults {
		runs[fault] = wrap(t, j, "exec $PYTHON -m torch.distributed.run --nproc-per-node 4 --master-addr 127.0.0.1 --master-port "+
			strings.TrimPrefix(lab.FreeAddress(t), "127.0.0.1:")+" $INPUTS/train.py "+fault)
	}
	for fault, run := range runs {
		t.Run(fault, func(t *testing.T) { run.check(t, expected(t, fault)) })
	}
}

// Each quiet spell is over twice the least silence, and the first outlasts the limit of start-up.
func TestQuietSpellsRaiseNothing(t *testing.T) {
	const quick = "agent: {interval: 1s}\n"
	s := startSite(t, quick+"detectors: {training_stalled: {min_silence: 6s, startup: 20s}}\n", quick)
	var jobs []string
	var runs []wrapped
	for _, script := range []string{"$PYTHON $INPUTS/healthy.py work", "$PYTHON $INPUTS/healthy.py rounds"} {
		jobs, runs = append(jobs, s.submit(t, script, "--gres=gpu:1")), append(runs, wrap(t, s.Jobwatch, script))
	}
	for i, run := range runs {
		if err := <-run.exited; err != nil || anyAlert.MatchString(run.output()) {
			t.Errorf("the command ended with %v:\n%s", err, run.output())
		}
		s.slurm.AwaitState(t, jobs[i], "COMPLETED")
	}
	for _, i := range s.Incidents(t) {
		if i.Severity != event.Info {
			t.Errorf("%s: %s", i.Title, i.Findings[0].Summary)
		}
	}
}
