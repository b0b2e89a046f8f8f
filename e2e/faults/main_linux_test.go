//go:build e2e

package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	soak      = flag.Int("soak", 0, "run this many seeds, with long faults, and hold detection to its real limit")
	together  = flag.Int("together", 8, "how many cases run at once")
)

// natsVariable names the nats-server that TestMain has built.
const natsVariable = "JOBWATCH_NATS_SERVER"

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "faults")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	for variable, source := range map[string]string{
		"JOBWATCH_BINARY": "github.com/jobwatch-hpc/jobwatch/services/jobwatch", natsVariable: "github.com/nats-io/nats-server/v2",
	} {
		if os.Getenv(variable) != "" {
			continue
		}
		path := filepath.Join(dir, variable)
		if out, err := exec.Command("go", "build", "-o", path, source).CombinedOutput(); err != nil {
			panic(fmt.Sprintf("building %s: %v\n%s", source, err, out))
		}
		os.Setenv(variable, path)
	}
	m.Run()
}

// TestFaults runs its cases side by side. They mostly wait, so t.Parallel's one to a core would be too few.
func TestFaults(t *testing.T) {
	cases := map[string]func(*testing.T, *rand.Rand){
		"KillsDuringABurst": killsDuringABurst, "KillsAfterAnAnswer": killsAfterAnAnswer, "Overload": overload, "TruncatedFile": truncatedFile,
	}
	for name, fault := range faults() {
		cases[name] = fault.play
	}
	var running sync.WaitGroup
	room := make(chan struct{}, *together)
	for seed := *firstSeed; seed < *firstSeed+uint64(max(*soak, 1)); seed++ {
		for name, run := range cases {
			room <- struct{}{}
			running.Go(func() {
				defer func() { <-room }()
				t.Run(fmt.Sprintf("%s/seed%d", name, seed), func(t *testing.T) { run(t, rand.New(rand.NewPCG(seed, 0))) })
			})
		}
	}
	running.Wait()
}

// scaled picks between the figure for every change and that for a soak.
func scaled[T any](short, long T) T {
	if *soak > 0 {
		return long
	}
	return short
}

func pause(random *rand.Rand, most time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(most))))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await waits for want to return nil, and otherwise fails with its last complaint.
func await(t testing.TB, want func() error) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for err := want(); err != nil; err = want() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %v", err)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// repeat calls f at once and then each period, until the test ends.
func repeat(t testing.TB, period time.Duration, f func()) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for t.Context().Err() == nil {
			f()
			select {
			case <-ticker.C:
			case <-t.Context().Done():
			}
		}
	})
}
