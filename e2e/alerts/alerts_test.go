//go:build e2e

package alerts

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const prometheusRules = `groups:
  - name: site
    rules:
      - alert: GPUTooHot
        expr: DCGM_FI_DEV_GPU_TEMP > 85
        labels: {severity: critical}
        annotations: {summary: "It is at {{ $value }} degrees", runbook_url: "https://wiki.example.org/hot"}
      - {alert: Watchdog, expr: vector(1)}
`

func TestASitesAlertReachesTheJobOnItsGPUAndDoesNotLoop(t *testing.T) {
	var celsius atomic.Int64
	celsius.Store(91)
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintf(w, "DCGM_FI_DEV_GPU_TEMP{gpu=\"1\",Hostname=\"n01.example.org\"} %d\n", celsius.Load())
	}))
	defer exporter.Close()

	manager, prometheus := lab.FreeAddress(t), lab.FreeAddress(t)
	j := lab.Install(t, fmt.Sprintf("webhooks: {am: {format: alertmanager, url: 'http://%s'}}\noperators: {webhook: am}\nalerts: {wait: 1s}\n", manager))
	server := j.Serve(t)
	holds := func(job, gpu string) event.Event {
		spec := &event.JobSpec{State: event.StateRunning, User: "u" + job, Nodes: map[string][]string{"n01": {gpu}}}
		return event.Event{Type: event.TypeJob, Time: time.Now(), Job: job, Spec: spec}
	}
	j.Run(t, "send", j.Save(t, "jobs.jsonl", []event.Event{holds("1", "0"), holds("2", "1")}))

	lab.StartDaemon(t, "http://"+manager+"/api/v2/status", "prometheus-alertmanager", "--config.file="+j.Write(t, "alertmanager.yml", fmt.Sprintf(`
route: {receiver: jobwatch, group_by: [alertname], group_wait: 0s, group_interval: 1s, repeat_interval: 2s}
receivers:
  - name: jobwatch
    webhook_configs: [{url: '%s/api/v1/alertmanager', http_config: {authorization: {credentials_file: %s}}}]
`, j.URL, j.Write(t, "token", j.Run(t, "token", "create", "--prometheus")))),
		"--storage.path="+t.TempDir(), "--web.listen-address="+manager, "--cluster.listen-address=")
	lab.StartDaemon(t, "http://"+prometheus+"/api/v1/status/flags", "prometheus", "--config.file="+j.Write(t, "prometheus.yml", fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%s]
alerting: {alertmanagers: [{static_configs: [{targets: ['%s']}]}]}
scrape_configs: [{job_name: dcgm, static_configs: [{targets: ['%s']}]}]
`, j.Write(t, "rules.yml", prometheusRules), manager, exporter.Listener.Addr())),
		"--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+prometheus, "--rules.alert.resend-delay=1s")

	lab.Await(t, "jobwatch's own alert to be in Alertmanager", func() bool {
		var firing []struct{ Labels map[string]string }
		lab.GetJSON(t, "http://"+manager+"/api/v2/alerts?filter=source%3Djobwatch", &firing)
		return len(firing) > 0
	})
	lab.Await(t, "the alert with no node to be refused", func() bool { return strings.Contains(server.Output(), "names no node") })
	celsius.Store(60)
	var all []incident.Incident
	lab.Await(t, "the alert to be resolved", func() bool {
		all = j.Incidents(t)
		return len(all) > 0 && all[0].State == incident.StateResolved
	})
	got := all[0]
	if len(all) != 1 || len(got.Findings) != 1 || got.Title != "Job 2: GPU 1 on n01 has the alert GPUTooHot" || got.Severity != event.Critical {
		t.Fatalf("the incidents are %+v", all)
	}
	if summary := got.Findings[0].Summary; !strings.Contains(summary, "It is at 91 degrees.") || !strings.Contains(summary, "https://wiki.example.org/hot") {
		t.Errorf("the summary is %q", summary)
	}
}
