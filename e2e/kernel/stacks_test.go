//go:build kernel

package kernel

import (
	"strings"
	"testing"
)

// hang makes steps, and then waits for ever.
const hang = `cat >/tmp/hang.py <<END
import time
def load_batch():
    time.sleep(3600)
for step in range(1, 41):
    print(f"step {step}/1000 loss {2 - step / 100}", flush=True)
    time.sleep(0.5)
load_batch()
END
chmod a+r /tmp/hang.py; `

// stacksUnderYama takes stacks where only an ancestor or CAP_SYS_PTRACE may read a process: under run, and from the agent's unit.
func stacksUnderYama(t *testing.T, s *site) {
	defer s.node.try(t, "sysctl kernel.yama.ptrace_scope=0")
	s.node.sh(t, hang+"sysctl kernel.yama.ptrace_scope=1")
	s.node.sh(t, `cd /tmp; setsid runuser -u alice -- jobwatch run -- sh -c 'python3 hang.py; true' </dev/null >/tmp/run.out 2>&1 &`)
	job := s.submit(t, `--mem 300 --wrap 'srun python3 /tmp/hang.py'`)

	rank := s.node.await(t, `grep -q 'step 40' /tmp/run.out && pgrep -of '^python3 hang.py'`)
	if output, allowed := s.node.try(t, "runuser -u alice -- py-spy dump --nonblocking --pid "+rank); allowed {
		t.Fatalf("Yama lets a sibling read the rank: %s", output)
	}
	s.node.await(t, `cat /tmp/run.out; grep -q 'load_batch (hang.py:3)' /tmp/run.out`)
	s.node.await(t, asOperator+"jobwatch stacks "+job+` | tee /dev/stderr | grep 'load_batch (hang.py:3)'`)
	s.node.sh(t, "kill "+rank+"; scancel "+job)

	s.node.sh(t, "sysctl kernel.yama.ptrace_scope=2")
	if output, _ := s.node.try(t, "runuser -u alice -- jobwatch doctor"); !strings.Contains(output, "py-spy is not allowed") {
		t.Errorf("doctor does not say that a user can take no stacks:\n%s", output)
	}
}
