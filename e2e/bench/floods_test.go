//go:build bench && linux

package bench

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// tenants is a server on which job 1 floods, and job 2 is a neighbour's.
type tenants struct {
	*lab.Jobwatch
	process *lab.Process
	tokens  map[string]string
	logs    map[string]string
}

func serveTenants(t *testing.T) *tenants {
	s := &tenants{Jobwatch: lab.Install(t, noSources+"alerts: {wait: 1ms}\n"), tokens: map[string]string{}, logs: map[string]string{}}
	s.process = s.Serve(t)
	for _, job := range []string{"1", "2"} {
		s.logs[job] = s.Write(t, job+".out", "")
		s.Run(t, "send", s.Write(t, "job.jsonl", fmt.Sprintf(
			`{"type":"job","time":%q,"job":%q,"state":"running","user":"u%[2]s","uid":%d,"account":"a%[2]s","stdout":%[4]q,"nodes":{"n%[2]s":["0"]}}`,
			time.Now().Format(time.RFC3339), job, os.Geteuid(), s.logs[job])))
		s.tokens[job] = strings.Fields(s.Run(t, "token", "create", "--user", "u"+job))[0]
	}
	lab.Await(t, "both logs to be followed", func() bool { return metric(t, s.URL, "jobwatch_logs_followed") == 2 })
	return s
}

func (s *tenants) client(t *testing.T, job string) *apiclient.Client {
	transport, err := apiclient.NewTransport(s.URL, s.tokens[job], nil)
	must(t, err)
	return apiclient.New(transport)
}

// neighbourIsHeard returns how long it takes until job 2 has an incident.
func (s *tenants) neighbourIsHeard(t *testing.T) time.Duration {
	began, client := time.Now(), s.client(t, "2")
	lab.Await(t, "the neighbour's incident", func() bool {
		found, err := client.ListIncidents(t.Context(), connect.NewRequest(&v1.ListIncidentsRequest{}))
		return err == nil && len(found.Msg.Incidents) > 0
	})
	return time.Since(began)
}

func (s *tenants) cost(t *testing.T) string {
	_, peak := residentMiB(s.process.Pid)
	return fmt.Sprintf("%.1f CPU-s, peak %.0f MiB", cpuOf(t, s.process.Pid).Seconds(), peak)
}

func floods(t *testing.T) {
	long := strconv.Quote(strings.Repeat("frame (train.py:1)\n", 15<<10/19))[1:]
	for _, flood := range []struct {
		name string
		size int
		line func(i int) string
	}{
		{"new ranks with 15 KiB stacks", 10_000, func(i int) string { return fmt.Sprintf(`"type":"heartbeat","rank":%d,"text":"%d%s`, i, i, long) }},
		{"errors of 15 KiB", 4_000, func(i int) string { return fmt.Sprintf(`"type":"error","rank":%d,"text":"%d%s`, i, i, long) }},
		{"steps of new ranks", 100_000, func(i int) string {
			return fmt.Sprintf(`"type":"step","rank":%d,"step":1,"values":{"loss":2,"compute_seconds":1}`, i)
		}},
	} {
		for _, size := range []int{flood.size, 10 * flood.size} {
			t.Run(fmt.Sprint(size, " ", flood.name), func(t *testing.T) { floodOfLines(t, size, flood.line) })
		}
	}
	for _, rate := range []int{1, 10} {
		t.Run(fmt.Sprint("a log of ", rate, " MB a second"), func(t *testing.T) { floodOfLog(t, rate) })
	}
	for _, gib := range []float64{0.4, 4} {
		t.Run(fmt.Sprint("gzip of ", gib, " GiB"), func(t *testing.T) { floodOfZeros(t, int(gib*1024)) })
	}
}

