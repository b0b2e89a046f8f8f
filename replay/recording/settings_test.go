package recording

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stored/storedtest"
)

func readFile(t testing.TB, path string) []byte {
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// withHeader returns a recording with no events.
func withHeader(version int, header string) []byte {
	var b Builder
	return b.appendFrame(b.appendFrame(fmt.Appendf(nil, "%s%d\n", magic, version), frameHeader, []byte(header)), frameEnd, nil)
}

func TestEverySettingSurvivesInEveryFormat(t *testing.T) {
	defaults := engine.DefaultSettings()
	file := settings{Detectors: defaults.Detectors, Alerting: defaults.Alerting}
	decoder := yaml.NewDecoder(bytes.NewReader(readFile(t, "testdata/every-setting-1.yaml")))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil {
		t.Fatal(err)
	}
	want := engine.Settings{Cluster: file.Cluster, Detectors: file.Detectors, Alerting: file.Alerting, Actions: defaults.Actions}
	want.Alerting.Site = route.Site{
		PublicURL: "https://jobwatch.example.org", RunbookLinks: map[event.Kind]string{"gpu_fault": "https://wiki.example.org/gpu"},
		MailDomain: "example.org", AllowedDomains: []string{"example.net"}, DirectMessages: true, Refreshed: []string{"oncall"},
	}
	fresh, err := new(Builder).Finish(Header{Settings: want})
	if err != nil {
		t.Fatal(err)
	}
	for name, recording := range map[string][]byte{
		"format 1": readFile(t, "testdata/every-setting-1.jwr"), "format 2": readFile(t, "testdata/every-setting-2.jwr"), "a new file": fresh,
	} {
		if h, _, err := read(recording); err != nil || !reflect.DeepEqual(h.Settings, want) {
			t.Errorf("%s gave %v and\n%+v\nwant\n%+v", name, err, h.Settings, want)
		}
	}
}

func TestARecordingCarriesTheDrainSettingsButNotTheCommand(t *testing.T) {
	s := engine.DefaultSettings()
	s.Actions.Drain.Kinds, s.Actions.Drain.PerHour, s.Actions.Drain.Command = []event.Kind{"gpu_fault"}, 5, []string{"drain", "--token", "secret"}
	file, err := new(Builder).Finish(Header{Settings: s})
	h, _, readErr := read(file)
	if s.Actions.Drain.Command = nil; err != nil || readErr != nil || !reflect.DeepEqual(h.Settings.Actions, s.Actions) {
		t.Errorf("%+v, %v, %v", h.Settings.Actions, err, readErr)
	}
}

func TestSettingsThatARecordingLacksKeepTheirDefaults(t *testing.T) {
	want := engine.DefaultSettings()
	want.Alerting.Alerts.StormMessages = 3
	for version, header := range map[int]string{
		1: `{"settings":{"Alerting":{"Alerts":{"StormMessages":3}}}}`,
		2: `{"settings":{"alerts":{"storm_messages":3}}}`,
	} {
		if h, _, err := read(withHeader(version, header)); err != nil || !reflect.DeepEqual(h.Settings, want) {
			t.Errorf("format %d gave %+v, %v", version, h.Settings, err)
		}
	}
}

func TestASettingThatIsNotUnderstoodIsAnError(t *testing.T) {
	for _, c := range []struct {
		version        int
		settings, want string
	}{
		{1, `{"Detectors":{"Job":{"GPUIdle":{"Patience":1}}}}`, "patience"},
		{2, `{"detectors":{"gpu_idle":{"patience":1}}}`, "patience"},
		{2, `{"detectors":{"gpu_melted":{}}}`, "gpu_melted"},
		{2, `{"Detectors":{}}`, "Detectors"},
		{2, `{"alerts":{"wait":"soon"}}`, "soon"},
	} {
		if _, _, err := read(withHeader(c.version, `{"settings":`+c.settings+`}`)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gave %v", c.settings, err)
		}
	}
}

func TestTheHeaderHasItsPinnedSchema(t *testing.T) {
	storedtest.Pin(t, fmt.Sprintf("testdata/header-%d.schema", formatVersion), map[string]any{"header": Header{}})
	// No settings file has these keys, so nothing else checks that they are explicit.
	for field := range reflect.TypeFor[route.Site]().Fields() {
		if field.IsExported() && field.Tag.Get("yaml") == "" {
			t.Errorf("Site.%s has no yaml tag", field.Name)
		}
	}
}
