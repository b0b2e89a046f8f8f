//go:build bench && linux

package bench

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/replay"
)

// summary counts the messages of a month of sacct's output, in which one job in 20 runs out of memory.
func summary(t *testing.T) {
	j := lab.Install(t, "")
	for _, jobs := range []int{10_000, 100_000} {
		var rows, out strings.Builder
		rows.WriteString("JobID|User|Account|State|Start|End|NodeList|AllocTRES\n")
		for job := range jobs {
			const layout = "2006-01-02T15:04:05"
			start, state := clockAt(0).Add(30*24*time.Hour/time.Duration(jobs)*time.Duration(job)), "COMPLETED"
			if job%20 == 0 {
				state = "OUT_OF_MEMORY"
			}
			fmt.Fprintf(&rows, "%d|u%d|a%d|%s|%s|%s|%s|gres/gpu=1\n", job+1, job%499, job%499/10, state,
				start.Format(layout), start.Add(time.Hour).Format(layout), nodeName(job%usualNodes))
		}
		cmd := j.Command("replay", "--summary", "--json", j.Write(t, "sacct.txt", rows.String()))
		cmd.Stdout = &out
		used, err := measureCommand(t, cmd)
		must(t, err)
		var counts replay.Summary
		must(t, json.Unmarshal([]byte(out.String()), &counts))
		if counts.Jobs != jobs || counts.Messages != jobs/20 {
			t.Errorf("%d jobs gave %d messages for %d jobs", jobs, counts.Messages, counts.Jobs)
		}
		say("a month of %d jobs: %.1f CPU-s, in %.0f MiB", jobs, used.cpu.Seconds(), used.peakMiB)
	}
}
