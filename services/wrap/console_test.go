package wrap

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestAlertStartsOnALineOfItsOwn(t *testing.T) {
	for printed, want := range map[string]string{``: "", `done\n`: "done\n", `\r 40%%`: "\r 40%\n"} {
		o, _, stderr := shell(t, "", `printf '`+printed+`' >&2; printf 'elsewhere'`)
		o.Finished = true
		_, err := Run(t.Context(), o)
		apitest.Must(t, err)
		if before, alert, found := strings.Cut(stderr.String(), "jobwatch: ["); !found || before != want || strings.Contains(alert, "\r") {
			t.Errorf("after %s the file holds %q", printed, stderr)
		}
	}
}

func TestAFileThatShowsProgressNeedsNoHint(t *testing.T) {
	t.Parallel()
	o, _, stderr := shell(t, "", `cd `+t.TempDir()+`; exec 3> metrics.csv; echo step,loss >&3; echo "$JOBWATCH_SOCKET"
		for i in $(seq 600); do echo $i,2.5 >&3; sleep 0.2; [ ! -e "$JOBWATCH_SOCKET.done" ] || exit 0; done`)
	o.Settings.Sources.Node.Processes.Path, o.hintAfter = "/proc", 15*time.Second
	path, wait := begin(t, o)
	asked := time.After(o.hintAfter + time.Second)
	apitest.Await(t, "a step", func() bool {
		listed, err := apiclient.New(socket.Transport(path)).ListJobs(t.Context(), connect.NewRequest(&v1.ListJobsRequest{}))
		return err == nil && listed.Msg.Jobs[0].GetLastStep() > 0
	})
	<-asked
	apitest.Must(t, os.WriteFile(path+".done", nil, 0o600))
	defer os.RemoveAll(filepath.Dir(path))
	if wait(); stderr.String() != "" {
		t.Errorf("it said %q", stderr)
	}
}

func TestNoProgressIsSaidOnceAndOnlyOfALongCommand(t *testing.T) {
	for script, want := range map[string]string{
		`printf loading >&2; sleep 5`:                                   "loading\n" + noProgressHint + "\n",
		`for i in 1 2 3 4 5; do echo "step $i loss 2.5"; sleep 1; done`: "",
		`echo short`: "",
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			o, _, stderr := shell(t, "", script)
			o.hintAfter = 2 * time.Second
			_, err := Run(t.Context(), o)
			apitest.Must(t, err)
			if stderr.String() != want {
				t.Errorf("got %q, want %q", stderr, want)
			}
		})
	}
}
