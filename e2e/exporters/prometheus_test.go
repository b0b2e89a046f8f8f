//go:build e2e

// Package exporters tests the GPU and fabric sources against Prometheus, node_exporter and the kernel's own network.
package exporters

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/fabric"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/remotewrite"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// startNodeExporter runs the real one on this host's /proc, and on a sysfs of our own that has one InfiniBand port.
func startNodeExporter(t *testing.T) (address, sys string) {
	address, sys = lab.FreeAddress(t), t.TempDir()
	ingesttest.WriteTree(t, filepath.Join(sys, "class/infiniband/mlx5_0"), map[string]string{
		"board_id": "B\n", "fw_ver": "28\n", "hca_type": "MT4129\n",
		"ports/1/state": "4: ACTIVE\n", "ports/1/phys_state": "5: LinkUp\n", "ports/1/rate": "400 Gb/sec (4X NDR)\n", "ports/1/link_layer": "InfiniBand\n",
		"ports/1/counters/port_xmit_data": "1000\n", "ports/1/counters/symbol_error": "3\n", "ports/1/counters/port_xmit_wait": "4294967295\n",
		"ports/1/hw_counters/lifespan": "10\n",
	})
	lab.StartDaemon(t, "http://"+address+"/metrics", "prometheus-node-exporter", "--web.listen-address="+address, "--path.sysfs="+sys,
		"--collector.disable-defaults", "--collector.infiniband", "--collector.netstat", "--collector.uname", "--collector.meminfo", "--collector.cpu")
	return address, sys
}

const port = "net_link_up=1 net_link_rate_gbps=400 net_transmit_bytes_total=4000 net_symbol_errors_total=3 " +
	"net_transmit_wait_ticks_total=- net_counters_saturated=1"

func shortHostname(t *testing.T) string {
	name, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	short, _, _ := strings.Cut(name, ".")
	return short
}

func TestNodeExporterAndSysfsShowOnePort(t *testing.T) {
	address, sys := startNodeExporter(t)
	scraper := sources.OfExporters(sources.Settings{GPU: sources.GPUSettings{Exporters: []string{address}}})[0]
	var scraped, direct ingest.Collected
	sysfs := fabric.InfiniBand(filepath.Join(sys, "class/infiniband"))
	if err := errors.Join(scraper.Poll(t.Context(), time.Now(), &scraped), sysfs.Poll(t.Context(), time.Now(), &direct)); err != nil {
		t.Fatal(err)
	}
	ingesttest.WantProblems(t, scraped.Problems)
	ingesttest.WantValues(t, scraped.Events, "mlx5_0/1", port)
	ingesttest.WantValues(t, direct.Events, "mlx5_0/1", port)
	for device, signal := range map[string]event.Signal{"tcp": event.NetRetransmits, "host": event.NodeMemoryAvailable} {
		found := ingesttest.Of(scraped.Events, device)
		if len(found) != 1 || found[0].Node != shortHostname(t) {
			t.Fatalf("%s: got %+v", device, found)
		}
		if _, ok := found[0].Values.Get(signal); !ok {
			t.Errorf("%s lacks %s", device, signal)
		}
	}
}

// prometheusSettings spread each scrape over many small requests from several shards.
const prometheusSettings = `global: {scrape_interval: 1s}
scrape_configs: [{job_name: nodes, static_configs: [{targets: ["%s", "%s"]}]}]
remote_write:
  - url: %s
    queue_config: {min_shards: 4, max_samples_per_send: 20, batch_send_deadline: 1s}
`

func TestRemoteWriteFromPrometheusGivesWholeScrapes(t *testing.T) {
	nodeExporter, _ := startNodeExporter(t)
	var job atomic.Int64
	job.Store(71)
	dcgm := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		holder := job.Load()
		for gpu := range 8 {
			for i, kind := range []string{"CRC_FLIT", "CRC_DATA", "REPLAY", "RECOVERY"} {
				fmt.Fprintf(w, "DCGM_FI_DEV_NVLINK_%s_ERROR_COUNT_TOTAL{gpu=\"%d\",Hostname=\"n01\",hpc_job=\"%d\"} %d\n", kind, gpu, holder, 1<<i)
			}
		}
	}))
	defer dcgm.Close()

	receiver := remotewrite.NewReceiver()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var rest ingest.Collected
		status, err := receiver.Write(r, &rest)
		if err != nil || len(rest.Problems) > 0 {
			t.Error(err, rest.Problems)
		}
		w.WriteHeader(status)
	}))
	t.Cleanup(service.Close)
	folder, address := t.TempDir(), lab.FreeAddress(t)
	ingesttest.WriteTree(t, folder, map[string]string{"settings.yml": fmt.Sprintf(prometheusSettings, nodeExporter, dcgm.Listener.Addr(), service.URL)})
	lab.StartDaemon(t, "http://"+address+"/-/ready", "prometheus", "--web.listen-address="+address,
		"--config.file="+filepath.Join(folder, "settings.yml"), "--storage.tsdb.path="+filepath.Join(folder, "data"))

	var got ingest.Collected
	// A new job changes every series' labels, which makes Prometheus mark the old series stale.
	for _, holder := range []int64{71, 72} {
		job.Store(holder)
		lab.Await(t, fmt.Sprint("the GPUs of job ", holder), func() bool {
			receiver.Flush(time.Now(), &got)
			held := slices.ContainsFunc(got.Events, func(e event.Event) bool { return e.Job == fmt.Sprint(holder) && len(e.GPUs) == 8 })
			return held && len(ingesttest.Of(got.Events, "mlx5_0/1")) > 0
		})
	}
	ingesttest.WantProblems(t, got.Problems)
	for i, e := range got.Events {
		switch {
		case e.Family() == event.FamilyGPU && e.Node == "n01":
			ingesttest.WantValues(t, got.Events[i:i+1], e.Device, "gpu_nvlink_errors_total=15")
		case e.Device == "mlx5_0/1":
			ingesttest.WantValues(t, got.Events[i:i+1], e.Device, port)
		}
		if e.Source == "node-exporter" && e.Node != shortHostname(t) {
			t.Errorf("got %+v", e)
		}
	}
}
