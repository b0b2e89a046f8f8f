// Package pbs reads the jobs of OpenPBS, PBS Professional and Torque from qstat -f, as JSON or as text.
package pbs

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

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// entry is one job's attributes, by lower-case name. A nested one is named like resource_list.ngpus.
type entry struct {
	id         string
	line       int
	attributes map[string]string
}

var (
	// jobID is 12, 12.server, or 12[3].server for a task of the array 12[].server.
	jobID = regexp.MustCompile(`^(\d+)(\[(\d*)\])?([.@][\w.@:-]{1,200})?$`)
	ngpus = regexp.MustCompile(`\bngpus=(\d{1,4})\b`)
	// optionI is qsub's -I, alone or joined to other options that take no value.
	optionI  = regexp.MustCompile(` -[VXx]*I[VXx]*( |$)`)
	terminal = regexp.MustCompile(`(^|:)/dev/pts/`)
	heldGPU  = regexp.MustCompile(`([\w.-]+)-gpu/(\d+)`)
)

// set keeps an attribute's first value, because a user's text further down can imitate any attribute.
func (e *entry) set(name, value string) {
	name = strings.ToLower(name)
	if e.attributes[name] == "" && !strings.HasPrefix(name, "variable_list") {
		e.attributes[name] = value
	}
}

func (e *entry) get(names ...string) string {
	for _, name := range names {
		if value := strings.TrimSpace(e.attributes[name]); value != "" {
			return value
		}
	}
	return ""
}

func (e *entry) count(names ...string) int {
	n, _ := strconv.ParseUint(e.get(names...), 10, 24)
	return int(n)
}

// time reads ctime's format, or seconds since 1970.
func (e *entry) time(zone *time.Location, names ...string) time.Time {
	text := strings.Join(strings.Fields(e.get(names...)), " ")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil && seconds > 0 {
		return time.Unix(int64(seconds), 0).UTC()
	}
	at, err := time.ParseInLocation("Mon Jan 2 15:04:05 2006", text, zone)
	if err != nil || at.Year() < 1970 || at.Year() > 2200 {
		return time.Time{}
	}
	return at.UTC()
}

// jobs leaves out an array's own entry where its tasks are listed.
func jobs(entries []*entry, file ingest.File) []scheduler.Job {
	all := make([]scheduler.Job, len(entries))
	hasTasks, oneAtATime := map[string]bool{}, map[string]bool{}
	for i, e := range entries {
		var err error
		if all[i], err = e.job(file.Location()); err != nil {
			all[i].Err = file.Errorf(e.line, "job %.60s: %w", e.id, err)
		}
		if all[i].Array != all[i].ID {
			hasTasks[all[i].Array] = true
		} else {
			oneAtATime[all[i].ID] = all[i].OneAtATime
		}
	}
	for i := range all {
		all[i].OneAtATime = all[i].OneAtATime || oneAtATime[all[i].Array]
	}
	return slices.DeleteFunc(all, func(j scheduler.Job) bool { return j.Err == nil && hasTasks[j.ID] })
}

func (e *entry) job(zone *time.Location) (scheduler.Job, error) {
	id := jobID.FindStringSubmatch(e.id)
	if id == nil {
		return scheduler.Job{}, errors.New("that is not a job id")
	}
	owner, _, _ := strings.Cut(e.get("job_owner"), "@")
	job := scheduler.Job{ID: e.id, JobSpec: event.JobSpec{
		Name: e.get("job_name"), User: cmp.Or(e.get("euser"), owner), Partition: e.get("queue"), MailUser: e.get("mail_users"),
		Account: cmp.Or(strings.TrimPrefix(e.get("project"), "_pbs_project_default"), e.get("account_name")),
		QOS:     e.get("resource_list.qos"), Interactive: e.interactive(),
		Submitted: e.time(zone, "ctime", "qtime"),
		Started:   e.time(zone, "stime", "start_time"),
		Ended:     e.time(zone, "obittime", "comp_time", "history_timestamp"),
	}}
	if id[4] != "" {
		job.Aliases = []string{id[1] + id[2]}
	}
	if id[2] != "" {
		job.Array = id[1] + "[]" + id[4]
	}
	if err := e.readState(&job); err != nil {
		return scheduler.Job{ID: e.id}, err
	}
	job.Attempt = e.count("run_count", "start_count")
	if job.State != event.StatePending {
		job.Attempt = max(0, job.Attempt-1)
	}
	if e.get("job_state") == "Q" {
		job.Eligible = e.time(zone, "etime")
	}
	e.readNodes(&job)
	if job.Array != job.ID {
		e.readLogs(&job, id[3])
	}
	limit, used := e.duration("resource_list.walltime"), e.duration("resources_used.walltime")
	job.Limit, job.Deadline = limit, job.Started.Add(limit)
	job.Dependency, job.OneAtATime = e.get("depend"), e.count("max_run_subjobs", "slot_limit") == 1
	if used > 0 {
		job.Remaining = limit - used
	}
	job.Normalise()
	job.AllowForSuspension(e.time(zone, "mtime"))
	return job, nil
}

// interactive also looks at qsub's options and the output's path, because PBS may show the attribute only to operators.
func (e *entry) interactive() bool {
	// Some releases print the port on which qsub listens.
	flagged := strings.EqualFold(e.get("interactive"), "true") || e.count("interactive") > 0
	options, _, _ := strings.Cut(" "+e.get("submit_arguments", "submit_args"), " -- ")
	return flagged || optionI.MatchString(options) || terminal.MatchString(e.get("output_path"))
}

