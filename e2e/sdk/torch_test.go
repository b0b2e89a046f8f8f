//go:build e2e

package sdk_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func (s *site) testThreeFaults(t *testing.T) {
	const address = "faults@example.org"
	j := s.submit(t, 2, s.atSocket()+"exec "+s.python("ddp.py", "$DIR", address))
	j.train(t, 1)
	j.train(t, 250)
	if slices.ContainsFunc(s.findings(t, j.id), func(f event.Finding) bool { return f.Severity != event.Info }) {
		t.Fatal("the healthy job has raised an alert")
	}
	onRank1 := func(f event.Finding) {
		t.Helper()
		if f.Rank == nil || *f.Rank != 1 || f.Node != "gpu02" {
			t.Errorf("%s does not blame rank 1 on gpu02: %+v", f.Kind, f)
		}
	}

	j.touch(t, "slow")
	onRank1(s.awaitMail(t, address, j.id, "straggler", "rank 1 on gpu02"))
	must(t, os.Remove(filepath.Join(j.dir, "slow")))
	j.train(t, 10)

	pid, err := strconv.Atoi(j.read("pid1"))
	must(t, err)
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	stall := s.awaitMail(t, address, j.id, "training_stalled", "rank 1 on gpu02")
	must(t, syscall.Kill(pid, syscall.SIGCONT))
	onRank1(stall)
	if took := stall.Detected.Sub(stall.Onset); took > time.Minute {
		t.Errorf("the hang was found after %v", took)
	}
	j.train(t, 10)

	j.touch(t, "nan")
	s.awaitMail(t, address, j.id, "loss_nonfinite")
}

func (s *site) testStuckRank(t *testing.T) {
	const address = "stuck@example.org"
	j := s.submit(t, 2, s.atSocket()+"exec "+s.python("ddp.py", "$DIR", address))
	j.train(t, 30)
	j.touch(t, "stuck")
	s.awaitMail(t, address, j.id, "training_stalled", "rank 1 on gpu02 is in", "ddp.py:")
}

// testOutages sends rank 0's reports through its agent, and rank 1's straight to the server.
func (s *site) testOutages(t *testing.T) {
	const address, steps = "outages@example.org", 120
	route := fmt.Sprintf(`if [ "$SLURM_PROCID" = 0 ]; then %s else %s fi; `, s.atSocket(), s.withToken(t))
	j := s.submit(t, 2, route+"exec "+s.python("ddp.py", "$DIR", address))
	j.train(t, 1)
	usual := j.train(t, steps)
	keepsPace := func(outage string) {
		t.Helper()
		// A step mostly sleeps, so a busy machine hardly moves the median. One call that waited would multiply it.
		if pace := j.train(t, steps); pace > 1.5*usual {
			t.Errorf("with the server %s a step takes %.3f s, against %.3f s", outage, pace, usual)
		}
	}

	must(t, s.server.Signal(syscall.SIGSTOP))
	keepsPace("slow")
	s.server.Stop(syscall.SIGKILL)
	j.touch(t, "nan")
	firstNaN := int64(len(j.stepTimes(t)))
	keepsPace("down")

	listener, err := net.Listen("tcp", strings.TrimPrefix(s.URL, "http://"))
	must(t, err)
	refuser := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "no backend", http.StatusServiceUnavailable)
	})}
	go func() { _ = refuser.Serve(listener) }() // It ends with Close.
	keepsPace("refusing")
	must(t, refuser.Close())

	s.server = s.Serve(t)
	if f := s.awaitMail(t, address, j.id, "loss_nonfinite"); f.OnsetStep == nil || *f.OnsetStep > firstNaN+5 {
		t.Errorf("the steps from %d on, made during the outage, did not arrive: %+v", firstNaN, f)
	}
	// Long enough for a rank that had not resumed to be missed.
	j.train(t, 4*steps)
	for _, f := range s.findings(t, j.id) {
		if f.Kind == "training_stalled" || f.Kind == "telemetry_lost" || f.Kind == "training_crashed" {
			t.Errorf("the outage was blamed on the job: %+v", f)
		}
	}
	if warnings := strings.Count(j.read("out"), "jobwatch:"); warnings > 2 {
		t.Errorf("two ranks warned %d times", warnings)
	}
}

func (j job) stepTimes(t *testing.T) (times []float64) {
	for line := range strings.Lines(j.read("steps0")) {
		if text, whole := strings.CutSuffix(line, "\n"); whole {
			seconds, err := strconv.ParseFloat(text, 64)
			must(t, err)
			times = append(times, seconds)
		}
	}
	return times
}

// train waits for some more steps, and returns their median time in seconds.
func (j job) train(t *testing.T, steps int) float64 {
	t.Helper()
	times := j.stepTimes(t)
	from := len(times)
	lab.Await(t, fmt.Sprint(steps, " more steps"), func() bool {
		times = j.stepTimes(t)
		return len(times) > from+steps
	})
	var gaps []float64
	for i := from + 1; i < len(times); i++ {
		gaps = append(gaps, times[i]-times[i-1])
	}
	slices.Sort(gaps)
	return gaps[len(gaps)/2]
}
