// Package ingesttest helps to test formats and sources.
package ingesttest

import (
	"cmp"
	"fmt"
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
	i := slices.IndexFunc(formats, func(f ingest.Format) bool { return f.Recognise([]byte(text[:min(len(text), ingest.HeadBytes)])) })
	if i < 0 {
		t.Fatalf("no format recognises %.80q", text)
	}
	var got ingest.Collected
	if err := formats[i].Read(strings.NewReader(text), ingest.File{Name: "in"}, &got); err != nil {
		got.Problem(err)
	}
	return &got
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

// Fuzz checks that no input makes a format panic, or emit an impossible value.
func Fuzz(f *testing.F, formats []ingest.Format, seeds ...string) {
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
			if len(e.Values.Possible()) < len(e.Values) || e.Spec != nil && e.Validate() != nil {
				t.Fatalf("emitted %+v", e)
			}
		}
	})
}

// Folder writes files by their relative paths into a new folder. Those that start with "#!" can be run.
func Folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		path, mode := filepath.Join(dir, name), os.FileMode(0o644)
		if strings.HasPrefix(content, "#!") {
			mode = 0o755
		}
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), mode)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