func (e *entry) readNodes(job *scheduler.Job) {
	// A host comes once for each chunk: n1/0*8+n1/1*8+n2/0*8.
	for chunk := range strings.FieldsFuncSeq(e.get("exec_host"), func(r rune) bool { return r == '+' }) {
		if job.Nodes == nil {
			job.Nodes = map[string][]string{}
		}
		host, _, _ := strings.Cut(chunk, "/")
		job.Nodes[host] = []string{}
	}
	listed := 0
	// Only Torque says which GPUs.
	for _, match := range heldGPU.FindAllStringSubmatch(e.get("exec_gpus"), -1) {
		if held, ok := job.Nodes[match[1]]; ok {
			job.Nodes[match[1]] = append(held, match[2])
			listed++
		}
	}
	for _, match := range ngpus.FindAllStringSubmatch(e.get("exec_vnode"), -1) {
		n, _ := strconv.Atoi(match[1])
		job.GPUCount += n
	}
	job.GPUCount = cmp.Or(job.GPUCount, listed, e.count("resource_list.ngpus"))
}

func (e *entry) readLogs(job *scheduler.Job, task string) {
	file := func(attribute, ending string) string {
		name := e.get(attribute)
		if !path.IsAbs(name) {
			_, name, _ = strings.Cut(name, ":")
		}
		if strings.HasSuffix(name, "/") {
			name += job.ID + ending
		}
		if !path.IsAbs(name) || strings.HasPrefix(name, "/dev/null") || strings.HasPrefix(name, "/dev/pts/") {
			return ""
		}
		return strings.ReplaceAll(name, "^array_index^", task)
	}
	job.Stdout, job.Stderr = file("output_path", ".OU"), file("error_path", ".ER")
	switch e.get("join_path") {
	case "oe":
		job.Stderr = job.Stdout
	case "eo":
		job.Stdout = job.Stderr
	}
}

func (e *entry) readState(job *scheduler.Job) error {
	switch letter := e.get("job_state"); letter {
	case "Q", "T", "H", "W":
		job.State, job.Reason = event.StatePending, e.pendingReason(letter)
	case "R", "B":
		job.State = event.StateRunning
	case "S", "U":
		job.State = event.StateSuspended
	case "M":
		job.State, job.Reason = event.StateCancelled, "Moved"
	case "E", "F", "X", "C":
		e.readOutcome(job, letter)
	default:
		return fmt.Errorf("job_state is %.20q, which is not a state", letter)
	}
	return nil
}

// The exit statuses that PBS sets itself. One above bySignal is bySignal plus a signal's number.
const (
	bySignal           = 256
	terminated, killed = bySignal + 15, bySignal + 9
	overWalltime       = -29
	overMemory         = -27
	overVirtualMemory  = -26
	sisterFailed       = -14
	motherFailed       = -20
	rerun              = -11
)

// The substates of a job that waits in state E to be run again, of one that qdel ended, and of one that ended badly by itself.
const firstRerunSubstate, lastRerunSubstate, substateDeleted, substateFailed = 60, 63, 91, 93

// pendingReason uses Slurm's words where they fit. Only the server can write a job's comment.
func (e *entry) pendingReason(letter string) string {
	comment := e.get("comment")
	switch {
	case letter == "W":
		return "BeginTime"
	case letter == "H" && e.get("depend") != "" && e.get("hold_types") == "s":
		return "Dependency"
	case letter == "H":
		return "JobHeld"
	case strings.HasPrefix(comment, "Can Never Run"):
		return "CanNeverRun" + strings.TrimPrefix(comment, "Can Never Run")
	case strings.HasPrefix(comment, "Job run at"):
		return ""
	}
	return strings.TrimPrefix(comment, "Not Running: ")
}

func (e *entry) readOutcome(job *scheduler.Job, letter string) {
	status, err := strconv.Atoi(e.get("exit_status"))
	job.ExitCode = status
	if status > bySignal {
		job.ExitCode = 128 + status - bySignal
	}
	substate := e.count("substate")
	// qdel signals a job, but so does the kernel when memory runs out. Only the history's substate tells which it was.
	stopped := (status == terminated || status == killed) && substate != substateFailed
	switch {
	case status == sisterFailed, status == motherFailed, err != nil && substate == substateFailed && !job.Started.IsZero():
		job.State = event.StateNodeFail
	case substate >= firstRerunSubstate && substate <= lastRerunSubstate, substate == 0 && letter == "E" && status == rerun && !e.outOfTime():
		job.State, job.ExitCode = event.StateRequeued, 0
	case status == overWalltime, status != 0 && e.outOfTime():
		job.State, job.Reason = event.StateTimeout, "TimeLimit"
	case status == overMemory, status == overVirtualMemory:
		job.State, job.Reason = event.StateFailed, "OutOfMemory"
	case stopped, substate == substateDeleted, err != nil && letter == "F" && job.Started.IsZero():
		job.State, job.Finishing = event.StateCancelled, stopped && letter == "E"
	case status != 0:
		job.State = event.StateFailed
	default:
		job.State, job.Finishing = event.StateCompleted, err != nil && letter == "E"
	}
}

func (e *entry) outOfTime() bool {
	limit := e.duration("resource_list.walltime")
	return limit > 0 && e.duration("resources_used.walltime") >= limit
}

func (e *entry) duration(name string) time.Duration { return scheduler.ParseDuration(e.get(name)) }
