// Package docs keeps the manual true to the code.
package docs

import (
	"flag"
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var update = flag.Bool("update", false, "write the catalogue in signals.md anew")

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func pages(t *testing.T) []string {
	t.Helper()
	found, err := filepath.Glob("*.md")
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d pages: %v", len(found), err)
	}
	return found
}

func TestLinksLeadSomewhere(t *testing.T) {
	link, notInAnchor := regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`), regexp.MustCompile(`[^\w\n -]`)
	for _, page := range append(pages(t), "../README.md") {
		for _, found := range link.FindAllStringSubmatch(read(t, page), -1) {
			target := filepath.Join(filepath.Dir(page), found[1])
			if found[1] == "" {
				target = page
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor := found[2]; anchor != "" {
				headings := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(read(t, target)), ""), " ", "-")
				if !strings.Contains(headings, "\n-"+anchor[1:]+"\n") {
					t.Errorf("%s: %s has no heading %s", page, target, anchor)
				}
			}
		}
	}
}

func TestEveryPageCanBeReachedFromTheREADME(t *testing.T) {
	linked := read(t, "../README.md") + read(t, "sources.md")
	for _, page := range pages(t) {
		if !strings.Contains(linked, page+")") {
			t.Errorf("nothing leads to %s", page)
		}
	}
}

func TestEveryKindIsDescribed(t *testing.T) {
	described := read(t, "detectors.md") + read(t, "model-detectors.md")
	introduced := regexp.MustCompile(`^# .+\n+[^#\s]`)
	for _, kind := range detectors.DefaultSettings().Catalog().Names() {
		runbook := "alerting/runbooks/pages/" + string(kind) + ".md"
		page, _ := os.ReadFile("../" + runbook) // A missing page describes nothing.
		if !introduced.Match(page) && !strings.Contains(described, "`"+string(kind)+"`") {
			t.Errorf("%s is not described: begin %s with a title and a paragraph on what it finds, or add it to docs/detectors.md", kind, runbook)
		}
	}
}

func TestTheSignalsPageIsTheCatalogue(t *testing.T) {
	const heading = "| family | signal | meaning |\n|---|---|---|\n"
	table := heading
	for _, signal := range event.Signals() {
		table += fmt.Sprintf("| %s | `%s` | %s |\n", signal.Family(), signal, signal.Help())
	}
	introduction, _, _ := strings.Cut(read(t, "signals.md"), heading)
	if *update {
		if err := os.WriteFile("signals.md", []byte(introduction+table), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if read(t, "signals.md") != introduction+table {
		t.Error("signals.md is stale: run make schemas")
	}
}

func TestEveryPackageSaysWhatItIsFor(t *testing.T) {
	documented := map[string]bool{}
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "/proto/") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.PackageClauseOnly|parser.ParseComments)
		documented[filepath.Dir(path)] = documented[filepath.Dir(path)] || err == nil && file.Doc != nil
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for folder, has := range documented {
		if !has {
			t.Errorf("%s has no package comment", folder)
		}
	}
}
