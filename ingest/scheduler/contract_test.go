package scheduler_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/pbs"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/ingest/slurm"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var start = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

// job is a job in neither scheduler's terms. Its times are minutes after start.
type job struct {
	id, state, node, after  string
	attempt, queued, begins int
}

func minute(n int) int64 { return start.Unix() + int64(n)*60 }

func slurmJSON(jobs []job) string {
	var entries []string
	for _, j := range jobs {
		entries = append(entries, fmt.Sprintf(`{"job_id":%s,"job_state":[%q],"nodes":%q,"restart_cnt":%d,"user_name":"u1","account":"vision",`+
			`"partition":"gpu","submit_time":%d,"eligible_time":%[5]d,"start_time":%d,"dependency":%q}`,
			j.id, strings.ToUpper(j.state), j.node, j.attempt, minute(j.queued), minute(j.begins), j.after))
	}
	return `{"errors":[],"jobs":[` + strings.Join(entries, ",") + "]}\n"
}

func pbsAttributes(j job) [][2]string {
	runs := j.attempt + 1
	if j.state == "pending" {
		runs--
	}
	attributes := [][2]string{
		{"job_state", cmp.Or(map[string]string{"pending": "Q", "running": "R", "failed": "F", "completing": "E"}[j.state], "?")},
		{"Job_Owner", "u1@login"}, {"project", "vision"}, {"queue", "gpu"}, {"depend", j.after}, {"exec_host", j.node + "/0*8"}, {"run_count", fmt.Sprint(runs)},
		{"ctime", fmt.Sprint(minute(j.queued))}, {"etime", fmt.Sprint(minute(j.queued))}, {"stime", fmt.Sprint(minute(j.begins))},
	}
	if j.state == "failed" {
		attributes = append(attributes, [2]string{"Exit_status", "1"})
	}
	return attributes
}

func pbsJSON(jobs []job) string {
	var entries []string
	for _, j := range jobs {
		var members []string
		for _, a := range pbsAttributes(j) {
			members = append(members, fmt.Sprintf("%q:%q", a[0], a[1]))
		}
		entries = append(entries, fmt.Sprintf("%q:{%s}", j.id, strings.Join(members, ",")))
	}
	return `{"pbs_version":"23.06.06","Jobs":{` + strings.Join(entries, ",") + "}}\n"
}

func pbsText(jobs []job) (text string) {
	for _, j := range jobs {
		text += "Job Id: " + j.id + "\n"
		for _, a := range pbsAttributes(j) {
			text += "    " + a[0] + " = " + a[1] + "\n"
		}
		text += "\n"
	}
	return text
}

// cluster is a scheduler whose command prints what a test tells it to.
type cluster struct {
	*testing.T
	dir    string
	render func([]job) string
	queue  scheduler.Queue
	poller *scheduler.Poller
	now    time.Time
}

// eachScheduler runs one test against all the schedulers.
func eachScheduler(t *testing.T, test func(c *cluster)) {
	dir := ingesttest.Folder(t, map[string]string{"command": "#!/bin/sh\ncd \"${0%/*}\"\n. ./answer\n"})
	command := filepath.Join(dir, "command")
	for name, c := range map[string]*cluster{
		"Slurm":    {render: slurmJSON, queue: slurm.New(slurm.Settings{Squeue: command})},
		"PBS JSON": {render: pbsJSON, queue: pbs.Queue{Settings: pbs.Settings{Qstat: command}}},
		"PBS text": {render: pbsText, queue: pbs.Queue{Settings: pbs.Settings{Qstat: command}}},
	} {
		t.Run(name, func(t *testing.T) {
			c.T, c.dir, c.now, c.poller = t, dir, start, scheduler.NewPoller(scheduler.Queues{c.queue}, 0)
			test(c)
		})
	}
}

// answer polls ten minutes later. The command prints stdout, and then runs the script.
func (c *cluster) answer(stdout, script string) *ingest.Collected {
	if err := cmp.Or(
		os.WriteFile(filepath.Join(c.dir, "stdout"), []byte(stdout), 0o644),
		os.WriteFile(filepath.Join(c.dir, "answer"), []byte("cat stdout\n"+script), 0o644),
	); err != nil {
		c.Fatal(err)
	}
	c.now = c.now.Add(10 * time.Minute)
	return ingesttest.Poll(c, c.poller, c.now)
}

// list polls, and leaves out the queue's signals.
func (c *cluster) list(jobs ...job) *ingest.Collected {
	got := c.answer(c.render(jobs), "")
	got.Events = slices.DeleteFunc(got.Events, func(e event.Event) bool { return e.Type != event.TypeJob })
	return got
}

var waiting, running = job{id: "7", state: "pending"}, job{id: "7", state: "running", node: "n1", begins: 1}

