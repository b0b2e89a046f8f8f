//go:build e2e

package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// submit adds a running job to what the scheduler lists, in slurmrestd's words, and returns its id.
func (s *site) submit(account, nodes string, more map[string]any) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := 100 + len(s.queue)
	job := map[string]any{
		"job_id": id, "job_state": []string{"RUNNING"}, "name": account, "account": account, "partition": "gpu", "nodes": nodes,
		"user_name": "root", "user_id": 0, "mail_user": account + "@example.org", "start_time": time.Now().Unix() - 5,
	}
	for key, value := range more {
		job[key] = value
	}
	s.queue = append(s.queue, job)
	return strconv.Itoa(id)
}

func (s *site) answerPoll(w http.ResponseWriter, from *machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.pollers); n == 0 || s.pollers[n-1] != from.address {
		s.pollers = append(s.pollers, from.address)
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"meta": map[string]any{}, "jobs": s.queue}) // The poller may have been killed.
}

// node has two GPUs, and an agent that joins with a join token.
type node struct {
	cluster, name string
	// servers overrules the site's addresses.
	servers  string
	exporter string
	agent    *lab.Process
}

func (n *node) String() string { return n.cluster + "-" + n.name }

// addNode gives the node a dcgm-exporter. With hot, its GPU 1 is throttled throughout.
func (s *site) addNode(cluster, name string, hot bool) *node {
	n := &node{cluster: cluster, name: name}
	n.exporter = s.floor.serve(s.t, func(w http.ResponseWriter, _ *http.Request) {
		for gpu := range 2 {
			clock, celsius, reasons := 1980, 64, 0x4
			if hot && gpu == 1 {
				clock, celsius, reasons = 1110, 90, 0x40
			}
			for field, value := range map[string]int{
				"SM_CLOCK": clock, "GPU_TEMP": celsius, "CLOCKS_EVENT_REASONS": reasons, "GPU_UTIL": 99, "POWER_USAGE": 600 + time.Now().Second(),
			} {
				fmt.Fprintf(w, "DCGM_FI_DEV_%s{gpu=\"%d\",UUID=\"GPU-%s-%[2]d\",modelName=\"NVIDIA H100\"} %[4]d\n", field, gpu, n, value)
			}
		}
	})
	s.nodes[n.String()] = n
	return n
}

func (s *site) startAgent(n *node) {
	dir := filepath.Join(s.Dir, n.String())
	args := []string{"agent", "--server", cmp.Or(n.servers, s.URL), "--node", n.name, "--data-dir", dir, "--socket", s.Socket(n.String())}
	if n.agent == nil {
		args = append(args, "--token-file", s.Write(s.t, n.String()+".token", s.operate("token", "create", "--join", "--cluster", n.cluster)))
	}
	s.Write(s.t, "empty/self/mounts", "")
	args = append(args, "--config", s.Write(s.t, n.String()+".yaml", fmt.Sprintf(`
agent: {interval: 1s, sys: %[1]s/empty, proc: %[1]s/empty}
sources: {dcgm: %[2]q, amd_exporter: "off", nvidia_smi: "off", kernel_log: "off", ipmi: {disabled: true}}`, s.Dir, n.exporter)))
	s.floor.within(func() { n.agent = s.Start(s.t, args...) })
}

// rank reports to its node's agent as an SDK does: a heartbeat and a step each second, kept until they are taken.
type rank struct {
	hung, failing atomic.Bool
	// steps counts those that the agent has taken.
	steps atomic.Int64
}

func (s *site) startRank(n *node, job string, number int32) *rank {
	r, client := &rank{}, apiclient.New(socket.Transport(s.Socket(n.String())))
	report := &v1.ReportRequest{Job: job, Rank: number}
	at, step, failed := time.Now(), int64(0), false
	add := func(progress *v1.Progress) {
		progress.Time = timestamppb.New(at)
		report.Progress = append(report.Progress, progress)
	}
	repeat(s.t, time.Second, func() {
		// The job keeps its pace however busy the test's machine is.
		for ; at.Before(time.Now()) && !failed; at = at.Add(time.Second) {
			add(&v1.Progress{What: &v1.Progress_Heartbeat{Heartbeat: &v1.Heartbeat{Phase: "train"}}})
			if failed = r.failing.Load(); failed {
				add(&v1.Progress{What: &v1.Progress_Error{Error: &v1.Failure{Class: "cuda_oom", Text: "CUDA out of memory"}}})
			} else if !r.hung.Load() {
				step++
				add(&v1.Progress{What: &v1.Progress_Step{Step: &v1.Step{Number: step}}})
			}
		}
		if len(report.Progress) == 0 {
			return
		}
		ctx, cancel := context.WithTimeout(s.t.Context(), 10*time.Second)
		defer cancel()
		if _, err := client.Report(ctx, connect.NewRequest(report)); err == nil {
			report.Progress = nil
			r.steps.Store(step)
		}
	})
	return r
}
