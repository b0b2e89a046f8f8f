package slurm

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// jsonJob has the fields of both shapes of job: the controller's and the accounts'.
type jsonJob struct {
	ID          number `json:"job_id"`
	Restarts    number `json:"restart_cnt"`
	Name        string
	Account     string
	Partition   string
	QOS         string
	Nodes       string
	Comment     comment
	Exit        exit   `json:"exit_code"`
	ExpandedOut string `json:"stdout_expanded"`
	ExpandedErr string `json:"stderr_expanded"`
	SubmitLine  string `json:"submit_line"`
	queuedJob
	accountedJob
}

// queuedJob is what only squeue, scontrol and slurmrestd's /slurm paths have.
type queuedJob struct {
	States     words    `json:"job_state"`
	Reason     string   `json:"state_reason"`
	UserName   string   `json:"user_name"`
	UID        number   `json:"user_id"`
	MailUser   string   `json:"mail_user"`
	ArrayJob   number   `json:"array_job_id"`
	ArrayTask  number   `json:"array_task_id"`
	Throttle   number   `json:"array_max_tasks"`
	Dependency string   `json:"dependency"`
	HetJob     number   `json:"het_job_id"`
	HetOffset  number   `json:"het_job_offset"`
	Submitted  number   `json:"submit_time"`
	Eligible   number   `json:"eligible_time"`
	Started    number   `json:"start_time"`
	Ended      number   `json:"end_time"`
	GRES       []string `json:"gres_detail"`
	Allocated  string   `json:"tres_alloc_str"`
	Requested  string   `json:"tres_req_str"`
	Limit      number   `json:"time_limit"`
	Suspended  number   `json:"suspend_time"`
	RanBefore  number   `json:"pre_sus_time"`
	Batch      *bool    `json:"batch_flag"`
	Output     string   `json:"standard_output"`
	Error      string   `json:"standard_error"`
	Directory  string   `json:"current_working_directory"`
}

// accountedJob is what only sacct and the /slurmdb paths have.
type accountedJob struct {
	State struct {
		Current words
		Reason  string
	}
	User  string
	Array struct {
		Job  number `json:"job_id"`
		Task number `json:"task_id"`
	}
	Het struct {
		Job    number `json:"job_id"`
		Offset number `json:"job_offset"`
	}
	Time  struct{ Submission, Start, End, Limit, Suspended number }
	Steps []struct{ Step struct{ Name string } }
	TRES  struct {
		Allocated, Requested []struct {
			Type, Name string
			Count      number
		}
	}
	Stdout, Stderr string
	WorkDir        string `json:"working_directory"`
}

func (j *jsonJob) record() record {
	r := record{
		Job: scheduler.Job{ID: j.ID.String(), Attempt: int(j.Restarts.value), Eligible: j.Eligible.time(), JobSpec: event.JobSpec{
			Name: j.Name, Account: j.Account, Partition: j.Partition, Comment: j.Comment.Job, MailUser: j.MailUser, ExitCode: int(j.Exit),
			User:      cmp.Or(j.UserName, j.User),
			Reason:    cmp.Or(j.Reason, j.State.Reason),
			Array:     cmp.Or(j.ArrayJob, j.Array.Job).String(),
			Submitted: cmp.Or(j.Submitted, j.Time.Submission).time(),
			Started:   cmp.Or(j.Started, j.Time.Start).time(),
			Ended:     cmp.Or(j.Ended, j.Time.End).time(),
			Stdout:    cmp.Or(j.Output, j.Stdout),
			Stderr:    cmp.Or(j.Error, j.Stderr),
			QOS:       j.QOS, Interactive: j.Batch != nil && !*j.Batch,
		}},
		states:     strings.FieldsFunc(strings.Join(append(j.States, j.State.Current...), " "), notInWord),
		nodeList:   j.Nodes,
		arrayTask:  cmp.Or(j.ArrayTask, j.Array.Task).String(),
		hetJob:     cmp.Or(j.HetJob, j.Het.Job).String(),
		hetOffset:  cmp.Or(j.HetOffset, j.Het.Offset).String(),
		gres:       j.GRES,
		tres:       cmp.Or(j.Allocated, j.Requested, j.accountedTRES()),
		workDir:    cmp.Or(j.Directory, j.WorkDir),
		defaultLog: j.Batch != nil && *j.Batch,
		submitLine: j.SubmitLine,
		accounting: len(j.State.Current) > 0,
	}
	r.expandedOut, r.expandedErr = j.ExpandedOut, j.ExpandedErr
	r.Limit, r.Dependency, r.OneAtATime = minutes(cmp.Or(j.Limit, j.Time.Limit)), j.Dependency, j.Throttle.value == 1
	r.suspended = cmp.Or(j.Time.Suspended.seconds(), suspendedBefore(r.Started, j.Suspended.time(), j.RanBefore.seconds()))
	if j.UID.set {
		r.UID = new(int(j.UID.value))
	}
	return r
}

func (j *accountedJob) accountedTRES() string {
	items := j.TRES.Allocated
	if len(items) == 0 {
		items = j.TRES.Requested
	}
	var tres []string
	for _, item := range items {
		tres = append(tres, item.Type+"/"+item.Name+"="+item.Count.String())
	}
	return strings.Join(tres, ",")
}

func notInWord(r rune) bool { return r != '_' && (r < 'A' || r > 'Z') }

// Slurm's releases give one field different JSON types, so these types take whichever comes.

// number is 7, "7", null, or {"set":true,"infinite":false,"number":7}.
type number struct {
	value int64
	set   bool
}

// Slurm's markers for "no value" and "infinite", where a release lets them through.
const noValue, infinite = 0xfffffffe, 0xffffffff

func (n *number) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		var wrapped struct {
			Set, Infinite bool
			Number        number
		}
		err := json.Unmarshal(data, &wrapped)
		if wrapped.Set && !wrapped.Infinite {
			*n = wrapped.Number
		}
		return err
	}
	value, err := strconv.ParseFloat(strings.Trim(string(data), `"`), 64)
	if err == nil && value >= 0 && value < 1<<33 && value != noValue && value != infinite {
		*n = number{int64(value), true}
	}
	return nil
}

func (n number) String() string {
	if !n.set {
		return ""
	}
	return strconv.FormatInt(n.value, 10)
}

func (n number) time() time.Time {
	if n.value == 0 || n.value > noValue {
		return time.Time{}
	}
	return time.Unix(n.value, 0).UTC()
}

func (n number) seconds() time.Duration { return time.Duration(n.value) * time.Second }

// words is a list of strings, or one string.
type words []string

func (w *words) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]string)(w))
	}
	*w = make(words, 1)
	return json.Unmarshal(data, &(*w)[0])
}

// comment is a string from the controller, and {"job": string} in the accounts.
type comment struct{ Job string }

func (c *comment) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, (*struct{ Job string })(c))
	}
	return json.Unmarshal(data, &c.Job)
}

// exit is a wait status, or an object that has taken one apart.
type exit int

func (e *exit) UnmarshalJSON(data []byte) error {
	var parts struct {
		Code   *number `json:"return_code"`
		Signal struct {
			ID    number
			OldID number `json:"signal_id"`
		}
	}
	if json.Unmarshal(data, &parts) == nil && parts.Code != nil {
		*e = exit(exitCode(int(parts.Code.value), int(max(parts.Signal.ID.value, parts.Signal.OldID.value))))
		return nil
	}
	var status number
	err := status.UnmarshalJSON(data)
	*e = exit(exitCode(int(status.value>>8&0xff), int(status.value&0x7f)))
	return err
}
