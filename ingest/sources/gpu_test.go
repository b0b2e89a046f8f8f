package sources

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestGPUSettings(t *testing.T) {
	for _, c := range []struct {
		settings GPUSettings
		want     string
	}{
		{GPUSettings{}, "dcgm amd_exporter"},
		{GPUSettings{DCGM: "off"}, "amd_exporter"},
		{GPUSettings{DCGM: "127.0.0.1:19400"}, "dcgm"},
		{GPUSettings{NvidiaSMI: "/opt/nvidia-smi"}, ""},
		{GPUSettings{DCGM: "n01"}, "dcgm: an exporter's address is HOST:PORT, or an http or https URL, or off"},
		{GPUSettings{GPUProcesses: "maybe"}, `gpu_processes is "maybe", and must be on or off`},
		{GPUSettings{Exporters: []string{"n[1-2]:9400", "n[1-2]"}}, "exporters: entry 2: an exporter's address is HOST:PORT, or an http or https URL"},
	} {
		var got []string
		for _, candidate := range c.settings.exporterCandidates("n01") {
			got = append(got, candidate.Name())
		}
		if err := c.settings.Validate(); err != nil {
			got = []string{err.Error()}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v gave %q, want %q", c.settings, got, c.want)
		}
	}
}

func TestGPUAndNetworkSourcesCanAllBeTurnedOff(t *testing.T) {
	s := Settings{
		GPU:     GPUSettings{DCGM: "off", AMDExporter: "false", NvidiaSMI: "Off", KernelLog: "off"},
		Network: NetworkSettings{InfiniBand: "off", Ethernet: "off", TCP: "off"},
	}
	if found := append(gpuSources(s, ingest.Host{}), networkSources(s, ingest.Host{})...); len(found) > 0 {
		t.Errorf("got %v", found)
	}
}

// deviceWatch runs one node's detectors.
type deviceWatch struct {
	node     detect.Node
	findings []event.Finding
}

func (w *deviceWatch) observe(now time.Time, events []event.Event) {
	set := detectors.DefaultSettings().Set()
	check := set.NewCheck(func(f event.Finding) {
		if spec := set.Catalog.Of(f.Kind); !f.Ongoing {
			spec.Classify(&f)
			spec.Word(&f)
			w.findings = append(w.findings, f)
		}
	})
	for _, e := range events {
		e.Node, e.Arrived = "n01", now
		if e.Time.IsZero() {
			e.Time = now
		}
		w.node.Observe(check, &e)
	}
}

// watchSource polls every 10 s for a quarter of an hour, and returns what the detectors reported.
func watchSource(t *testing.T, source ingest.Source, before func(second int)) string {
	t.Helper()
	var w deviceWatch
	for second := 0; second < 900; second += 10 {
		before(second)
		now, got := time.Unix(1772445600+int64(second), 0), ingest.Collected{}
		if err := source.Poll(t.Context(), now, &got); err != nil {
			t.Fatal(err)
		}
		w.observe(now, got.Events)
	}
	var reports []string
	for _, f := range w.findings {
		reports = append(reports, fmt.Sprintf("%s/%s closed=%t", f.Kind, f.Variant, f.Closed))
	}
	return strings.Join(reports, ", ")
}

func watchDCGM(t *testing.T, readings func(second int) (energy, xid int)) string {
	var page atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, page.Load()) }))
	defer server.Close()
	s := Settings{GPU: GPUSettings{DCGM: server.URL, NvidiaSMI: "off", KernelLog: "off"}}
	return watchSource(t, gpuSources(s, ingest.Host{Node: "n01", Proc: t.TempDir()})[0], func(second int) {
		energy, xid := readings(second)
		page.Store(fmt.Sprintf("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{gpu=\"0\"} %d\nDCGM_FI_DEV_XID_ERRORS{gpu=\"0\"} %d\n", energy, xid))
	})
}

func TestAnExportersStickyXidIsOneFaultThatEnds(t *testing.T) {
	got := watchDCGM(t, func(second int) (int, int) { return 300000 * second, 31 * min(second/100, 1) })
	if want := "gpu_fault/31 closed=false, gpu_fault/31 closed=true"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnExporterThatServesOldValuesIsStale(t *testing.T) {
	got := watchDCGM(t, func(second int) (int, int) { return 300000 * min(second, 200), 0 })
	if want := "telemetry_lost/frozen closed=false"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPinnedCountersAndTheirResetRaiseNothing(t *testing.T) {
	host := ingest.Host{Sys: t.TempDir()}
	got := watchSource(t, networkSources(Settings{}, host)[0], func(second int) {
		wait, symbols := "4294967295", "65535"
		if second >= 400 {
			wait, symbols = "0", "0"
		}
		ingesttest.WriteTree(t, filepath.Join(host.Sys, "class/infiniband/mlx5_0/ports/1"), map[string]string{
			"state": "4: ACTIVE", "rate": "400 Gb/sec", "counters/port_xmit_wait": wait, "counters/symbol_error": symbols,
			"counters/port_xmit_data": strconv.Itoa(second * 1e9), "counters/port_xmit_packets": strconv.Itoa(second * 1e6),
		})
	})
	if got != "" {
		t.Errorf("got %q", got)
	}
}

func TestGPUAndNetworkFormatsThatAreNotReadSaySo(t *testing.T) {
	for text, want := range map[string]string{
		"2026/03/02 10:00:00.000, 5 %, 41\n2026/03/02 10:00:05.000, 6 %, 41\n": "without its header",
		"Mon Mar  2 10:00:00 2026\n+------+\n| NVIDIA-SMI 550.54 |\n":          "nvidia-smi's table",
		"pid, process_name, used_gpu_memory [MiB]\n41, python, 9 MiB\n":        "list of processes",
		"TcpExt: SyncookiesSent TCPTimeouts\nTcpExt: 0 4\n":                    "/proc/net/snmp",
	} {
		_, err := Read(Settings{}, strings.NewReader(text), ingest.File{Name: "in"}, &ingest.Collected{})
		ingesttest.WantProblems(t, []error{err}, want)
	}
}

func TestAJobsLogThatShowsItsDevicesIsStillALog(t *testing.T) {
	for _, prelude := range []string{
		"+------+\n| NVIDIA-SMI 550.54 |\n+------+\n", "index, memory.used [MiB]\n0, 4 MiB\n", "CA 'mlx5_0'\n\tPort 1:\n\t\tState: Active\n",
		"NVRM: Xid (PCI:0000:1b:00): 13, Graphics Exception\n",
	} {
		var got ingest.Collected
		text := prelude + "iter 1: loss 4.2500, time 90.00ms\niter 2: loss 4.2000, time 90.00ms\n"
		if format, err := Read(Settings{}, strings.NewReader(text), ingest.File{Name: "in"}, &got); err != nil || got.Events[0].Type != event.TypeStep {
			t.Errorf("%q was read as %s: %v", prelude, format, err)
		}
	}
}
