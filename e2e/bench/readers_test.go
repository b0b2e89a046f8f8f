//go:build bench && linux

package bench

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

// text is a kind of file: a head, and a row for each number.
type text struct {
	name, head string
	row        func(i int) string
}

func clockAt(i int) time.Time { return time.Unix(1_780_000_000+int64(i), 0).UTC() }

func megatronLine(i int) string {
	return fmt.Sprintf(" [%s] iteration %8d/ 9000000 | consumed samples: %12d | elapsed time per iteration (ms): %.1f | learning rate: 3.000000E-04 | "+
		"global batch size:  1024 | lm loss: %.6E | loss scale: 1.0 | grad norm: %.3f | number of skipped iterations:   0 | number of nan iterations:   0 |\n",
		clockAt(i).Format(time.DateTime), i+1, 1024*i, 990+float64(i%20), 2+float64(i%7)/100, 1+float64(i%5)/10)
}

var logs = []text{
	{"Megatron log", "", megatronLine},
	{"log of short lines", "", func(i int) string { return fmt.Sprintf("step %d loss %.3f\n", i, 2+float64(i%7)/100) }},
	{"log of prose", megatronLine(0), func(i int) string {
		return []string{"Loading the next shard of the data set, which may take a while\n", "ok\n", "INFO: the workers are ready and waiting\n"}[i%3]
	}},
}

var otherTexts = []text{
	{"event lines", "", func(i int) string {
		e := event.Event{Type: event.TypeStep, Time: clockAt(i), Source: event.SourceSDK, Job: "1", Step: int64(i)}
		line, _ := e.MarshalLine() // A plain step always has a line.
		return string(line) + "\n"
	}},
	{"metrics CSV", "step,loss,lr\n", func(i int) string { return fmt.Sprintf("%d,%.4f,0.0003\n", i, 2+float64(i%7)/100) }},
	{"exporter text", "", func(i int) string {
		return fmt.Sprintf("DCGM_FI_DEV_GPU_TEMP{gpu=\"%d\",Hostname=\"n%d\"} %d\n", i%8, i/8, 60+i%9)
	}},
	{"nvidia-smi CSV", "timestamp, index, temperature.gpu, power.draw [W]\n", func(i int) string {
		return fmt.Sprintf("%s, %d, %d, 612.50 W\n", clockAt(i/8).Format("2006/01/02 15:04:05.000"), i%8, 60+i%9)
	}},
	{"kernel log", "", func(i int) string {
		return fmt.Sprintf("[%d.000000] NVRM: Xid (PCI:0000:9b:00): 31, pid=%d, name=python, Ch 00000008, MMU Fault\n", 100*i, i)
	}},
	{"sacct", "JobID|User|Account|State|Start|End|NodeList\n", func(i int) string {
		const layout = "2006-01-02T15:04:05"
		return fmt.Sprintf("%d|u%d|vision|COMPLETED|%s|%s|n%d\n", i+1, i%50, clockAt(i).Format(layout), clockAt(i+60).Format(layout), i%900)
	}},
}

// save writes about size bytes of rows. With oneLine, all but the first few have lost their line ends.
func (x text) save(t *testing.T, size int, oneLine bool) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "input"))
	must(t, err)
	defer file.Close()
	out := bufio.NewWriter(file)
	for i, row := 0, x.head; size > 0; i, row = i+1, x.row(i) {
		if size -= len(row); oneLine && i > 100 {
			row = strings.TrimSuffix(row, "\n")
		}
		_, _ = io.WriteString(out, row) // Flush reports it.
	}
	must(t, out.Flush())
	return file.Name()
}

// inspect reads a file, which must be well formed unless it has the one enormous line.
func (x text) inspect(t *testing.T, j *lab.Jobwatch, megabytes int, oneLine bool) usage {
	path := x.save(t, megabytes*1e6, oneLine)
	defer os.Remove(path)
	var complaints strings.Builder
	cmd := j.Command("inspect", path)
	cmd.Stderr = &complaints
	used, err := measureCommand(t, cmd)
	if !oneLine && (err != nil || complaints.Len() > 0) || cmd.ProcessState.ExitCode() > 1 {
		t.Errorf("%s, %d MB: %v: %.300s", x.name, megabytes, err, &complaints)
	}
	return used
}

func readers(t *testing.T) {
	j := lab.Install(t, "")
	say("%-20s %20s %20s %20s", "CPU-s, peak MiB", "3 MB", "30 MB", "one line of 30 MB")
	for _, x := range append(otherTexts, logs...) {
		row := fmt.Sprintf("%-20s", x.name)
		for _, used := range []usage{x.inspect(t, j, 3, false), x.inspect(t, j, 30, false), x.inspect(t, j, 30, true)} {
			row += fmt.Sprintf(" %14.2f %5.0f", used.cpu.Seconds(), used.peakMiB)
		}
		say("%s", row)
	}
}

func replayAndLogs(t *testing.T) {
	j := lab.Install(t, "")
	file, samples := record(t, 128, 128, 50*time.Minute)
	var incidents strings.Builder
	cmd := j.Command("replay", "--json", j.Write(t, "load"+recording.Ending, string(file)))
	cmd.Stdout = &incidents
	used, err := measureCommand(t, cmd)
	must(t, err)
	if found := lab.ParseIncidents(t, incidents.String()); len(found) != 1 || found[0].Cause.Kind != "gpu_throttling" {
		t.Errorf("a throttled GPU gave %d incidents, and should give one of its kind", len(found))
		for _, incident := range found {
			t.Log(incident.Title)
		}
	}
	say("replay: %.1f million samples a second, %.1f million a CPU-second, in %.0f MiB",
		samples/1e6/used.wall.Seconds(), samples/1e6/used.cpu.Seconds(), used.peakMiB)
	for _, x := range logs {
		const megabytes = 50
		say("%s: %.0f MB a CPU-second", x.name, megabytes/x.inspect(t, j, megabytes, false).cpu.Seconds())
	}
}

// record returns a recording in which one GPU is throttled, and the number of its samples.
func record(t *testing.T, nodes, ranks int, length time.Duration) (file []byte, samples float64) {
	cluster := sim.New(sim.Load(nodes, ranks, clockAt(0)))
	var builder recording.Builder
	for passed := time.Duration(0); passed < length; passed += time.Second {
		if passed == length/2 {
			_, err := cluster.Inject("power brake", 0.5, 5*time.Minute)
			must(t, err)
		}
		for _, e := range append(cluster.Advance(time.Second), event.Event{Type: event.TypeTick, Time: cluster.Now()}) {
			e.Arrived, e.Values = cluster.Now(), append(event.Values(nil), e.Values...)
			samples += float64(len(e.Values))
			builder.Add(e)
		}
	}
	file, err := builder.Finish(recording.Header{Settings: engine.DefaultSettings()})
	must(t, err)
	return file, samples
}
