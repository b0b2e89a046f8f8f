package engine

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/rule"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stored"
	"github.com/jobwatch-hpc/jobwatch/internal/stored/storedtest"
)

func TestTheSnapshotKeepsItsSchema(t *testing.T) {
	roots := map[string]any{"header": header{}, "state": state{}, "cluster": detect.Cluster{}, "nodes": nodeWatcher{}, "runs": jobWatcher{}}
	named := func(name event.Kind, when string) rule.Rule {
		return rule.Rule{Rule: event.Rule{Name: name, When: when}}
	}
	s := withRules(t, named("device_rule", "gpu_power_watts > 1"), named("queue_rule", "queue_pending_jobs > 1"), named("step_rule", "loss > 1"))
	for name, detector := range s.Detectors.Set().States() {
		roots["detectors."+name] = detector
	}
	storedtest.Pin(t, "testdata/snapshot-2.schema", roots)
}

func TestASnapshotOfAnotherFormatIsRefused(t *testing.T) {
	newer, _ := stored.Marshal(map[string]any{"format": snapshotFormat + 1, "a_later_field": "x"})
	if _, err := Restore(siteSettings(), bytes.NewReader(newer)); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("a newer snapshot gave %v", err)
	}
	for _, damaged := range []string{"", "not a snapshot", "\xa0"} {
		if _, err := Restore(siteSettings(), strings.NewReader(damaged)); err == nil || errors.Is(err, ErrNewerFormat) {
			t.Errorf("%q gave %v", damaged, err)
		}
	}
}

func busySnapshot(t testing.TB) []byte {
	e := New(siteSettings())
	e.Apply(scene(400, jobState(0, "1", event.StateRunning, "0"), hotGPU("0", 200), logSteps("1", 1, 0, 400),
		once(5, event.Event{Type: event.TypeCommand, Job: "1", Command: &event.Command{Action: event.ActionSilence, ID: "s", Until: at(9000)}})))
	var saved bytes.Buffer
	if err := e.Save(&saved); err != nil {
		t.Fatal(err)
	}
	return saved.Bytes()
}

func TestStateThatIsNotUnderstoodIsAnError(t *testing.T) {
	saved := busySnapshot(t)
	for _, field := range []string{"silences", "timeline", "usual_clock", "anchor"} {
		renamed := field[:len(field)-1] + "X"
		_, err := Restore(siteSettings(), bytes.NewReader(bytes.ReplaceAll(saved, []byte(field), []byte(renamed))))
		if err == nil || !strings.Contains(err.Error(), renamed+": unknown field") {
			t.Errorf("with %s renamed: %v", field, err)
		}
	}
	for length := 0; length < len(saved); length += 97 {
		if _, err := Restore(siteSettings(), bytes.NewReader(saved[:length])); err == nil {
			t.Fatalf("the first %d of %d bytes were accepted", length, len(saved))
		}
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(busySnapshot(f))
	f.Fuzz(func(_ *testing.T, snapshot []byte) { _, _ = Restore(siteSettings(), bytes.NewReader(snapshot)) })
}

var makeSnapshot = flag.Bool("make-snapshot", false, "write the fixture of the current snapshot format, if there is none")

func TestASnapshotOfFormat2GoesOnWhereItStopped(t *testing.T) {
	const fixture = "testdata/snapshot-2.cbor"
	before, after := cut(scene(900, jobState(0, "1", event.StateRunning, "0"), hotGPU("0", 200), logSteps("1", 1, 0, 800), jobState(800, "1", event.StateCompleted)), 400)
	if _, err := os.Stat(fixture); *makeSnapshot && err != nil {
		e, saved := New(siteSettings()), &bytes.Buffer{}
		e.Apply(before)
		if err := cmp.Or(e.Save(saved), os.WriteFile(fixture, saved.Bytes(), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	saved, err := os.ReadFile(fixture)
	e, restoreErr := Restore(siteSettings(), bytes.NewReader(saved))
	if err := cmp.Or(err, restoreErr); err != nil {
		t.Fatal(err)
	}
	var o outcome
	o.take(e.Apply(after))
	o.expect(t, "u1 resolved gpu_throttling job_ended")
}
