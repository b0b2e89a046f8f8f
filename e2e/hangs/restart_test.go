//go:build e2e

package hangs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestAHungJobIsRestartedAndResumes(t *testing.T) {
	j := install(t, "")
	run := wrap(t, j, "exec $PYTHON -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port "+
		strings.TrimPrefix(lab.FreeAddress(t), "127.0.0.1:")+" $INPUTS/resume.py", "--on", "training_stalled=restart")
	select {
	case err := <-run.exited:
		if err != nil {
			t.Fatalf("%v:\n%s", err, run.output())
		}
	case <-time.After(8 * time.Minute):
		t.Fatalf("it never finished:\n%s", run.output())
	}
	note := func(name string) (string, time.Time) {
		content, err := os.ReadFile(filepath.Join(run.dir, name))
		apitest.Must(t, err)
		info, err := os.Stat(filepath.Join(run.dir, name))
		apitest.Must(t, err)
		return string(content), info.ModTime()
	}
	pid, hung := note("hung")
	step, resumed := note("resumed")
	if stat, err := os.ReadFile("/proc/" + pid + "/stat"); step != "41" || err == nil && !strings.Contains(string(stat), ") Z ") {
		t.Errorf("it resumed at step %s, and the stopped rank is %s", step, stat)
	}
	output := strings.Join(strings.Fields(run.output()), " ")
	for _, says := range []string{"[Critical", "[Critical, restarted]", "was restarted, as its owner asked", "It can resume from " + run.dir + "/last.pt", "step 60/60"} {
		if strings.Count(output, says) != 1 || !strings.Contains(output, "rank 1 on") || strings.Contains(output, "crashed") {
			t.Fatalf("the output should tell once of the hang, with %q:\n%s", says, run.output())
		}
	}
	t.Logf("from the hang to the first new step: %v", resumed.Sub(hung).Round(time.Second))
}
