package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

const shortLog = "step 1 loss 2.5\nstep 2 loss 2.4\nstep 3 loss 2.3\n"

// inFolder moves the test into a new folder with these files, and returns a check that they are as they were.
func inFolder(t *testing.T, files map[string]string) (unchanged func()) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		apitest.Must(t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o640)))
	}
	return func() {
		t.Helper()
		for name, text := range files {
			if now := fileText(t, name); now != text {
				t.Errorf("%s is now %.60q", name, now)
			}
		}
		if drafts, _ := filepath.Glob(".jobwatch*"); drafts != nil {
			t.Errorf("left behind: %s", drafts)
		}
	}
}

func fileText(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	apitest.Must(t, err)
	return string(text)
}

func TestNoCommandReplacesAnInputOrALog(t *testing.T) {
	unchanged := inFolder(t, map[string]string{
		"a.out": shortLog, "b.out": shortLog, "quiet.err": "", "train.o4242": "", "1.rank": "", "2.rank": shortLog, "none.yaml": "", "token": "",
		"sys/empty": "", "data/lock": "", "index.html": "<!doctype html><title>Mine</title>", "old.jwr": "jobwatch recording 2\n",
	})
	apitest.Must(t, errors.Join(os.Symlink("b.out", "soft.html"), os.Link("b.out", "hard.html"), os.Symlink("quiet.err", "quiet.html")))
	for line, want := range map[string]string{
		"replay --html a.out b.out":                         "a.out exists and is not a page that jobwatch wrote, so nothing was written. Name another file, as in: jobwatch replay FILE... --html",
		"replay --html a.out":                               "type: jobwatch replay a.out --html report.html",
		"replay --html missing.out":                         "type: jobwatch replay missing.out --html report.html",
		"replay --html slurm-7.out b.out":                   "name of a job's log",
		"replay --html --json b.out":                        "looks like an option",
		"replay --html - b.out":                             "looks like an option",
		"export --job 1 -o --anonymous":                     "looks like an option",
		"replay --html *.out b.out":                         "name of a job's log",
		"replay --html quiet.err b.out":                     "may be a job's log",
		"replay --html quiet.html b.out":                    "may be a job's log",
		"replay --html train.o4242 b.out":                   "may be a job's log",
		"replay --html 1.rank 2.rank":                       "may be a job's log",
		"replay --html sys/empty sys":                       "or an input",
		"replay --html index.html b.out":                    "is not a page",
		"replay --html old.jwr b.out":                       "is not a page",
		"replay --html sys b.out":                           "is a folder",
		"replay --html ./b.out b.out":                       "inputs",
		"replay --html soft.html b.out":                     "inputs",
		"replay --html hard.html b.out":                     "inputs",
		"replay --html gone ./gone":                         "inputs",
		"replay --html none.yaml b.out --config none.yaml":  "inputs",
		"replay --html none.yaml b.out --compare none.yaml": "inputs",
		"export --job 1 -o a.out":                           "is not a recording",
		"export --job 1 -o quiet.err":                       "may be a job's log",
		"export --job 1 -o token --token-file token":        "inputs",
		"backup --data-dir data a.out":                      "is not a backup",
		"backup --data-dir data data/lock":                  "or an input",
		"init --force --config a.out":                       "is not a settings file",
	} {
		if printed := expect(t, line, "", exitUsage, "", want); printed != "" {
			t.Errorf("jobwatch %s did some work first: %s", line, printed)
		}
		unchanged()
	}
	if printed := expect(t, "replay b.out --html nowhere/a.html", "", exitFailed, "", "cannot write nowhere/a.html"); printed != "" {
		t.Errorf("the replay ran first: %s", printed)
	}
}

func TestAnEarlierPageIsReplaced(t *testing.T) {
	const released = "<!doctype html>\n<html lang=\"en\">\n<head>\n<title>0 incidents · jobwatch</title>\n"
	inFolder(t, map[string]string{"a.out": shortLog, "old.html": released, "tmp.Xk3fQ9": "", "linked": released})
	apitest.Must(t, errors.Join(os.Symlink("linked", "link.html"), os.Symlink("later.html", "dangling.html")))
	for name, lands := range map[string]string{"new.html": "new.html", "old.html": "old.html", "tmp.Xk3fQ9": "tmp.Xk3fQ9", "link.html": "linked", "dangling.html": "later.html"} {
		before, _ := os.Stat(lands)
		for range 2 {
			expect(t, "replay a.out --html "+name, "", 0, "No incidents", "")
		}
		if after, _ := os.Stat(lands); !strings.HasSuffix(fileText(t, lands), "</html>\n") || before != nil && after.Mode() != before.Mode() {
			t.Errorf("%s is not a whole page with its old mode", lands)
		}
	}
}

func TestAFailedRunLeavesTheEarlierFileWhole(t *testing.T) {
	unchanged := inFolder(t, map[string]string{
		"nan.out":  "step 1 loss nan\nstep 2 loss nan\nstep 3 loss nan\n",
		"old.html": "<!doctype html><title>1 incident · jobwatch</title>", "old.backup": "jobwatch backup 1\nold", "data/other": "x",
	})
	expect(t, "replay nan.out gone.out --html old.html", "", exitFailed, "loss of NaN", "old.html is left as it was")
	expect(t, "backup --data-dir data old.backup", "", exitFailed, "", "not a data directory")
	half := output{path: "old.html", earlier: func([]byte) bool { return true }}
	if err := half.write(func(w io.Writer) error { return errors.Join(content([]byte("half"))(w), syscall.ENOSPC) }); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
	unchanged()
}

func TestPipesAndDescriptorsAreWrittenThrough(t *testing.T) {
	inFolder(t, map[string]string{"a.out": shortLog})
	expect(t, "replay a.out --html /dev/null", "", 0, "No incidents", "")

	apitest.Must(t, syscall.Mkfifo("pipe", 0o600))
	piped := make(chan []byte)
	go func() {
		page, _ := os.ReadFile("pipe")
		piped <- page
	}()
	expect(t, "replay a.out --html pipe", "", 0, "No incidents", "")
	if page := <-piped; !strings.HasSuffix(string(page), "</html>\n") {
		t.Errorf("the pipe gave %.60q", page)
	}

	opened, err := os.Create("redirected.out")
	apitest.Must(t, err)
	defer opened.Close()
	fmt.Fprintln(opened, "before")
	expect(t, fmt.Sprintf("replay a.out --html /dev/fd/%d", opened.Fd()), "", 0, "No incidents", "")
	if text := fileText(t, "redirected.out"); !strings.HasPrefix(text, "before\n<!doctype html>") {
		t.Errorf("the file begins %.60q", text)
	}
}
