//go:build e2e

// Package install tests what `make dist` builds and what deploy/ holds, as an operator would use them.
// The tests run in namespaces of their own, so that they can install packages and take the usual
// ports while nothing of that reaches the host or outlives them.
package install

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

const (
	version  = "0.1.0-dev.1"
	checkout = "../.."
	// workVar names a folder that every user can read. It is set only inside the namespaces.
	workVar = "JOBWATCH_INSTALL_TEST"
)

func TestMain(m *testing.M) {
	if os.Getenv(workVar) != "" {
		os.Exit(m.Run())
	}
	if err := buildAndIsolate(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func buildAndIsolate() error {
	if os.Getenv("JOBWATCH_LAB") == "" {
		return errors.New("set JOBWATCH_LAB to the folder that .ci/install filled, or run make e2e")
	}
	work, err := os.MkdirTemp("/tmp", "install")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := os.Chmod(work, 0o755); err != nil {
		return err
	}
	for _, build := range [][]string{
		{"make", "-C", checkout, "dist", "VERSION=" + version, "ARCHES=" + runtime.GOARCH, "DIST=" + work + "/dist"},
		{"env", "CGO_ENABLED=0", "go", "build", "-trimpath", "-ldflags=-s -w", "-o", work + "/nats-server", "github.com/nats-io/nats-server/v2"},
	} {
		if output, err := exec.Command(build[0], build[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", build, err, output)
		}
	}
	tests := exec.Command("unshare", append([]string{
		"--mount", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "testdata/own-host.sh",
	}, os.Args...)...)
	tests.Env = append(os.Environ(), workVar+"="+work)
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	return tests.Run()
}

func inWork(name string) string { return filepath.Join(os.Getenv(workVar), name) }

func inLab(name string) string { return filepath.Join(os.Getenv("JOBWATCH_LAB"), name) }

// built is the path of one of the host architecture's packages, or of its binary.
func built(format string) string {
	if format == "binary" {
		return inWork("dist/jobwatch_" + version + "_linux_" + runtime.GOARCH)
	}
	return inWork("dist/jobwatch_" + version + "_" + runtime.GOARCH + "." + format)
}

// sh runs a script that must succeed, with the arguments as $1 and on, and returns all that it printed.
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	output, err := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", script, args, err, output)
	}
	return string(output)
}

func want(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

// installDeb installs the package until the test ends.
func installDeb(t *testing.T) {
	t.Cleanup(func() { purge(t) })
	sh(t, `dpkg -i "$1"`, built("deb"))
}

func purge(t *testing.T) {
	sh(t, "systemctl stop jobwatch-agent; systemctl stop jobwatch; dpkg --purge jobwatch")
	for _, path := range []string{"/etc/jobwatch", "/var/lib/jobwatch", "/usr/bin/jobwatch"} {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s is left after the purge", path)
		}
	}
}
