package lab

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	// A job steps every stepEvery, and each user has jobsPerUser running.
	stepEvery   = 10 * time.Second
	jobsPerUser = 25
	firstUID    = 70000
	// At each poll one running job in turnover ends, another starts, and another is submitted.
	turnover = 500
)

// BusyCluster plays a large Slurm cluster: a squeue whose answer is as long as that of Slurm 25, and the running jobs' logs.
type BusyCluster struct {
	dir              string
	running, waiting int
	born             time.Time

	mu sync.Mutex
	// Jobs are numbered in the order submitted. Those from oldest on are running, and then waiting.
	oldest  int
	started map[int]time.Time
	crashed map[int]bool
	frozen  bool
	polls   int
	bytes   int64
}

// StartBusyCluster runs one until the test ends. As root it gives the jobs to many users.
func StartBusyCluster(t testing.TB, running, waiting int) *BusyCluster {
	dir, err := os.MkdirTemp("/tmp", "busy")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o755))
	c := &BusyCluster{dir: dir, running: running, waiting: waiting, born: time.Now(), oldest: 1000, started: map[int]time.Time{}, crashed: map[int]bool{}}
	for id := c.oldest; id < c.oldest+running; id++ {
		must(t, c.start(id))
	}
	pipe := filepath.Join(dir, "answer")
	must(t, syscall.Mkfifo(pipe, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "squeue"), []byte("#!/bin/sh\nexec cat "+pipe+"\n"), 0o755))
	var playing sync.WaitGroup
	t.Cleanup(playing.Wait)
	playing.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			// Without a reader it does not open.
			if out, err := os.OpenFile(pipe, os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
				if err := cmp.Or(os.Remove(pipe), syscall.Mkfifo(pipe, 0o600), c.answer(out), out.Close()); err != nil {
					t.Error(err)
				}
			}
		}
	})
	playing.Go(func() {
		const turns = 100
		for turn := 0; t.Context().Err() == nil; turn++ {
			time.Sleep(time.Until(c.born.Add(time.Duration(turn) * stepEvery / turns)))
			if err := c.step(turn%turns, turns, turn/turns+1); err != nil {
				t.Error(err)
			}
		}
	})
	return c
}

// Settings point a server at the cluster.
func (c *BusyCluster) Settings(interval time.Duration) string {
	return fmt.Sprintf("watch_host: false\nsources: {scheduler: {interval: %s}, slurm: {squeue: %s/squeue}, pbs: {disabled: true}}\n", interval, c.dir)
}

// Polls counts the answers that squeue has given, and their bytes.
func (c *BusyCluster) Polls() (polls int, bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.polls, c.bytes
}

// Check stops the turnover and has a job crash in its log. It fails unless the server then has that incident and no other,
// lists each job in its state, and has read a step of every running one.
func (c *BusyCluster) Check(t testing.TB, j *Jobwatch) {
	t.Helper()
	c.mu.Lock()
	victim := c.oldest + c.running/2
	c.frozen = true
	c.mu.Unlock()
	Await(t, "each job in its state, and a step of each that runs", func() bool {
		time.Sleep(time.Second)
		states := map[string]int{}
		for line := range strings.Lines(j.Run(t, "jobs", "--all")) {
			if cells := strings.Fields(line); len(cells) > 6 && (cells[2] == "pending" || cells[6] != "-") {
				states[cells[2]]++
			}
		}
		return states["running"] == c.running && states["pending"] == c.waiting
	})
	// Only now, since a job that has crashed makes no more steps.
	c.mu.Lock()
	c.crashed[victim] = true
	c.mu.Unlock()
	must(t, c.write(victim, "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\ntorch.OutOfMemoryError: CUDA out of memory.\n"))
	Await(t, "the crash", func() bool { return len(j.Incidents(t)) > 0 })
	if all := j.Incidents(t); len(all) != 1 || all[0].Findings[0].Job != strconv.Itoa(victim) {
		t.Errorf("job %d crashed, and the incidents are:\n%.2000s", victim, j.Run(t, "incidents"))
	}
}

func (c *BusyCluster) log(id int) string { return fmt.Sprintf("%s/slurm-%d.out", c.dir, id) }

func (c *BusyCluster) uid(id int) int {
	if os.Geteuid() != 0 {
		return os.Geteuid()
	}
	return firstUID + id%max(1, c.running/jobsPerUser)
}

func (c *BusyCluster) start(id int) error {
	c.started[id] = time.Now()
	return cmp.Or(os.WriteFile(c.log(id), []byte("building the model\n"), 0o600), os.Chown(c.log(id), c.uid(id), -1))
}

func (c *BusyCluster) write(id int, text string) error {
	log, err := os.OpenFile(c.log(id), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = log.WriteString(text)
	return cmp.Or(err, log.Close())
}

// step has every turns-th job log a step.
func (c *BusyCluster) step(turn, turns, step int) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id := c.oldest; id < c.oldest+c.running && err == nil; id++ {
		if id%turns == turn && !c.crashed[id] {
			err = c.write(id, fmt.Sprintf(" iteration %8d/    2000 | consumed samples: %12d | elapsed time per iteration (ms): 10000.0 | learning rate: 3.000E-04 | "+
				"global batch size:   512 | lm loss: %.6E | loss scale: 1.0 | grad norm: 0.%d | number of skipped iterations:   0 | number of nan iterations:   0 |\n",
				step, 512*step, 2+8/float64(step+9), 400+(id+step)%50))
		}
	}
	return err
}

