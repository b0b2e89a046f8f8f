package recording

import (
	"reflect"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/rule"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestARecordingCarriesTheRules(t *testing.T) {
	plain := rule.Rule{Rule: event.Rule{Name: "hot_hbm", When: "gpu_memory_temperature_celsius > 90", For: time.Minute}}
	worded, placed := plain, plain
	worded.Summary, worded.Runbook = "Room B is hot", "Call the facilities desk."
	placed.Name, placed.Nodes = "hot_rack", rule.Names{"secret[1-4]"}
	s := engine.DefaultSettings()
	s.Detectors.Extra = rule.List{worded, placed}.Definitions()
	file := build(t, Header{Settings: s}, []event.Event{{Type: event.TypeTick, Time: time.Now()}})
	anonymous, err := Anonymise(file)
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []rule.List{{worded, placed}, {plain}} {
		h, _, err := read([][]byte{file, anonymous}[i])
		if got := rule.Among(h.Settings.Detectors.Extra); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v (%v), want %+v", got, err, want)
		}
	}
}
