//go:build bench && linux

package bench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// exporter serves a node's latest samples. It does not compress them, which spares Prometheus some work.
type exporter struct{ latest atomic.Pointer[[]event.Event] }

func (x *exporter) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	var page []byte
	if latest := x.latest.Load(); latest != nil {
		for _, e := range *latest {
			labels := fmt.Sprintf("{device=%q,uuid=%q,model=%q}", e.Device, e.UUID, e.Model)
			for _, v := range e.Values {
				page = fmt.Appendf(page, "%s%s %g\n", v.Signal, labels, v.Number)
			}
		}
	}
	_, _ = w.Write(page) // A failed scrape shows in the count of samples.
}

type prometheus struct {
	url string
	pid int
}

// startPrometheus gives each node an exporter, and has Prometheus scrape them and judge its rules at the nodes' own pace.
func startPrometheus(t *testing.T, nodes int) (prometheus, sink) {
	rules, err := filepath.Abs("testdata/rules.yml")
	must(t, err)
	config := fmt.Sprintf("global: {scrape_interval: %s, evaluation_interval: %[1]s}\nrule_files: [%q]\n"+
		"scrape_configs:\n- job_name: nodes\n  static_configs:\n", sim.Interval, rules)
	exporters := map[string]*exporter{}
	for i := range nodes {
		exporters[nodeName(i)] = &exporter{}
		listener := httptest.NewServer(exporters[nodeName(i)])
		t.Cleanup(listener.Close)
		config += fmt.Sprintf("  - {targets: [%q], labels: {instance: %s}}\n", listener.Listener.Addr(), nodeName(i))
	}
	dir, address := t.TempDir(), lab.FreeAddress(t)
	must(t, os.WriteFile(filepath.Join(dir, "config.yml"), []byte(config), 0o600))
	p := prometheus{url: "http://" + address}
	p.pid = daemon(t, p.url+"/-/ready", "prometheus",
		"--config.file="+filepath.Join(dir, "config.yml"), "--storage.tsdb.path="+dir, "--web.listen-address="+address)
	return p, func(node string, events []event.Event) {
		if slices.ContainsFunc(events, func(e event.Event) bool { return e.Type == event.TypeDevice && node != "" }) {
			exporters[node].latest.Store(&events)
		}
	}
}

func (p prometheus) samples(t *testing.T) float64 {
	return metric(t, p.url, "prometheus_tsdb_head_samples_appended_total")
}

func (p prometheus) mustHaveFound(t *testing.T, faults []*sim.Fault) {
	for _, fault := range faults {
		lab.Await(t, "Prometheus's alert for "+fault.Scenario, func() bool {
			query := fmt.Sprintf(`ALERTS{alertstate="firing",alertname=%q,instance=%q}`, fault.Kind, fault.Node)
			return strings.Contains(get(t, p.url+"/api/v1/query?query="+query), fault.Node)
		})
	}
}

// startInfluxDB returns its address and its process id.
func startInfluxDB(t *testing.T) (string, int) {
	dir, address := t.TempDir(), lab.FreeAddress(t)
	config := fmt.Sprintf("reporting-disabled = true\nbind-address = %q\n[meta]\ndir = '%[2]s/meta'\n"+
		"[data]\ndir = '%[2]s/data'\nwal-dir = '%[2]s/wal'\n[http]\nbind-address = %q\nlog-enabled = false\n", lab.FreeAddress(t), dir, address)
	must(t, os.WriteFile(filepath.Join(dir, "influxdb.conf"), []byte(config), 0o600))
	url := "http://" + address
	pid := daemon(t, url+"/ping", "influxd", "-config", filepath.Join(dir, "influxdb.conf"))
	response, err := http.Post(url+"/query?q=CREATE+DATABASE+jobwatch", "", nil)
	must(t, err)
	must(t, response.Body.Close())
	return url, pid
}

// againstPrometheus feeds one load to three systems at once.
func (r *reference) againstPrometheus(t *testing.T) {
	influxURL, influxPID := startInfluxDB(t)
	plain, keeping := serve(t, siteChoices), serve(t, siteChoices+fmt.Sprintf("influxdb: {url: %q}", influxURL))
	toPlain, toKeeping := agents(t, usualNodes, plain.Jobwatch), agents(t, usualNodes, keeping.Jobwatch)
	p, toPrometheus := startPrometheus(t, usualNodes)
	l := startLoad(t, usualNodes, 0, toPlain, toKeeping, toPrometheus)
	faults := l.breakThings(t)
	costs := l.costs(t, meter{p.pid, p.samples}, plain.meter(), keeping.meter(), meter{influxPID, keeping.samples})
	for i, name := range []string{"Prometheus", "jobwatch", "jobwatch, writing history", "InfluxDB"} {
		costs[i].print(name)
	}
	theirs, history := costs[0], costs[2]
	r.cost, history.cpu, history.meanMiB = costs[1], history.cpu+costs[3].cpu, history.meanMiB+costs[3].meanMiB
	say("jobwatch takes %.2f of Prometheus's CPU and %.2f of its memory", r.cores()/theirs.cores(), r.meanMiB/theirs.meanMiB)
	say("with InfluxDB, the two take %.2f and %.2f", history.cores()/theirs.cores(), history.meanMiB/theirs.meanMiB)
	plain.mustHaveFound(t, faults)
	keeping.mustHaveFound(t, faults)
	p.mustHaveFound(t, faults)
	if series := get(t, influxURL+"/query?db=jobwatch&q=SHOW+SERIES+LIMIT+100000"); !strings.Contains(series, nodeName(usualNodes-1)) {
		t.Errorf("InfluxDB has nothing of the last node: %.200s", series)
	}
}
