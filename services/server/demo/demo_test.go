package demo

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay"
)

var opening = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

func TestTheHistoryHoldsItsSixIncidentsAndMoreFollow(t *testing.T) {
	s := newScript(position{}.next(opening))
	player := replay.NewPlayer(engine.New(Settings(settings.Default()).Engine()))
	for s.Now().Before(opening.Add(3 * faultEvery)) {
		for _, e := range s.next() {
			e.Values = slices.Clone(e.Values)
			player.Play(e)
		}
	}
	got, later := map[event.Kind]string{}, 0
	for _, incident := range player.Finish() {
		if incident.Opened.After(opening) {
			later++
		} else if incident.Severity != event.Info {
			kinds := map[string]bool{}
			for _, f := range incident.Findings {
				kinds[string(f.Kind)] = true
			}
			got[incident.Cause.Kind] += incident.State + " " + strings.Join(slices.Sorted(maps.Keys(kinds)), " ")
		}
	}
	for kind, want := range map[event.Kind]string{
		"metadata_stall": "resolved", "retransmit_spike": "resolved", "training_crashed": "resolved",
		"gpu_throttling": "open gpu_throttling step_slowdown straggler", "training_stalled": "open", "loss_nonfinite": "open",
	} {
		if !strings.HasPrefix(got[kind], want) {
			t.Errorf("%s: got %q, want %q", kind, got[kind], want)
		}
	}
	if len(got) != 6 || later == 0 {
		t.Errorf("the history has %v, and %d incidents follow", got, later)
	}
}

func TestARestartGoesOnWhereItStopped(t *testing.T) {
	dir, at := t.TempDir(), position{}.next(opening)
	first := newScript(at)
	for range 10 {
		first.catchUp(opening)
	}
	at.Fed = first.Now()
	if err := at.save(dir); err != nil {
		t.Fatal(err)
	}
	saved, err := loadPosition(dir)
	if err != nil {
		t.Fatal(err)
	}
	if want := first.catchUp(opening); len(want) == 0 || !reflect.DeepEqual(newScript(saved).catchUp(opening), want) {
		t.Error("the events after a restart differ")
	}
	for _, e := range first.catchUp(opening.Add(5 * time.Hour)) {
		if e.Type != event.TypeJob {
			t.Fatalf("a sample from hours ago was kept: %+v", e)
		}
	}
	if next := saved.next(opening.Add(48 * time.Hour)); next.FirstJob < saved.FirstJob+1000 {
		t.Errorf("a new simulation starts at job %d", next.FirstJob)
	}
	if err := os.WriteFile(filepath.Join(dir, positionFile), []byte(`{"version":9}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := loadPosition(dir); err == nil || !strings.Contains(err.Error(), "afresh") {
		t.Errorf("an unknown version gave %v", err)
	}
}

func TestNoSettingReachesOutside(t *testing.T) {
	site := settings.Default()
	site.Server.DataDir, site.InfluxDB.URL, site.API.Socket = "/var/lib/jobwatch", "http://influx.example.org", "/run/jobwatch.sock"
	site.Alerting.Operators.Email = route.List{"oncall@example.org"}
	if got := Settings(site); !reflect.DeepEqual(got, Settings(settings.Default())) || got.Server.DataDir != DataDir {
		t.Errorf("the demo took some of the site's settings: %+v", got)
	}
}
