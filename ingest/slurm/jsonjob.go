package slurm

import (
	"cmp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// jsonJob has the fields of both shapes of job: the controller's and the accounts'.
type jsonJob struct {
	ID        number `json:"job_id"`
	Restarts  number `json:"restart_cnt"`
	Name      string
	Account   string
	Partition string
	Nodes     string
	Comment   comment
	Exit      exit   `json:"exit_code"`
	Expanded  string `json:"stdout_expanded"`
	queuedJob
	accountedJob
}

// queuedJob is what only squeue, scontrol and slurmrestd's /slurm paths have.
type queuedJob struct {
	States    words    `json:"job_state"`
	Reason    string   `json:"state_reason"`
	UserName  string   `json:"user_name"`
	UID       number   `json:"user_id"`
	MailUser  string   `json:"mail_user"`
	ArrayJob  number   `json:"array_job_id"`
	ArrayTask number   `json:"array_task_id"`
	HetJob    number   `json:"het_job_id"`
	HetOffset number   `json:"het_job_offset"`
	Submitted number   `json:"submit_time"`
	Eligible  number   `json:"eligible_time"`
	Started   number   `json:"start_time"`
	Ended     number   `json:"end_time"`
	GRES      []string `json:"gres_detail"`
	Allocated string   `json:"tres_alloc_str"`
	Requested string   `json:"tres_req_str"`
	Batch     bool     `json:"batch_flag"`
	Output    string   `json:"standard_output"`
	Error     string   `json:"standard_error"`
	Directory string   `json:"current_working_directory"`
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
	Time struct{ Submission, Start, End number }
	TRES struct {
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
			Stdout:    cmp.Or(j.Output, j.Stdout, j.Expanded),
			Stderr:    cmp.Or(j.Error, j.Stderr),
		}},
		states:     strings.FieldsFunc(strings.Join(append(j.States, j.State.Current...), " "), notInWord),
		nodeList:   j.Nodes,
		arrayTask:  cmp.Or(j.ArrayTask, j.Array.Task).String(),
		hetJob:     cmp.Or(j.HetJob, j.Het.Job).String(),
		hetOffset:  cmp.Or(j.HetOffset, j.Het.Offset).String(),
		gres:       j.GRES,
		tres:       cmp.Or(j.Allocated, j.Requested, j.accountedTRES()),
		workDir:    cmp.Or(j.Directory, j.WorkDir),
		defaultLog: j.Batch,
		accounting: len(j.State.Current) > 0,
	}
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
