package diagnosis

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// examples returns the failures of testdata/errors.txt, each with its row's name and a part of its advice.
func examples(t testing.TB) (names, advice []string, failures []Failure) {
	content, err := os.ReadFile("testdata/errors.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range strings.Split(strings.TrimSpace(string(content)), "\n")[1:] {
		cells := strings.Split(line+" | ", " | ")
		name, class, _ := strings.Cut(cells[0], " ")
		names, advice = append(names, name), append(advice, cells[2])
		failures = append(failures, Failure{Class: event.ErrorClass(class), Text: strings.ReplaceAll(cells[1], "¶", "\n")})
	}
	return names, advice, failures
}

func TestEveryRowIsValidAndHasAnExample(t *testing.T) {
	names, advice, failures := examples(t)
	for i, f := range failures {
		if d := Rows(nil).Diagnose(f); d.Name != names[i] || !strings.Contains(d.Advice, advice[i]) || d.Advice == "" {
			t.Errorf("%q: got %s: %s\nwant %s: %s", f.Text, d.Name, d.Advice, names[i], advice[i])
		}
	}
	for i, r := range builtIn() {
		if err := r.Validate(); err != nil && i < len(builtIn())-1 {
			t.Errorf("%s: %v", r.Name, err)
		}
		if !slices.Contains(names, r.Name) {
			t.Errorf("%s has no example", r.Name)
		}
	}
}

func TestAdviceSpeaksOfCheckpointsOnlyAfterSteps(t *testing.T) {
	_, _, failures := examples(t)
	for _, f := range failures {
		f.Checkpoint = "/ckpt/9"
		if advice := Rows(nil).Diagnose(f).Advice; strings.Contains(advice, "checkpoint") || strings.Contains(advice, "resume from") {
			t.Errorf("before any step: %s", advice)
		}
		f.Step = 10
		if advice := Rows(nil).Diagnose(f).Advice; !strings.Contains(advice, "/ckpt/9") || strings.Contains(advice, "trained") {
			t.Errorf("after steps that were not training: %s", advice)
		}
	}
}

func TestASitesRowComesFirst(t *testing.T) {
	site := Rows{{
		Name: "old_scratch", Signs: []Pattern{`'/old/(?P<rest>\S+)'`}, Blame: event.BlameCluster, Summary: "used the old scratch space",
		Advice: []string{"It has moved.", "Use /new/{rest}.", "It ran on {node}."},
	}}
	// A figure is text, whatever it looks like.
	d := site.Diagnose(Failure{Text: "FileNotFoundError: No such file or directory: '/old/{node}'"})
	if want := (Diagnosis{"old_scratch", "used the old scratch space", event.BlameCluster, "It has moved. Use /new/{node}.", true, ""}); d != want {
		t.Errorf("got %+v", d)
	}
}

func TestThePlaceIsTheInnermostOwnFrame(t *testing.T) {
	d := Rows(nil).Diagnose(Failure{Text: "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\n  File \"my data/b.py\", line 2, in f\n" +
		"  File \"/env/site-packages/c.py\", line 3, in g\nKeyError: 'x'"})
	if d.Place != "my data/b.py:2" || d.Name != "missing_key" {
		t.Errorf("got %+v", d)
	}
}

func TestThePlaceOfAnSDKsErrorAndOfAShells(t *testing.T) {
	for text, want := range map[string]string{
		"OSError: no\nsave (torch/io.py:7)\nopen (/usr/lib/python3.12/gzip.py:5)\nkeep (/home/u1/io.py:12)\n<module> (/home/u1/fit.py:40)": "/home/u1/io.py:12",
		"bash: line 1: solver: command not found":  "",
		"go.sh: line 1: solver: command not found": "go.sh:1",
	} {
		if got := Rows(nil).Diagnose(Failure{Text: text}).Place; got != want {
			t.Errorf("%q is placed at %q", text, got)
		}
	}
}

func TestOverrules(t *testing.T) {
	weakestFirst := []event.Event{
		{Class: event.ClassFailed, Bearing: event.BearingIfFailed}, {Bearing: event.BearingIfFailed}, {Bearing: event.BearingPossible},
		{Bearing: event.BearingEcho}, {Class: event.ClassSignal}, {Class: event.ClassException}, {Class: event.ClassSignal, Bearing: event.BearingRoot},
	}
	for i := range weakestFirst {
		for j := range weakestFirst {
			if got := Overrules(&weakestFirst[i], &weakestFirst[j]); got != (i > j) {
				t.Errorf("%d over %d: %v", i, j, got)
			}
		}
	}
}

func FuzzDiagnose(f *testing.F) {
	_, _, failures := examples(f)
	for _, failure := range failures {
		f.Add(string(failure.Class), failure.Text)
	}
	f.Fuzz(func(t *testing.T, class, text string) {
		if d := Rows(nil).Diagnose(Failure{Class: event.ErrorClass(class), Text: text}); d.Advice == "" || d.Advice != event.Printable(d.Advice) {
			t.Errorf("got %+v", d)
		}
	})
}

func BenchmarkDiagnose(b *testing.B) {
	_, _, failures := examples(b)
	for i := 0; b.Loop(); i++ {
		Rows(nil).Diagnose(failures[i%len(failures)])
	}
}
