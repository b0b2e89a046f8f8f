// Package readingstest helps the tests of the readers of devices.
package readingstest

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Read reads text that the format must recognise and read to its end.
func Read(t testing.TB, format ingest.Format, text string) ingest.Collected {
	t.Helper()
	if !format.Recognise([]byte(text)) {
		t.Fatalf("%s does not recognise the text", format.Name)
	}
	var got ingest.Collected
	if err := format.Read(strings.NewReader(text), ingest.File{Name: "input"}, &got); err != nil {
		t.Fatal(err)
	}
	return got
}

// Of returns the device's events.
func Of(events []event.Event, device string) []event.Event {
	var found []event.Event
	for _, e := range events {
		if e.Type == event.TypeDevice && e.Device == device {
			found = append(found, e)
		}
	}
	return found
}

// Want checks the last of a device's events against values such as "gpu_power_watts=250 gpu_xid=-", where - is absent.
func Want(t testing.TB, events []event.Event, device, values string) {
	t.Helper()
	found := Of(events, device)
	if len(found) == 0 {
		t.Fatalf("no event of device %q among %d", device, len(events))
	}
	for pair := range strings.FieldsSeq(values) {
		name, text, _ := strings.Cut(pair, "=")
		signal, known := event.LookupSignal(name)
		want, err := strconv.ParseFloat(text, 64)
		if !known || err != nil && text != "-" {
			t.Fatalf("%q is not a signal and a value", pair)
		}
		if got, ok := found[len(found)-1].Values.Get(signal); ok == (text == "-") || math.Abs(got-want) > math.Abs(want)*1e-12 {
			t.Errorf("device %s: %s is %v (present: %t), want %s", device, name, got, ok, text)
		}
	}
}

// WantProblems checks that there are as many problems as parts, and that each holds its part.
func WantProblems(t testing.TB, problems []error, parts ...string) {
	t.Helper()
	if len(problems) != len(parts) {
		t.Fatalf("problems are %q, want %q", problems, parts)
	}
	for i, part := range parts {
		if !strings.Contains(problems[i].Error(), part) {
			t.Errorf("the problem is %q, want %q in it", problems[i], part)
		}
	}
}

// WriteTree writes executable files under root, by their paths.
func WriteTree(t testing.TB, root string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
}

// Fuzz checks that whatever the formats are given, their events are valid and hold possible values only.
func Fuzz(f *testing.F, seeds []string, formats ...ingest.Format) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range formats {
			var got ingest.Collected
			format.Recognise([]byte(text))
			_ = format.Read(strings.NewReader(text), ingest.File{Name: "input"}, &got)
			for _, e := range got.Events {
				if err := e.Validate(); err != nil || len(e.Values.Possible()) != len(e.Values) {
					t.Fatalf("%s gave %+v: %v", format.Name, e, err)
				}
			}
		}
	})
}
