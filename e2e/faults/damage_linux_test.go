//go:build e2e

package faults

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
)

// truncatedFile cuts the incidents' file of a server that was killed.
func truncatedFile(t *testing.T, _ *rand.Rand) {
	in, owed := newInboxes(t), post{}
	j := lab.Install(t, in.settings([]string{"told"})+oneMachine+"operators: {slack: '#oncall'}\n")
	server := j.Serve(t)
	j.Run(t, "send", j.Save(t, "crash.jsonl", crash("", "told")))
	owed.owe(first, "told")
	in.await(t, owed)
	// The second inventory from now was surely begun after the incident was stored.
	for range 2 {
		since := time.Now()
		await(t, func() error {
			if info, err := os.Stat(filepath.Join(j.DataDir, "inventory.json")); err != nil || info.ModTime().Before(since) {
				return fmt.Errorf("no new inventory: %w", err)
			}
			return nil
		})
	}
	server.Stop(syscall.SIGKILL)
	check(t, os.Truncate(filepath.Join(j.DataDir, "jetstream/$G/streams/KV_jw_incidents-/msgs/1.blk"), 200))

	j.Serve(t)
	await(t, func() error {
		posts := in.slack.MessagesTo("#oncall")
		if !slices.ContainsFunc(posts, func(m slacktest.Message) bool { return strings.Contains(m.Text, "lost stored data") }) {
			return fmt.Errorf("the operators have only %v", posts)
		}
		return nil
	})
	for _, where := range [][]string{{"--server", j.URL}, {"--server", j.URL, "--data-dir", j.DataDir}} {
		await(t, func() error {
			said, err := j.Command(append([]string{"doctor", "--config", j.Config}, where...)...).CombinedOutput()
			if err == nil || strings.Count(string(said), "Incidents (KV_jw_incidents-): at least 1 of 1 entries lost") != 1 {
				return fmt.Errorf("doctor %v said %s", where, said)
			}
			return nil
		})
	}
	check(t, os.RemoveAll(filepath.Join(j.DataDir, "damaged")))
	await(t, func() error {
		if said, _ := j.Command("doctor", "--config", j.Config).CombinedOutput(); strings.Contains(string(said), "stored data") {
			return fmt.Errorf("doctor still says %s", said)
		}
		return nil
	})
}
