// Package controltest stands in for a scheduler's programs.
package controltest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Programs is a folder of them.
type Programs struct{ Dir string }

// Install writes a shell script for each name. A script calls "changed" with what is to be recorded.
func Install(t testing.TB, scripts map[string]string) Programs {
	t.Helper()
	p := Programs{t.TempDir()}
	for name, script := range scripts {
		text := "#!/bin/sh\ncd '" + p.Dir + "'\nchanged() { (printf '" + name + "'; printf ' <%s>' \"$@\"; echo) >>changes; }\n" + script + "\n"
		if err := os.WriteFile(p.Path(name), []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return p
}

// Path is that of a program, or of a file that the programs use.
func (p Programs) Path(name string) string { return filepath.Join(p.Dir, name) }

// Changes lists the recorded calls, one a line, with each argument in angle brackets.
func (p Programs) Changes() string {
	text, _ := os.ReadFile(p.Path("changes"))
	return strings.TrimSpace(string(text))
}