// answer turns some jobs over, and prints the queue. Every job's priority is new each time.
func (c *BusyCluster) answer(pipe io.Writer) (err error) {
	c.mu.Lock()
	ended, oldest := c.oldest, c.oldest
	for ; !c.frozen && c.polls > 0 && oldest < ended+max(1, c.running/turnover); oldest++ {
		err = cmp.Or(err, c.start(oldest+c.running))
	}
	c.oldest = oldest
	c.mu.Unlock()

	out, now, size := bufio.NewWriterSize(pipe, 64<<10), time.Now().Unix(), 0
	fmt.Fprint(out, "{\n  \"jobs\": [")
	for id := ended; id < oldest+c.running+c.waiting; id++ {
		state, reason, nodes, gres, resources, start, end := "PENDING", "Priority", "", "", "{}", int64(0), int64(0)
		if id < oldest+c.running {
			// Only this goroutine changes started.
			state, reason, start = "RUNNING", "None", c.started[id].Unix()
			nodes, gres, resources, end = fmt.Sprint("gpu", id%c.running/4), fmt.Sprintf(`"gpu:h100:2(IDX:%d-%d)"`, id%4*2, id%4*2+1), allocation, start+86400
		}
		if id < oldest {
			state, end = "COMPLETED", now
		}
		if id > ended {
			fmt.Fprint(out, ",")
		}
		n, _ := fmt.Fprintf(out, jobRecord, id, c.uid(id), state, reason, nodes, gres, resources, c.born.Unix(), start, end, c.dir, now%9973, id%40)
		size += n
	}
	fmt.Fprint(out, "\n  ],\n  \"meta\": {\"slurm\": {\"release\": \"25.05.3\"}},\n  \"errors\": []\n}\n")
	// A server that stops hangs up on its squeue.
	if out.Flush() == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.polls, c.bytes = c.polls+1, c.bytes+int64(size)
	}
	return err
}

// A waiting job takes 8 kB, and a running one, which lists its node's 64 cores, 19 kB.
var (
	allocation = `{"nodes": {"allocation": [{"sockets": [{"cores": [` + strings.TrimSuffix(strings.Repeat(indented(20,
		"{", `  "index": 17,`, `  "status": [`, `    "UNALLOCATED"`, "  ]", "},"), 64), ",") + "]}]}]}}"
	jobRecord = func() string {
		var fields string
		text := func(key, value string) { fields += indented(6, fmt.Sprintf(`"%s": %s,`, key, value)) }
		number := func(key, value string) {
			fields += indented(6, `"`+key+`": {`, `  "set": true,`, `  "infinite": false,`, `  "number": `+value, "},")
		}
		for key := range strings.FieldsSeq("array_job_id array_max_tasks het_job_id het_job_offset suspend_time pre_sus_time accrue_time cores_per_socket " +
			"billable_tres cpus_per_task cpu_frequency_minimum cpu_frequency_maximum cpu_frequency_governor deadline delay_boot max_cpus max_nodes " +
			"tasks_per_core tasks_per_tres tasks_per_node tasks_per_socket tasks_per_board cpus node_count tasks memory_per_cpu memory_per_node " +
			"minimum_cpus_per_node minimum_tmp_disk_per_node preempt_time preemptable_time resize_time sockets_per_node time_minimum threads_per_core") {
			number(key, "0")
		}
		for i := range 66 {
			text(fmt.Sprint("field_left_unread_", i), `""`)
		}
		for _, field := range [][2]string{
			{"priority", "%[12]d"}, {"last_sched_evaluation", "%[12]d"}, {"submit_time", "%[8]d"}, {"eligible_time", "%[8]d"},
			{"start_time", "%[9]d"}, {"end_time", "%[10]d"}, {"time_limit", "1440"},
		} {
			number(field[0], field[1])
		}
		for _, field := range [][2]string{
			{"user_id", "%[2]d"}, {"user_name", `"u%[2]d"`}, {"mail_user", `"u%[2]d"`}, {"account", `"group%[13]d"`}, {"name", `"sweep-%[1]d"`},
			{"job_state", `["%[3]s"]`}, {"state_reason", `"%[4]s"`}, {"nodes", `"%[5]s"`}, {"gres_detail", "[%[6]s]"}, {"job_resources", "%[7]s"},
			{"partition", `"gpu"`}, {"qos", `"normal"`}, {"comment", `""`}, {"dependency", `""`}, {"batch_flag", "true"}, {"restart_cnt", "0"},
			{"exit_code", `{"status": ["SUCCESS"], "return_code": {"set": true, "infinite": false, "number": 0}}`},
			{"tres_req_str", `"cpu=16,mem=128G,node=1,billing=16,gres/gpu=2"`}, {"current_working_directory", `"%[11]s"`},
			{"standard_output", `"%[11]s/slurm-%%j.out"`}, {"standard_error", `""`}, {"stdout_expanded", `"%[11]s/slurm-%[1]d.out"`},
		} {
			text(field[0], field[1])
		}
		return "\n    {" + fields + indented(6, `"job_id": %[1]d`) + "\n    }"
	}()
)

func indented(spaces int, lines ...string) string {
	margin := "\n" + strings.Repeat(" ", spaces)
	return margin + strings.Join(lines, margin)
}
