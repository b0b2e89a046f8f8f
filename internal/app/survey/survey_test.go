package survey

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/jobwatch-hpc/jobwatch/ingest/mounts"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
)

const mountInfo = `21 1 8:1 / / rw - ext4 /dev/sda1 rw
22 21 0:40 / /scratch rw - lustre 10.0.0.1@o2ib:/scratch rw
23 21 0:41 / /home rw - autofs auto.home rw
24 23 0:42 / /home/u1 rw - nfs4 filer:/home/u1 rw
25 23 0:43 / /home/u2 rw - nfs4 filer:/home/u2 rw
26 21 0:44 / /mnt/bee\040gfs rw - beegfs beegfs_nodev rw
`

// host makes PATH a folder that holds only the given scripts, and returns it.
func host(t *testing.T, scripts map[string]string) string {
	dir := t.TempDir()
	for name, script := range scripts {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
	return dir
}

func serve(t *testing.T, page string) (port int) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, page) }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

func load(t interface{ Fatalf(string, ...any) }, site Site, answers Answers) settings.Settings {
	text, err := File(site, answers)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	s, _ := settings.Read(strings.NewReader(text), "first.yaml")
	return s
}

func TestASlurmClusterWithExportersAndSharedStorage(t *testing.T) {
	dir := host(t, map[string]string{
		"squeue":    `[ "$1" != --json ] || echo '{"meta": {}, "errors": [], "jobs": []}'`,
		"sinfo":     `echo '127.0.0.[1] gpu:h100:8(S:0-1)'; echo 'cpu[01-09] (null)'`,
		"mountinfo": mountInfo,
	})
	dcgm, other := serve(t, `DCGM_FI_DEV_GPU_TEMP{gpu="0",Hostname="n01"} 61`), serve(t, "<html>not an exporter</html>")
	site := Look(t.Context(), Places{MountInfo: filepath.Join(dir, "mountinfo"), ExporterPorts: []int{dcgm, other}})

	want := []string{
		"Scheduler: Slurm, through " + dir + "/squeue",
		fmt.Sprintf("Exporters on GPU nodes: 127.0.0.[1]:%d", dcgm),
		fmt.Sprintf("Exporters on this host: 127.0.0.1:%d", dcgm),
		"Shared file systems: /scratch (lustre), /mnt/bee gfs (beegfs), /home (automounted)",
	}
	if got := site.Summary(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	s := load(t, site, Answers{SMTP: "smtp://relay", Domain: "example.org", Operators: []string{"a@example.org"}, Shadow: true})
	got := fmt.Sprintln(s.Sources.Scheduler.Slurm.Squeue, s.Sources.GPU.Exporters, s.Channels.Email.SMTP, s.Alerting.Operators.Email, s.Alerting.Shadow)
	if want := fmt.Sprintf("%s/squeue [127.0.0.[1]:%d] smtp://relay [a@example.org] true\n", dir, dcgm); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestASchedulerThatIsMissingOrFailsIsSaidSo(t *testing.T) {
	for want, scripts := range map[string]map[string]string{
		"none in PATH":                nil,
		"Slurm.*failed.*no contact":   {"squeue": "echo 'no contact' >&2; exit 1"},
		"PBS.*failed.*cannot connect": {"qstat": "echo 'cannot connect' >&2; exit 1"},
	} {
		host(t, scripts)
		site := Look(t.Context(), Places{})
		if got := site.Summary()[0]; !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("got %q, want %q", got, want)
		}
		if s := load(t, site, Answers{}); s.Channels.Email.SMTP != "" || len(s.Sources.GPU.Exporters) > 0 {
			t.Errorf("an example is in force: %+v", s)
		}
	}
}

func TestEveryCommentedKeyWorksOnceItIsUncommented(t *testing.T) {
	text, _ := File(Site{Shared: []mounts.Mount{{Point: "/bee", Type: "beegfs"}}, Automounted: []string{"/home"}}, Answers{})
	text = regexp.MustCompile(`(?m)^# ( *[a-z_]+:)`).ReplaceAllString(text, "$1")
	s, err := settings.Read(strings.NewReader(text), "first.yaml")
	if storage := s.Sources.Storage; err != nil || s.Channels.Email.Domain == "" || len(storage.BeeGFS.Mounts)+len(storage.Probe.Paths) != 2 {
		t.Errorf("%v\n%s", err, text)
	}
}

func TestAWrongAnswerIsRefused(t *testing.T) {
	if _, err := File(Site{}, Answers{SMTP: "ftp://relay", Domain: "example.org"}); err == nil || !strings.Contains(err.Error(), "smtp") {
		t.Errorf("got %v", err)
	}
}

func TestAnyPathStaysText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		path := "/" + rapid.String().Draw(t, "path")
		site := Site{Squeue: path, Shared: []mounts.Mount{{Point: path, Type: "beegfs"}}, Automounted: []string{path}}
		if got := load(t, site, Answers{}).Sources.Scheduler.Slurm.Squeue; got != path {
			t.Fatalf("got %q", got)
		}
	})
}
