package lab

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Jobwatch is one installation of the real binary, in a folder that every user can enter.
type Jobwatch struct {
	Binary, Dir, Config, DataDir string
	// URL is the server's, and TokenFile holds its operator's token.
	URL, TokenFile string
}

// Install builds jobwatch, unless JOBWATCH_BINARY names a build, and saves its settings.
func Install(t testing.TB, settings string) *Jobwatch {
	t.Helper()
	// The path must be short, because it holds sockets.
	dir, err := os.MkdirTemp("/tmp", "jw")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o755))
	j := &Jobwatch{Binary: filepath.Join(dir, "jobwatch"), Dir: dir, DataDir: filepath.Join(dir, "data"), URL: "http://" + FreeAddress(t)}
	j.Config, j.TokenFile = j.Write(t, "jobwatch.yaml", settings), filepath.Join(j.DataDir, "admin.token")
	build := exec.Command("go", "build", "-o", j.Binary, "github.com/jobwatch-hpc/jobwatch/services/jobwatch")
	if built := os.Getenv("JOBWATCH_BINARY"); built != "" {
		build = exec.Command("install", built, j.Binary)
	}
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", build, err, out)
	}
	return j
}

// Write replaces a file in Dir in one step, so that no reader sees half of it, and returns its path.
func (j *Jobwatch) Write(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(j.Dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path+".new", []byte(content), 0o644))
	must(t, os.Rename(path+".new", path))
	return path
}

// Serve starts the server, or starts it again on the same data, and waits until it is ready.
func (j *Jobwatch) Serve(t testing.TB, args ...string) *Process {
	t.Helper()
	p := j.Start(t, append([]string{"serve", "--config", j.Config, "--data-dir", j.DataDir, "--listen", strings.TrimPrefix(j.URL, "http://")}, args...)...)
	Await(t, "the server to be ready", func() bool {
		p.mustBeRunning(t)
		response, err := http.Get(j.URL + "/readyz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return p
}

// Socket is where a node's agent listens.
func (j *Jobwatch) Socket(node string) string { return filepath.Join(j.Dir, node+".sock") }

// Agent starts a node's agent with settings of its own, and waits for its socket.
func (j *Jobwatch) Agent(t testing.TB, node, settings string, args ...string) *Process {
	t.Helper()
	p := j.Start(t, append([]string{
		"agent", "--config", j.Write(t, node+".yaml", settings), "--server", j.URL, "--token-file", j.TokenFile,
		"--node", node, "--data-dir", filepath.Join(j.Dir, node), "--socket", j.Socket(node),
	}, args...)...)
	Await(t, "the agent's socket", func() bool {
		p.mustBeRunning(t)
		_, err := os.Stat(j.Socket(node))
		return err == nil
	})
	return p
}

// Command is a command of the operator's, to be run by the caller.
func (j *Jobwatch) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(j.Binary, args...)
	token, _ := os.ReadFile(j.TokenFile) // There is none before the first start.
	cmd.Env = append(os.Environ(), "JOBWATCH_SERVER="+j.URL, "JOBWATCH_TOKEN="+string(token))
	return cmd
}

// Run runs a command of the operator's that must succeed, and returns its standard output.
func (j *Jobwatch) Run(t testing.TB, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := j.Command(args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("jobwatch %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(out)
}

// Save writes events to a file of event lines, and returns its path.
func (j *Jobwatch) Save(t testing.TB, name string, events []event.Event) string {
	t.Helper()
	var lines []byte
	for i := range events {
		line, err := events[i].MarshalLine()
		must(t, err)
		lines = append(append(lines, line...), '\n')
	}
	return j.Write(t, name, string(lines))
}

// Incidents lists the server's incidents, as the operator sees them.
func (j *Jobwatch) Incidents(t testing.TB) []incident.Incident {
	t.Helper()
	return ParseIncidents(t, j.Run(t, "incidents", "--json"))
}

// ParseIncidents reads incident lines.
func ParseIncidents(t testing.TB, lines string) (incidents []incident.Incident) {
	t.Helper()
	for line := range strings.Lines(lines) {
		incidents = append(incidents, incident.Incident{})
		must(t, json.Unmarshal([]byte(line), &incidents[len(incidents)-1]))
	}
	return incidents
}

// Process is a jobwatch command that runs until it is stopped, or until the test ends.
type Process struct {
	*os.Process
	log  string
	done chan struct{}
}

// Start runs a command in the background. Its output is shown if the test fails.
func (j *Jobwatch) Start(t testing.TB, args ...string) *Process {
	t.Helper()
	log, err := os.CreateTemp(j.Dir, "output")
	must(t, err)
	defer log.Close()
	cmd := exec.Command(j.Binary, args...)
	cmd.Stdout, cmd.Stderr = log, log
	must(t, cmd.Start())
	p := &Process{Process: cmd.Process, log: log.Name(), done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Tests kill their processes.
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Stop(syscall.SIGKILL)
		if output := p.Output(); t.Failed() {
			t.Logf("jobwatch %s said:\n%s", args[0], output[max(0, len(output)-6000):])
		}
	})
	return p
}

// Stop sends a signal, and waits for the process to end.
func (p *Process) Stop(signal syscall.Signal) {
	_ = p.Signal(signal) // It may have ended already.
	<-p.done
}

// Output is all that the process has printed.
func (p *Process) Output() string {
	output, _ := os.ReadFile(p.log) // Unreadable output shows as none.
	return string(output)
}

func (p *Process) mustBeRunning(t testing.TB) {
	t.Helper()
	select {
	case <-p.done:
		t.Fatal("jobwatch has ended")
	default:
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
