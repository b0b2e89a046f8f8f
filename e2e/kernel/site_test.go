//go:build kernel

package kernel

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

// site is two guests on one cable. The node runs Slurm and both of the deb's units. The filer serves it /home and /scratch, and takes its traffic.
type site struct{ node, filer *guest }

func startSite(t *testing.T) *site {
	payload := packPayload(t)
	nodesEnd, filersEnd := socketPair(t)
	s := &site{boot(t, "node", 1, payload, nodesEnd), boot(t, "filer", 2, payload, filersEnd)}
	for _, g := range []*guest{s.filer, s.node} {
		g.answer(t, "its boot")
		g.sh(t, "modprobe -a virtio_net rdma_rxe; mkdir /payload; mount /dev/vdb /payload; . /payload/"+g.name+".sh")
	}
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := s.node.try(t, "dmesg | tail -n 40; journalctl -n 60 -u jobwatch -u jobwatch-agent -u slurmctld -u slurmd")
			t.Log(logs)
		}
	})
	return s
}

// packPayload makes the disk that the guests have at /payload: testdata, the deb and py-spy.
func packPayload(t *testing.T) string {
	if os.Getenv("JOBWATCH_LAB") == "" {
		t.Fatal("set JOBWATCH_LAB to the folder that .ci/install filled, or run make kernel")
	}
	dir := t.TempDir()
	output, err := exec.Command("bash", "-euc", `cp -r testdata "$1/files"
		make -C ../.. dist ARCHES=amd64 DIST="$1/dist"
		cp "$1"/dist/*.deb "$2"/bin/py-spy "$2"/lib/libunwind*.so.? "$1/files"
		chmod -R a+rX "$1/files"
		mke2fs -q -t ext4 -d "$1/files" "$1/payload" 256M`, "bash", dir, inLab("tools")).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return filepath.Join(dir, "payload")
}

// submit starts a batch job as the user alice, in her home, and returns its id once it runs.
func (s *site) submit(t *testing.T, arguments string) string {
	t.Helper()
	job := s.node.sh(t, "runuser -u alice -- sbatch --chdir /home/alice --parsable "+arguments)
	s.node.await(t, "runuser -u alice -- test -e /home/alice/slurm-"+job+".out")
	return job
}

// asOperator begins a script in which jobwatch's commands have the operator's token.
const asOperator = "export JOBWATCH_TOKEN=$(</var/lib/jobwatch/admin.token); "

func (s *site) incidents(t *testing.T) []incident.Incident {
	t.Helper()
	return lab.ParseIncidents(t, s.node.sh(t, asOperator+"jobwatch incidents --json"))
}

// describe lists incidents with their findings, for a failure's message.
func describe(incidents []incident.Incident) string {
	var text strings.Builder
	for _, i := range incidents {
		fmt.Fprintf(&text, "%s %s %s\n", i.State, i.Severity, i.Title)
		for _, f := range i.Findings {
			fmt.Fprintf(&text, "  %s %s closed=%t %s. %s %s\n", f.Onset.Format("15:04:05"), f.Kind, f.Closed, f.Headline, f.Summary, f.Quote)
		}
	}
	return text.String()
}
