package alertmanager

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

func firing(labels string) string {
	return `{"version":"4","alerts":[{"status":"firing","startsAt":"2026-03-02T10:00:00Z","annotations":{"summary":"Too\nhot"},"labels":{"alertname":"Hot",` + labels + `}}]}`
}

var notifications = map[string]string{
	firing(`"instance":"n01:9100"`):                                          "n01  warning Too hot",
	firing(`"instance":"https://n01.example.org:9100/metrics"`):              "n01.example.org  warning",
	firing(`"instance":"10.0.0.7:9400","Hostname":"n02","gpu":"3"`):          "n02 3 warning",
	firing(`"Hostname":"n02","gpu":"3","GPU_I_ID":"1","severity":"page"`):    "n02 3.1 critical",
	firing(`"node":"n03","instance":"exporter:8080","severity":"none"`):      "n03  info",
	firing(`"node":"0","instance":"n04:9100"`):                               "n04 ",
	firing(`"node":"n05","UUID":"GPU-0b7e2c1a-1111-2222-3333-444455556666"`): "n05 GPU-0b7e2c1a",
	firing(`"instance":"10.0.0.7:9100"`):                                     "names no node",
	firing(`"instance":"[fe80::1]:9100"`):                                    "names no node",
	firing(`"instance":"localhost:9100"`):                                    "names no node",
	firing(`"node":"n01; reboot"`):                                           "names no node",
	firing(`"job":"watchdog"`):                                               "names no node",
	firing(`"node":"n01","source":"jobwatch"`):                               "own 1",
	`{"alerts":[{"status":"pending","labels":{"alertname":"Hot"}}]}`:         "neither firing nor resolved",
	`{"alerts":[{"status":"firing","labels":{"node":"n01"}}]}`:               "no label alertname",
	`{"alerts":[],"truncatedAlerts":4}`:                                      "4 more alerts were cut off",
	`{"text":"hello"}`:                                                       `has no "alerts"`,
	`[{"labels":{"alertname":"Hot"}}]`:                                       "not a notification",
}

func TestNotifications(t *testing.T) {
	for body, want := range notifications {
		var found ingest.Collected
		own, err := Read(strings.NewReader(body), time.Now(), &found)
		got := fmt.Sprint("own ", own, err, found.Problems)
		for _, e := range found.Events {
			got = fmt.Sprintln(e.Node, e.Device, e.Alert.Severity, e.Alert.Summary)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gave %q, want %q", body, got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for body := range notifications {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		var found ingest.Collected
		_, _ = Read(strings.NewReader(body), time.Now(), &found)
		for _, e := range found.Events {
			if _, err := e.MarshalLine(); err != nil || e.Validate() != nil || !hostName.MatchString(e.Node) {
				t.Errorf("it gave %+v: %v", e, err)
			}
		}
	})
}
