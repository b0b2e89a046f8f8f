// Package slurm reads Slurm's jobs: live from squeue or slurmrestd, and saved from those, scontrol and sacct.
package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// record is a job in Slurm's own terms, whichever tool printed it. The embedded Job has the fields that need no work.
type record struct {
	scheduler.Job
	// states mixes one base state with flags.
	states    []string
	nodeList  string
	arrayTask string
	// hetJob and hetOffset are the two parts of an id such as 88+1.
	hetJob, hetOffset string
	// gres has the GRES of each node in nodeList, and details has it for lists of nodes.
	gres    []string
	details []nodeDetail
	// tres is what was allocated or asked for, such as cpu=8,gres/gpu=2.
	tres    string
	workDir string
	// defaultLog is set when an empty Stdout means Slurm's default name.
	defaultLog bool
	accounting bool
	// expandedOut and expandedErr are Slurm's own expansions of Stdout and Stderr, which it gives from 24.05.
	expandedOut, expandedErr string
	// submitLine is the command that made the job. The controller keeps it only in recent releases.
	submitLine string
	// suspended is the time that did not count against the limit.
	suspended time.Duration
}

// states is in order of precedence: a base state comes before the flags that older releases print in its place.
var states = []struct {
	words string
	state event.State
}{
	{"COMPLETED", event.StateCompleted},
	{"CANCELLED REVOKED", event.StateCancelled},
	{"FAILED OUT_OF_MEMORY", event.StateFailed},
	{"TIMEOUT DEADLINE", event.StateTimeout},
	{"NODE_FAIL BOOT_FAIL", event.StateNodeFail},
	{"PREEMPTED", event.StatePreempted},
	{"PENDING", event.StatePending},
	{"SUSPENDED STOPPED", event.StateSuspended},
	{"RUNNING CONFIGURING RESIZING SIGNALING", event.StateRunning},
	{"REQUEUED REQUEUE_HOLD REQUEUE_FED SPECIAL_EXIT RESV_DEL_HOLD", event.StatePending},
}

// warningSignal is sbatch's option for a signal before the limit, on which a job saves and requeues itself.
var warningSignal = regexp.MustCompile(`^(\S*/)?sbatch (.* )?--signal[= ]`)

// job finishes the record.
func (r *record) job(nodes *nodeResolver) (scheduler.Job, error) {
	if r.ID == "" || strings.Trim(r.ID, "0123456789_+") != "" || len(r.ID) > event.MaxNameBytes {
		return scheduler.Job{}, errors.New("an entry has no job id")
	}
	if err := cmp.Or(r.readState(), nodes.place(r)); err != nil {
		return scheduler.Job{ID: r.ID}, fmt.Errorf("job %s: %w", r.ID, err)
	}
	if r.Array == "0" {
		r.Array = ""
	}
	if r.Array != "" && isNumber(r.arrayTask) {
		r.alias(r.Array + "_" + r.arrayTask)
	}
	if r.hetJob != "" && r.hetJob != "0" {
		r.alias(r.hetJob + "+" + cmp.Or(r.hetOffset, "0"))
	}
	if r.MailUser == r.User {
		r.MailUser = "" // Slurm's default, which is no address.
	}
	if strings.HasPrefix(r.Reason, "JobHeld") || strings.HasPrefix(r.Reason, "Dependency") {
		r.Eligible = time.Time{}
	}
	r.Chained = warningSignal.MatchString(r.submitLine)
	r.expandLogs()
	switch {
	case !r.accounting && !r.State.Ended():
		// Until the job ends, the controller's end time is its deadline.
		r.Deadline = r.Ended
	case r.Limit > 0:
		r.Deadline = r.Started.Add(r.Limit).Add(r.suspended)
	}
	r.Normalise()
	return r.Job, nil
}

// suspendedBefore is how long a job was suspended, from when the controller last suspended or resumed it, and how long it had run by then.
func suspendedBefore(started, changed time.Time, ran time.Duration) time.Duration {
	if changed.IsZero() {
		return 0
	}
	return max(0, changed.Sub(started)-ran)
}

func minutes(n number) time.Duration {
	return min(time.Duration(n.value), scheduler.Unlimited/time.Minute) * time.Minute
}

func (r *record) alias(id string) {
	if id != r.ID {
		r.Aliases = append(r.Aliases, id)
	}
}

func (r *record) has(word string) bool { return slices.Contains(r.states, word) }

