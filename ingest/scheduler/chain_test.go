package scheduler_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/pbs"
	"github.com/jobwatch-hpc/jobwatch/ingest/slurm"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func chained(events []event.Event) string {
	var ids []string
	for _, e := range events {
		if e.Spec != nil && e.Spec.Chained {
			ids = append(ids, e.Job)
		}
	}
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

// The dependencies are as Slurm 22.05 prints them. Job 7 runs for an hour, as "train-1" of u1.
func TestAWaitingSuccessorMakesAChain(t *testing.T) {
	for _, next := range []struct {
		dependency, name, user, reason string
		minutes                        int
		want                           string
	}{
		{dependency: "afterany:7(unfulfilled)", name: "resume", want: "7"},
		{dependency: "afternotok:7(unfulfilled)", name: "resume", want: "7"},
		{dependency: "afterok:3(unfulfilled),afterany:5(unfulfilled)?afterany:7(unfulfilled)", name: "resume", want: "7"},
		{dependency: "afterok:7(unfulfilled)", name: "train-2", want: "7"},
		{dependency: "afterany:7(unfulfilled)", name: "train-2", minutes: 5, want: "7"},
		{dependency: "singleton(unfulfilled)", name: "train-1", want: "7"},
		{dependency: "singleton(unfulfilled)", name: "train-2"},
		{dependency: "singleton(unfulfilled)", name: "train-1", user: "u2"},
		{dependency: "afterany:7(unfulfilled)", name: "train-2", user: "u2"},
		{dependency: "afterany:77(unfulfilled)", name: "train-2"},
		{dependency: "afterok:7(unfulfilled)", name: "evaluate"},
		{dependency: "afterany:7(unfulfilled)", name: "clean", minutes: 5},
		{dependency: "after:7+90(unfulfilled)", name: "train-2"},
		{dependency: "afterany:7(unfulfilled),afterok:3(failed)", name: "train-2", reason: "DependencyNeverSatisfied"},
		{name: "train-1"},
	} {
		facts := []any{next.name, cmp.Or(next.user, "u1"), cmp.Or(next.reason, "Dependency"), next.dependency, cmp.Or(next.minutes, 60)}
		for _, shape := range []string{
			`{"jobs":[{"job_id":7,"name":"train-1","user_name":"u1","job_state":"RUNNING","time_limit":60},
				{"job_id":8,"name":%q,"user_name":%q,"job_state":"PENDING","state_reason":%q,"dependency":%q,"time_limit":%d}]}`,
			"JobId=7 JobName=train-1\n UserId=u1(1)\n JobState=RUNNING Dependency=(null) TimeLimit=01:00:00\n" +
				"JobId=8 JobName=%s\n UserId=%s(2)\n JobState=PENDING Reason=%s Dependency=%s TimeLimit=00:%02d:00\n",
		} {
			text := fmt.Sprintf(shape, facts...)
			if got := chained(ingesttest.Read(t, text, slurm.Formats(slurm.Settings{})...).Events); got != next.want {
				t.Errorf("%s\ngave %q", text, got)
			}
		}
	}
}

func TestArraysSignalsAndPBSMakeChains(t *testing.T) {
	const (
		task    = "JobId=10 ArrayJobId=5 ArrayTaskId=1 ArrayTaskThrottle=%d JobName=a\n JobState=RUNNING\n"
		rest    = "JobId=5 ArrayJobId=5 ArrayTaskId=2-3%%%[1]d ArrayTaskThrottle=%[1]d JobName=a\n JobState=PENDING\n"
		after   = "JobId=11 JobName=b\n JobState=PENDING Dependency=afterany:%s(unfulfilled)\n"
		wrapped = "JobId=1 JobName=wrap\n JobState=RUNNING\nJobId=2 JobName=wrap\n JobState=PENDING Dependency=afterok:1(unfulfilled)\n"
		held    = "Job Id: 7.s\n    job_state = R\n\nJob Id: 8.s\n    job_state = H\n    depend = %s:6.s@s.example.org:7.s@s.example.org,beforeany:9.s\n"
		array   = "Job Id: 7[].s\n    job_state = B\n    max_run_subjobs = %d\nJob Id: 7[1].s\n    job_state = R\nJob Id: 7[2].s\n    job_state = Q\n"
	)
	for text, want := range map[string]string{
		fmt.Sprintf(task+rest, 1):         "10",
		fmt.Sprintf(task+rest, 2):         "",
		fmt.Sprintf(task, 1):              "",
		fmt.Sprintf(task+after, 0, "5_1"): "10",
		fmt.Sprintf(task+after, 0, "5_*"): "10",
		fmt.Sprintf(task+after, 0, "5_2"): "",
		wrapped:                           "",
		fmt.Sprintf(held, "afterany"):     "7.s",
		fmt.Sprintf(held, "afterok"):      "",
		fmt.Sprintf(array, 1):             "7[1].s",
		fmt.Sprintf(array, 4):             "",
		`{"jobs":[{"job_id":1,"job_state":["RUNNING"],"submit_line":"sbatch -N2 --signal=B:USR1@90 a.sh"},{"job_id":2,"job_state":["RUNNING"],"submit_line":"sbatch a.sh --signal-ratio 3"}]}`: "1",
	} {
		got := ingesttest.Read(t, text, append(slurm.Formats(slurm.Settings{}), pbs.Formats()...)...)
		if ids := chained(got.Events); ids != want || len(got.Problems) > 0 {
			t.Errorf("%s\ngave %q, %v", text, ids, got.Problems)
		}
	}
}

func TestASuccessorThatComesLaterIsNewsOfTheRunningJob(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		c.list(running)
		if got := chained(c.list(running, job{id: "8", state: "pending", after: "afterany:7"}).Events); got != "7" {
			c.Errorf("got %q", got)
		}
	})
}
