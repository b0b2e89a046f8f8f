package sources

import (
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

func TestFilesThatWereFilteredOrSorted(t *testing.T) {
	for content, want := range map[string]string{
		"     rx_prio3_pause: 7\n     rx_prio3_pause_duration: 2000000\n": "net_pause_frames_total=7 net_pause_seconds_total=2",
		`[{"usage": {"gfx_activity": 50}, "gpu": 0}]`:                     "gpu_utilization_ratio=0.5",
	} {
		var got ingest.Collected
		if _, err := Read(Settings{}, strings.NewReader(content), ingest.File{Name: "0.txt"}, &got); err != nil {
			t.Fatal(err)
		}
		ingesttest.WantValues(t, got.Events, "0", want)
	}
}

func TestAListOfEventsIsNotTakenForMetrics(t *testing.T) {
	const list = `[{"type": "step", "job": "7", "step": 5, "values": {"loss": 2.5}}]`
	var got ingest.Collected
	_, err := Read(Settings{}, strings.NewReader(list), ingest.File{Name: "f"}, &got)
	if err == nil || !strings.Contains(err.Error(), "one event a line") || len(got.Events) > 0 {
		t.Errorf("got %v and %v", err, got.Events)
	}
}
