package settings

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
)

func TestEverySourceAndDetectorTakesOff(t *testing.T) {
	text := "tls: off\nsources:\n"
	for key := range keysOf(reflect.TypeFor[sources.Settings]()) {
		if key != "exporters" {
			text += fmt.Sprintf("  %s: off\n", key)
		}
	}
	text += "detectors:\n"
	for key := range keysOf(reflect.TypeFor[detectors.Settings]()) {
		text += fmt.Sprintf("  %s: off\n", key)
	}
	s, err := Read(strings.NewReader(text), "site.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if left := sources.OfNode(s.Sources, ingest.Host{}); len(left) > 0 || sources.OfScheduler(s.Sources) != nil || !s.Server.TLS.Disabled {
		t.Errorf("still on: %v, or the scheduler, or TLS", left)
	}
	want := Default().Detectors.GPUThrottling
	want.Disabled = true
	if s.Detectors.GPUThrottling != want {
		t.Errorf("got %+v, want the defaults kept: %+v", s.Detectors.GPUThrottling, want)
	}
}

func TestShortFormsLeaveTheirAnchorsAlone(t *testing.T) {
	s, err := Read(strings.NewReader("keep: &k 1.5d\ncluster: *k\nsources: {ipmi: &no off, dcgm: *no, nfs: *no, lustre: on}"), "site.yaml")
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(s.Server.Keep, s.Cluster, s.Sources.GPU.DCGM, s.Sources.Storage.NFS.Disabled, s.Sources.Storage.Lustre.Disabled)
	if want := fmt.Sprintln(36*time.Hour, "1.5d", "off", true, false); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	_, err = Read(strings.NewReader("sources:\n  ipmi: of"), "site.yaml")
	if want := `site.yaml:2: sources.ipmi: expected off, or keys with values, not "of"`; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}
