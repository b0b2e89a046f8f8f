package runbooks_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/detectors"

	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func load(t testing.TB, files map[string]string) *runbooks.Library {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	library, err := runbooks.Load(runbooks.Settings{Dir: dir, Links: map[event.Kind]string{"gpu_idle": "https://wiki.example.org/idle"}})
	if err != nil {
		t.Fatal(err)
	}
	return library
}

func TestEveryKindHasARunbookForBothReaders(t *testing.T) {
	library := load(t, nil)
	for _, kind := range detectors.DefaultSettings().Catalog().Names() {
		file := "alerting/runbooks/pages/" + string(kind) + ".md"
		text, found := library.Markdown(string(kind))
		if !found {
			t.Errorf("%s is missing", file)
			continue
		}
		if !strings.Contains(text, "```sh") {
			t.Errorf("%s needs a ```sh block of commands to run", file)
		}
		owner, operator := library.Next(event.Finding{Kind: kind}, false), library.Next(event.Finding{Kind: kind}, true)
		for heading, step := range map[string]string{"## If it is your job": owner, "## If you run the cluster": operator} {
			if step == "" {
				t.Errorf("%s needs the heading %q, and under it a plain paragraph with the next step", file, heading)
			} else if len(step) > 160 {
				t.Errorf("%s: the first paragraph under %q has %d characters, and messages take at most 160", file, heading, len(step))
			}
		}
		if owner != "" && owner == operator {
			t.Errorf("%s gives owners and operators the same next step", file)
		}
	}
}

func TestNextStepFollowsTheVariant(t *testing.T) {
	library := load(t, nil)
	mt.Contains(t, library.Next(event.Finding{Kind: "training_crashed", Variant: "ecc"}, true), "Drain the node")
	mt.Contains(t, library.Next(event.Finding{Kind: "training_crashed", Variant: "new"}, false), "first error")
	mt.Contains(t, library.Next(event.Finding{Kind: "gpu_fault", Variant: "31", OwnFault: true}, false), "with CUDA_LAUNCH_BLOCKING=1")
}

func TestASiteReplacesAndAddsPages(t *testing.T) {
	library := load(t, map[string]string{
		"GPU_Fault.MD": "\ufeff# Ours\r\n\r\n## If you run the cluster \r\n\r\nCall the\r\nvendor.\r\n", "cooling.md": "# Cooling", "notes.txt": "x",
	})
	fault := event.Finding{Kind: "gpu_fault"}
	if title, next := library.Title("gpu_fault"), library.Next(fault, true); title != "Ours" || next != "Call the vendor." {
		t.Errorf("title %q, next step %q", title, next)
	}
	mt.Contains(t, library.Next(fault, false), "resubmit")
	if got, want := len(library.Names()), len(detectors.DefaultSettings().Catalog().Names())+1; got != want {
		t.Errorf("%d pages, want %d", got, want)
	}
}

func TestBadSettings(t *testing.T) {
	for _, links := range []map[event.Kind]string{{"gpu_idle": "wiki/gpu"}, {"gpu_idle": "javascript:alert(1)"}} {
		if (runbooks.Settings{Links: links}).Validate() == nil {
			t.Errorf("%v passed", links)
		}
	}
	if _, err := runbooks.Load(runbooks.Settings{Dir: filepath.Join(t.TempDir(), "missing")}); err == nil {
		t.Error("a missing folder passed")
	}
}

func TestPagesHoldNoScript(t *testing.T) {
	library := load(t, map[string]string{"odd.md": "# <i>Odd\n\n<script>alert(1)</script>\n\n[a](javascript:alert(1))"})
	table, _ := library.HTML("gpu_fault")
	odd, _ := library.HTML("odd")
	mt.Contains(t, string(table), "<td>79, 151</td>")
	mt.Contains(t, library.Link("gpu_idle"), "https://wiki.example.org/idle")
	mt.Lacks(t, string(odd), "<script", "javascript:", "<i>")
}

func FuzzPage(f *testing.F) {
	f.Add("# T\n## If it is your job\n\nDo this.\n\n- `a`: <script>")
	f.Fuzz(func(t *testing.T, text string) {
		library := load(t, map[string]string{"gpu_idle.md": text})
		html, _ := library.HTML("gpu_idle")
		if strings.Contains(string(html), "<script") || library.Next(event.Finding{Kind: "gpu_idle"}, false) == "" {
			t.Errorf("page %q", html)
		}
	})
}