func (r *record) readState() error {
	if r.Reason == "None" {
		r.Reason = ""
	}
	for _, row := range states {
		if slices.ContainsFunc(strings.Fields(row.words), r.has) {
			r.State = row.state
			break
		}
	}
	switch {
	case r.accounting && r.has("REQUEUED"):
		// For a requeued job the controller shows the next run, as pending. Accounting shows the run that ended.
		r.State, r.Reason = event.StateRequeued, ""
	case r.has("OUT_OF_MEMORY"):
		r.Reason = "OutOfMemory"
	case r.accounting && r.State != event.StatePending:
		r.Reason = "" // The accounts keep the last reason for waiting.
	case r.has("CONFIGURING"):
		r.Started = time.Time{} // Slurm resets it once the nodes have booted.
	case r.State == "" && (r.has("COMPLETING") || r.has("STAGE_OUT")):
		r.State, r.Finishing = event.StateCompleted, true
		if r.Reason == "TimeLimit" {
			r.State = event.StateTimeout
		}
	}
	if r.State == "" {
		return fmt.Errorf("unknown state %.40q", strings.Join(r.states, "+"))
	}
	return nil
}

func isNumber(s string) bool {
	_, err := strconv.ParseUint(s, 10, 32)
	return err == nil
}

// exitCode follows the shell's convention: 128 plus the signal's number for a job that a signal ended.
func exitCode(code, signal int) int {
	if code == 0 && signal > 0 {
		return 128 + signal
	}
	return code
}

const (
	maxPathBytes = 4096
	// maxPadding is the widest number that Slurm writes.
	maxPadding = 10
	// noTask is what %a becomes outside an array.
	noTask = "4294967294"
)

var (
	specifier = regexp.MustCompile(`%(\d*)([%AabJjNnrSstux])`)
	// newSpecifier is one that only some releases know, as %r and %S from 25.11.
	newSpecifier = regexp.MustCompile(`%\d*[^%\dAabJjNnstux]`)
)

func (r *record) expandLogs() {
	if r.Stdout == "" && r.defaultLog {
		r.Stdout = "slurm-%j.out"
		if r.Array != "" {
			r.Stdout = "slurm-%A_%a.out"
		}
	}
	if r.Stderr == "" {
		r.Stderr, r.expandedErr = r.Stdout, r.expandedOut
	}
	r.Stdout, r.Stderr = r.logPath(r.bestOf(r.Stdout, r.expandedOut)), r.logPath(r.bestOf(r.Stderr, r.expandedErr))
}

// bestOf prefers Slurm's expansion of a pattern whose meaning depends on the release. Slurm can only guess
// the host's name, and the task of a job that has not started.
func (r *record) bestOf(pattern, expanded string) string {
	guessed := strings.Contains(pattern, "%N") || r.State == event.StatePending
	if expanded == "" || pattern != "" && (guessed || !newSpecifier.MatchString(pattern)) {
		return pattern
	}
	return strings.ReplaceAll(expanded, "%", "%%")
}

// logPath turns one of sbatch's file name patterns into an absolute path, or into nothing if there is no file.
func (r *record) logPath(pattern string) string {
	if pattern == "" || len(pattern) > maxPathBytes || strings.EqualFold(pattern, "none") {
		return ""
	}
	// A backslash anywhere turns the patterns off.
	name := strings.ReplaceAll(pattern, `\`, "")
	if name == pattern {
		name = specifier.ReplaceAllStringFunc(pattern, r.expand)
	}
	if !path.IsAbs(name) {
		name = path.Join(r.workDir, name)
	}
	if !path.IsAbs(name) || name == "/dev/null" || len(name) > maxPathBytes {
		return ""
	}
	return name
}

func (r *record) expand(spec string) string {
	width, _ := strconv.Atoi(spec[1 : len(spec)-1])
	padded := func(number string) string {
		if !isNumber(number) {
			return "*"
		}
		return strings.Repeat("0", max(0, min(width, maxPadding)-len(number))) + number
	}
	task := r.arrayTask
	if r.Array == "" {
		task = noTask
	}
	switch spec[len(spec)-1] {
	case '%':
		return "%"
	case 'j':
		return padded(r.ID)
	case 'J':
		return padded(r.ID) + "*" // Releases differ on whether the batch step is named.
	case 'A':
		return padded(cmp.Or(r.Array, r.ID))
	case 'a':
		return padded(task)
	case 'b':
		return padded(task[max(0, len(task)-1):])
	case 'n', 't':
		return padded("0")
	case 'r':
		return padded(strconv.Itoa(r.Attempt))
	case 'u':
		return cmp.Or(r.User, "*")
	case 'x':
		return cmp.Or(r.Name[:min(len(r.Name), maxPathBytes)], "*")
	}
	return "*" // %N is the batch host's own name, %s varies like %J, and %S is an id that only Slurm knows.
}
