//go:build e2e

package history

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/examples/scenes"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestLastWeekFromPrometheusAndSacct(t *testing.T) {
	t.Parallel()
	j := lab.Install(t, "email: {domain: example.org}\n")
	start := time.Now().Add(-7 * 24 * time.Hour).Truncate(time.Hour).UTC()
	var samples strings.Builder
	for signal, metric := range map[event.Signal]string{
		event.GPUSMClock: "DCGM_FI_DEV_SM_CLOCK", event.GPUTemperature: "DCGM_FI_DEV_GPU_TEMP", event.GPUPower: "DCGM_FI_DEV_POWER_USAGE",
		event.GPUUtilization: "DCGM_FI_DEV_GPU_UTIL", event.GPUThrottleReasons: "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS",
	} {
		for _, e := range scenes.HotGPU(start) {
			value, ok := e.Values.Get(signal)
			if signal == event.GPUUtilization {
				value *= 100
			}
			if ok {
				fmt.Fprintf(&samples, "%s{gpu=%q,Hostname=\"n01\",instance=\"n01:9400\",site=\"a\"} %g %d\n", metric, e.Device, value, e.Time.Unix())
			}
		}
	}
	data, address := filepath.Join(j.Dir, "tsdb"), lab.FreeAddress(t)
	if out, err := exec.Command("promtool", "tsdb", "create-blocks-from", "openmetrics", j.Write(t, "samples", samples.String()+"# EOF\n"), data).CombinedOutput(); err != nil {
		t.Fatalf("promtool: %v\n%s", err, out)
	}
	// The limit is under what the first window holds.
	lab.StartDaemon(t, "http://"+address+"/-/ready", "prometheus", "--config.file="+j.Write(t, "prometheus.yml", ""),
		"--storage.tsdb.path="+data, "--web.listen-address="+address, "--query.max-samples=400")

	zone, _ := time.LoadLocation("Etc/GMT-9")
	at := func(minute int) string {
		return start.Add(time.Duration(minute) * time.Minute).In(zone).Format("2006-01-02T15:04:05")
	}
	sacct := j.Write(t, "sacct.txt", "JobID|JobName|User|Account|State|Submit|Start|End|NodeList|AllocTRES\n"+
		fmt.Sprintf("4300|transcribe|u2002|speech|COMPLETED|%s|%[1]s|%s|n01|gres/gpu=2\n", at(34), at(42))+
		fmt.Sprintf("4242|pretrain|u1001|vision|COMPLETED|%s|%[1]s|%s|n01|gres/gpu=2\n", at(0), at(34)))
	args := []string{"replay", "--json", "--config", j.Config, sacct, "--zone", zone.String(), "--prometheus", "http://" + address,
		"--from", start.Add(-time.Hour).Format(time.RFC3339), "--to", start.Add(2 * time.Hour).Format(time.RFC3339), "--match"}

	found := lab.ParseIncidents(t, j.Run(t, append(args, `site="a"`)...))
	if len(found) != 1 || found[0].Cause.Kind != "gpu_throttling" || !found[0].Opened.Equal(start.Add(20*time.Minute+30*time.Second)) ||
		len(found[0].Jobs) != 1 || found[0].Jobs[0].User != "u1001" || found[0].Resolved.IsZero() {
		t.Errorf("found %+v", found)
	}
	// The night takes in the alert, and not the recovery.
	night := start.In(zone).Format("15:04") + "-" + start.Add(25*time.Minute).In(zone).Format("15:04")
	policy := j.Write(t, "policy.yaml", "policies: [{match: {account: vision}, severity: {gpu_throttling: critical}}]\n")
	var changed replay.Difference
	apitest.Must(t, json.Unmarshal([]byte(j.Run(t, append(args, `site="a"`, "--summary", "--night", night, "--compare", policy)...)), &changed))
	if owner := "email u1001@example.org"; changed.Before.Recipients[owner] != (replay.Counts{Messages: 2, NightMessages: 1}) || changed.Recipients[owner].NightPages != 1 {
		t.Errorf("the owner had %+v, and the policy changes that by %+v", changed.Before.Recipients, changed.Recipients)
	}
	for match, want := range map[string]string{`site="b"`: "has none of the metrics", `site=`: "400 Bad Request"} {
		if out, err := j.Command(append(args, match)...).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("--match %s gave %v: %s", match, err, out)
		}
	}
}
