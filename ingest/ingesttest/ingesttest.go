// Package ingesttest helps to test formats and sources.
package ingesttest

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Read reads the text, as a file named "in", with the first format that recognises it. An error becomes the last problem.
func Read(t testing.TB, text string, formats ...ingest.Format) *ingest.Collected {
	t.Helper()
	got, err := read(t, text, formats...)
	if err != nil {
		got.Problem(err)
	}
	return &got
}

// ReadWhole is Read for text that the format must read to its end.
func ReadWhole(t testing.TB, format ingest.Format, text string) ingest.Collected {
	t.Helper()
	got, err := read(t, text, format)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func read(t testing.TB, text string, formats ...ingest.Format) (got ingest.Collected, err error) {
	t.Helper()
	i := slices.IndexFunc(formats, func(f ingest.Format) bool { return f.Recognise([]byte(text[:min(len(text), ingest.HeadBytes)])) })
	if i < 0 {
		t.Fatalf("no format recognises %.80q", text)
	}
	err = formats[i].Read(strings.NewReader(text), ingest.File{Name: "in"}, &got)
	return got, err
}

// Poll polls the source once. An error becomes the last problem.
func Poll(t testing.TB, source ingest.Source, now time.Time) *ingest.Collected {
	var got ingest.Collected
	if err := source.Poll(t.Context(), now, &got); err != nil {
		got.Problem(err)
	}
	return &got
}

// Line describes an event in few words: "scratch job=7 fs_read_bytes_total=512", or "7#0 running n1=0,1".
func Line(e event.Event) string {
	words := []string{e.Device}
	switch {
	case e.Type == event.TypeJob:
		words = []string{fmt.Sprintf("%s#%d %s", e.Job, e.Attempt, e.Spec.State)}
		for node, gpus := range e.Spec.Nodes {
			words = append(words, node+"="+strings.Join(gpus, ","))
		}
	case e.Type == event.TypeNode:
		words = []string{e.Node + " " + e.NodeStatus.String()}
	case e.Job != "":
		words[0] += " job=" + e.Job
	}
	for _, v := range e.Values {
		words = append(words, v.Signal.String()+"="+strconv.FormatFloat(v.Number, 'f', -1, 64))
	}
	slices.Sort(words[1:])
	return strings.Join(words, " ")
}

// Want checks every event against a Line, in order. A wanted line that starts with "!" is part of the next problem.
func Want(t testing.TB, got *ingest.Collected, want ...string) {
	t.Helper()
	var lines, wantLines []string
	for _, e := range got.Events {
		lines = append(lines, Line(e))
	}
	problems := got.Problems
	for _, line := range want {
		part, isProblem := strings.CutPrefix(line, "!")
		switch {
		case !isProblem:
			wantLines = append(wantLines, line)
		case len(problems) == 0 || !strings.Contains(problems[0].Error(), part):
			t.Fatalf("want a problem with %q, got %v", part, problems)
		default:
			problems = problems[1:]
		}
	}
	if !slices.Equal(lines, wantLines) || len(problems) > 0 {
		t.Errorf("got:\n%s\n%v\nwant:\n%s", strings.Join(lines, "\n"), problems, strings.Join(wantLines, "\n"))
	}
}

// Fuzz checks that no input makes a format panic, or emit an impossible value or an invalid job.
func Fuzz(f *testing.F, formats []ingest.Format, seeds ...string) { fuzz(f, false, seeds, formats) }

// FuzzValid is Fuzz for formats that promise that every event is valid.
func FuzzValid(f *testing.F, seeds []string, formats ...ingest.Format) { fuzz(f, true, seeds, formats) }

func fuzz(f *testing.F, allValid bool, seeds []string, formats []ingest.Format) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var got ingest.Collected
		for _, format := range formats {
			format.Recognise([]byte(text))
			_ = format.Read(strings.NewReader(text), ingest.File{Name: "in"}, &got)
		}
		for _, e := range got.Events {
			if len(e.Values.Possible()) < len(e.Values) || (allValid || e.Spec != nil) && e.Validate() != nil {
				t.Fatalf("emitted %+v", e)
			}
		}
	})
}

// Folder is WriteTree into a new folder.
func Folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	WriteTree(t, dir, files)
	return dir
}

// WriteTree writes files by their paths under dir. Those that start with "#!" can be run.
func WriteTree(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path, mode := filepath.Join(dir, name), os.FileMode(0o644)
		if strings.HasPrefix(content, "#!") {
			mode = 0o755
		}
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode)); err != nil {
			t.Fatal(err)
		}
	}
}

// Of returns the device's events.
func Of(events []event.Event, device string) []event.Event {
	return slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool { return e.Type != event.TypeDevice || e.Device != device })
}

// WantValues checks the last of a device's events against values such as "gpu_power_watts=250 gpu_xid=-", where - is absent.
func WantValues(t testing.TB, events []event.Event, device, values string) {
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