// floodOfLines sends on four connections, and heeds no refusal. The server is then killed, and reads its buffer again.
func floodOfLines(t *testing.T, size int, line func(int) string) {
	s := serveTenants(t)
	client, batch := s.client(t, "1"), min((1<<20)/len(line(0)), 5000)
	var next, stored atomic.Int64
	var senders sync.WaitGroup
	for range 4 {
		senders.Go(func() {
			for end := int(next.Add(int64(batch))); end-batch < size; end = int(next.Add(int64(batch))) {
				request, now := &v1.SendRequest{}, time.Now().Format(time.RFC3339Nano)
				for i := end - batch; i < min(end, size); i++ {
					request.Lines = append(request.Lines, `{"job":"1","time":"`+now+`",`+line(i)+"}")
				}
				if response, err := client.Send(t.Context(), connect.NewRequest(request)); err == nil {
					stored.Add(int64(response.Msg.Stored))
				} else if connect.CodeOf(err) != connect.CodeResourceExhausted {
					t.Error(err)
				}
			}
		})
	}
	lab.Await(t, "half of the flood", func() bool { return next.Load() > int64(size/2) })
	_, err := s.client(t, "2").Report(t.Context(), connect.NewRequest(&v1.ReportRequest{Job: "2", Progress: []*v1.Progress{
		{What: &v1.Progress_Error{Error: &v1.Failure{Class: "cuda_oom", Text: "no memory", Exited: true}}},
	}}))
	must(t, err)
	heard := s.neighbourIsHeard(t)
	senders.Wait()
	lab.Await(t, "the engine to take it", func() bool { return metric(t, s.URL, "jobwatch_events_total") >= float64(stored.Load()) })
	time.Sleep(2 * time.Second)
	say("%d stored, %s; the neighbour's crash took %.1f s", stored.Load(), s.cost(t), heard.Seconds())
	s.process.Stop(syscall.SIGKILL)
	s.process = s.Serve(t)
	lab.Await(t, "the engine to catch up", func() bool {
		lag := metric(t, s.URL, "jobwatch_engine_lag_seconds")
		return lag > 0 && lag < 1
	})
	say("after a kill and a restart: %s", s.cost(t))
}

// floodOfLog writes the shortest lines that are each a step, which take the most memory.
func floodOfLog(t *testing.T, megabytes int) {
	s := serveTenants(t)
	log, err := os.OpenFile(s.logs["1"], os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer log.Close()
	const seconds = 20
	var resident []float64
	var writer sync.WaitGroup
	writer.Go(func() {
		for second, step, began := 1, 0, time.Now(); second <= seconds; second++ {
			var lines []byte
			for ; len(lines) < megabytes*1e6; step++ {
				lines = fmt.Appendf(lines, "step %d loss 2.5\n", step)
			}
			if _, err := log.Write(lines); err != nil {
				t.Error(err)
			}
			time.Sleep(time.Until(began.Add(time.Duration(second) * time.Second)))
			now, _ := residentMiB(s.process.Pid)
			resident = append(resident, now)
		}
	})
	time.Sleep(seconds * time.Second / 2)
	must(t, os.WriteFile(s.logs["2"], []byte("step 1 loss 2.5\nstep 2 loss 2.4\nstep 3 loss nan\nstep 4 loss nan\nstep 5 loss nan\nstep 6 loss nan\n"), 0o644))
	heard := s.neighbourIsHeard(t)
	writer.Wait()
	say("%s, and at most %.0f MiB in the first half; the neighbour's NaN took %.1f s", s.cost(t), slices.Max(resident[:seconds/2]), heard.Seconds())
}

func floodOfZeros(t *testing.T, megabytes int) {
	s := serveTenants(t)
	var member bytes.Buffer
	packer := gzip.NewWriter(&member)
	_, _ = packer.Write(make([]byte, mib))
	must(t, packer.Close())
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+"/jobwatch.v1.JobService/Report", bytes.NewReader(bytes.Repeat(member.Bytes(), megabytes)))
	must(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + s.tokens["1"]}, "Content-Type": {"application/json"}, "Content-Encoding": {"gzip"}}
	before := cpuOf(t, s.process.Pid)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusTooManyRequests {
		t.Errorf("the answer is %s", response.Status)
	}
	say("refused after %.2f CPU-s", (cpuOf(t, s.process.Pid) - before).Seconds())
}
