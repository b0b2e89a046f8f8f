//go:build e2e

// Package follow tests the following of logs as root, with real users.
package follow

import (
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/follow"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const folderVariable = "JOBWATCH_TEST_FOLDER"

func TestMain(m *testing.M) {
	follow.RunIfChild()
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func uidOf(t *testing.T, name string) int {
	if _, err := user.Lookup(name); err != nil {
		must(t, exec.Command("useradd", name).Run())
	}
	found, err := user.Lookup(name)
	must(t, err)
	uid, err := strconv.Atoi(found.Uid)
	must(t, err)
	return uid
}

// makeLogs lays out files that labuser1's jobs name as their logs.
func makeLogs(t *testing.T) string {
	one, two := uidOf(t, "labuser1"), uidOf(t, "labuser2")
	dir, err := os.MkdirTemp("/tmp", "follow")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o755))
	must(t, os.Mkdir(filepath.Join(dir, "closed"), 0o700))
	for name, file := range map[string]struct {
		uid  int
		mode os.FileMode
	}{"private": {one, 0o600}, "public": {one, 0o644}, "closed/own": {one, 0o644}, "other": {two, 0o644}, "secret": {0, 0o600}} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("step 1 loss 2.5\n"), file.mode))
		must(t, os.Chmod(filepath.Join(dir, name), file.mode))
		must(t, os.Chown(filepath.Join(dir, name), file.uid, -1))
	}
	must(t, os.Symlink("other", filepath.Join(dir, "symlink")))
	must(t, os.Lchown(filepath.Join(dir, "symlink"), one, -1))
	must(t, os.Link(filepath.Join(dir, "other"), filepath.Join(dir, "hardlink")))
	must(t, syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o666))
	must(t, os.Chown(filepath.Join(dir, "fifo"), one, -1))
	return dir
}

// followAll polls until every job has been judged, and checks that only the readable logs gave anything.
func followAll(t *testing.T, dir string, readable ...string) {
	f := follow.New(trainlog.Settings{})
	defer f.Close()
	var jobs []follow.Job
	for _, name := range []string{"private", "public", "closed/own", "other", "secret", "symlink", "hardlink", "fifo"} {
		jobs = append(jobs, follow.Job{ID: name, User: "labuser1", Stdout: filepath.Join(dir, name), Started: time.Now().Add(-time.Minute)})
	}
	var sink ingest.Collected
	must(t, f.Poll(t.Context(), time.Now().Add(-time.Minute), &sink))
	f.SetJobs(jobs)
	got := map[string]string{}
	for judged, deadline := 0, time.Now().Add(time.Minute); judged < len(jobs) && time.Now().Before(deadline); sink.Events = nil {
		must(t, f.Poll(t.Context(), time.Now(), &sink))
		for _, e := range sink.Events {
			got[e.Job] += " " + string(e.Type) + string(e.Status)
			if e.Type == event.TypeHealth {
				judged++
			}
		}
	}
	for _, job := range jobs {
		want := " healthfailed"
		if strings.Contains(strings.Join(readable, " "), job.ID) {
			want = " step heartbeat healthok"
		}
		if !strings.HasPrefix(got[job.ID], want) {
			t.Errorf("%s: got %q, want %q (%s)", job.ID, got[job.ID], want, f.Why(job.ID))
		}
	}
}

// Root could read closed/own, so its failure shows that the reader is the user. The test binary lies in root's own folder.
func TestRootReadsAsTheOwner(t *testing.T) {
	followAll(t, makeLogs(t), "private", "public")
}

func TestWithoutRootOnlyTheOwnersReadableFiles(t *testing.T) {
	if dir := os.Getenv(folderVariable); dir != "" {
		followAll(t, dir, "public")
		return
	}
	rerun(t, folderVariable+"="+makeLogs(t), nil)
}

func TestCapabilitiesDoInPlaceOfRoot(t *testing.T) {
	if dir := os.Getenv(folderVariable); dir != "" {
		followAll(t, dir, "private", "public")
		return
	}
	const setGID, setUID = 6, 7
	rerun(t, folderVariable+"="+makeLogs(t), []uintptr{setGID, setUID})
}

// rerun runs the test again as labuser2.
func rerun(t *testing.T, variable string, capabilities []uintptr) {
	command := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	command.Dir, command.Env = "/", append(os.Environ(), variable)
	uid := uint32(uidOf(t, "labuser2"))
	command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}, AmbientCaps: capabilities}
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
