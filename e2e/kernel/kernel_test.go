//go:build kernel

package kernel

import (
	"strings"
	"testing"
)

// TestRealKernel plays its scenes in turn on one site, because a boot is slow. One can be run alone, as with -run Kernel/units.
func TestRealKernel(t *testing.T) {
	s := startSite(t)
	for _, scene := range []struct {
		name string
		play func(*testing.T, *site)
	}{
		{"units", unitsWatchAJob},
		{"memory", aJobMeetsItsMemoryLimit},
		{"delay", theFilerIsSlow},
		{"loss", packetsAreLost},
		{"cable", theCableIsPulled},
		{"yama", stacksUnderYama},
		{"automount", theHomesCannotBeMounted}, // This one leaves the site without its homes.
	} {
		if !t.Run(scene.name, func(t *testing.T) { scene.play(t, s) }) {
			return
		}
	}
}

// unitsWatchAJob shows that the server's unit can ask Slurm, and read a log that only its owner may: NFS squashes root.
func unitsWatchAJob(t *testing.T, s *site) {
	const lastWords = "ValueError: the data set is empty"
	job := s.submit(t, `--wrap 'python3 -c "raise ValueError(\"the data set is empty\")"'`)
	if output, readable := s.node.try(t, "cat /home/alice/slurm-"+job+".out"); readable {
		t.Fatalf("root can read the job's log: %s", output)
	}
	await(t, "the crash, with its log's last words", func() (string, bool) {
		seen := describe(s.incidents(t))
		return seen, strings.Contains(seen, "training_crashed") && strings.Contains(seen, lastWords)
	})
	if restarts := s.node.sh(t, "systemctl show --value -p NRestarts jobwatch jobwatch-agent | xargs"); restarts != "0 0" {
		t.Errorf("the units were restarted: %s", restarts)
	}
}
