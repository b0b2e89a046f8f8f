//go:build e2e

package exporters

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

func TestThreeLinesInPrometheusLeadToAnIncident(t *testing.T) {
	page, err := os.ReadFile("../../docs/api.md")
	if err != nil {
		t.Fatal(err)
	}
	j := lab.Install(t, "email: {domain: example.org}\nsources: {scheduler: off, dcgm: off, amd_exporter: off}")
	j.Serve(t)
	token := j.Write(t, "prometheus.token", j.Run(t, "token", "create", "--prometheus"))
	lines := strings.NewReplacer("https://head:8420", j.URL, "/etc/prometheus/jobwatch.token", token).
		Replace(regexp.MustCompile(`(?m)^remote_write:\n.*\n.*\n`).FindString(string(page)))
	const job = `{"type":"job","time":%q,"job":"71","state":"running","user":"u1","account":"vision","nodes":{"n01":["1"]}}`
	j.Run(t, "send", j.Write(t, "job.jsonl", fmt.Sprintf(job, time.Now().UTC().Format(time.RFC3339))))

	// The second GPU's memory starts to fail after a few scrapes.
	var scrapes atomic.Int64
	dcgm := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		errors := max(0, scrapes.Add(1)-3)
		for gpu := range int64(2) {
			fmt.Fprintf(w, "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{gpu=\"%d\",Hostname=\"n01\"} %d\n", gpu, gpu*errors)
		}
	}))
	t.Cleanup(dcgm.Close)
	settings := fmt.Sprintf("global: {scrape_interval: 1s}\nscrape_configs: [{job_name: gpus, static_configs: [{targets: [%q]}]}]\n%s", dcgm.Listener.Addr(), lines)
	address := lab.FreeAddress(t)
	lab.StartDaemon(t, "http://"+address+"/-/ready", "prometheus", "--web.listen-address="+address,
		"--config.file="+j.Write(t, "prometheus.yml", settings), "--storage.tsdb.path="+filepath.Join(t.TempDir(), "data"))

	var listed string
	lab.Await(t, "the owner to be told", func() bool {
		listed = j.Run(t, "incidents", "--json")
		return strings.Contains(listed, "u1@example.org")
	})
	if !strings.Contains(listed, `"cause":{"kind":"gpu_fault","node":"n01","device":"1"`) || strings.Count(listed, "\n") != 1 {
		t.Errorf("got %s", listed)
	}
}
