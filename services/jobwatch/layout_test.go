package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/jobwatch-hpc/jobwatch/"

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	output, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	return strings.Fields(string(output))
}

func TestTheAgentAndRunDependOnNoOtherService(t *testing.T) {
	for _, name := range []string{"services/agent", "services/wrap"} {
		services := slices.DeleteFunc(goList(t, "-deps", module+name), func(p string) bool { return !strings.HasPrefix(p, module+"services/") })
		if !slices.Equal(services, []string{module + name}) {
			t.Errorf("%s depends on %v", name, services)
		}
	}
}

func TestEveryPackageHasAComment(t *testing.T) {
	// Generated code has the comments of its proto files, and a folder of only tests has nothing to document.
	for _, name := range goList(t, "-tags=bench,corpus,e2e", "-f", "{{if and .GoFiles (not .Doc)}}{{.ImportPath}}{{end}}", module+"...") {
		if !strings.HasPrefix(name, module+"proto/") {
			t.Errorf("%s has no package comment", name)
		}
	}
}