func TestOnlyChangesAreReported(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		ingesttest.Want(c, c.list(waiting), "7#0 pending")
		ingesttest.Want(c, c.list(waiting))
		got := c.list(running)
		ingesttest.Want(c, got, "7#0 running n1=")
		if e := got.Events[0]; e.Source != event.SourceScheduler || e.Spec.User != "u1" || e.Spec.Account != "vision" || e.Spec.Started.Unix() != minute(1) {
			c.Errorf("got %+v", e.Spec)
		}
		ingesttest.Want(c, c.list(job{id: "7", state: "failed", node: "n1", begins: 1}), "7#0 failed n1=")
		ingesttest.Want(c, c.list())
	})
}

func TestAGoodPollEndsJobsThatVanished(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		c.list(running, job{id: "8", state: "pending"})
		ingesttest.Want(c, c.list(), "7#0 completed n1=", "8#0 cancelled")
		ingesttest.Want(c, c.list())
	})
}

func TestAFailedPollEndsNoJob(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		both := []job{{id: "6", state: "pending"}, running}
		c.list(both...)
		const timedOut = "echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2"
		whole := c.render(both)
		for _, answer := range [][2]string{{"CLUSTER: hpc\n", timedOut}, {c.render(nil), timedOut}, {c.render(nil), "exit 1"}, {whole[:len(whole)/3], ""}} {
			ingesttest.Want(c, c.answer(answer[0], answer[1]), "!")
		}
		ingesttest.Want(c, ingesttest.Poll(c, c.poller, c.now.Add(time.Second)), "!")
		ingesttest.Want(c, c.list(both...))
	})
}

func TestARequeueStartsAnotherRun(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		c.list(running)
		ingesttest.Want(c, c.list(job{id: "7", state: "pending", attempt: 1, begins: 99}), "7#0 requeued n1=", "7#1 pending")
		ingesttest.Want(c, c.list(job{id: "7", state: "running", node: "n2", attempt: 1, begins: 25}), "7#1 running n2=")
		ingesttest.Want(c, c.list(job{id: "7", state: "running", node: "n3", attempt: 2, begins: 35}), "7#1 requeued n2=", "7#2 running n3=")
	})
}

func TestAReusedIDIsAnotherJob(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		c.list(running)
		ingesttest.Want(c, c.list(job{id: "7", state: "running", node: "n2", queued: 14, begins: 15}), "7#0 completed n1=", "7#0 running n2=")
	})
}

func TestAFinishingJobHasOnePollToSayHowItEnded(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		c.list(running)
		finishing := job{id: "7", state: "completing", node: "n1", begins: 1}
		ingesttest.Want(c, c.list(finishing))
		ingesttest.Want(c, c.list(finishing), "7#0 completed n1=")
		ingesttest.Want(c, c.list(job{id: "7", state: "failed", node: "n1", begins: 1}), "7#0 failed n1=")
	})
}

func TestABadJobHidesNoOtherAndDoesNotEnd(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		c.list(running)
		ingesttest.Want(c, c.list(job{id: "7", state: "odd"}, job{id: "8", state: "pending"}), "!job 7", "8#0 pending")
	})
}

func TestARestartEndsJobsThatVanishedMeanwhile(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		reported := c.list(running, job{id: "8", state: "running", node: "n2"}).Events
		c.poller = scheduler.NewPoller(scheduler.Queues{c.queue}, 0, reported...)
		ingesttest.Want(c, c.list(running), "7#0 running n1=", "8#0 completed n2=")
	})
}

func TestQueueSignals(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		jobs := []job{running, {id: "1", state: "pending"}, {id: "2", state: "pending", queued: 18}, {id: "3", state: "pending", queued: 19}}
		c.list(jobs...)
		ingesttest.Want(c, c.answer(c.render(jobs), ""),
			"gpu queue_longest_wait_seconds=1200 queue_median_wait_seconds=120 queue_pending_jobs=3 queue_running_jobs=1")
		ingesttest.Want(c, ingesttest.Poll(c, c.poller, c.now.Add(time.Second)))
		c.list()
		ingesttest.Want(c, c.answer(c.render(nil), ""), "gpu queue_pending_jobs=0 queue_running_jobs=0")
	})
}

func TestAccountsFallBackOnTheUsersJobs(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		c.list(running)
		for user, want := range map[string][]string{"u1": {"vision"}, "u2": nil} {
			if accounts, err := (scheduler.Queues{c.queue}).Accounts(c.Context(), user); err != nil || !slices.Equal(accounts, want) {
				c.Errorf("%s has %v, %v", user, accounts, err)
			}
		}
	})
}

func TestANodeKeepsItsName(t *testing.T) {
	eachScheduler(t, func(c *cluster) {
		for _, name := range []string{"n2.example.org", "gpu.1", "10.0.0.7"} {
			got := c.list(job{id: "7", state: "running", node: name, begins: 1})
			ingesttest.Want(c, got, "7#0 running "+name+"=")
		}
	})
}
