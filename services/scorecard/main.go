// Command scorecard measures how well jobwatch detects. It runs seeded faults on a simulated
// cluster through the real engine, and scores fixed-threshold rules on the same events.
// With -logs it scores the built product on real jobs' logs instead.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"
)

// plan says how much to simulate.
type plan struct {
	seed     uint64
	clusters int
	length   time.Duration
	// faultEvery is the time between faults on one cluster.
	faultEvery time.Duration
}

func main() {
	p := plan{faultEvery: 45 * time.Minute}
	flag.Uint64Var(&p.seed, "seed", 60000, "the first cluster's seed")
	flag.IntVar(&p.clusters, "clusters", 11, "how many clusters to simulate")
	flag.DurationVar(&p.length, "length", 48*time.Hour, "how long each cluster runs")
	corpus := flag.String("corpus", "", "also score the real logs in this `FOLDER`")
	manifest := flag.String("logs", "", "simulate nothing, and score the real jobs that this `MANIFEST` lists")
	root := flag.String("root", ".", "the `FOLDER` that holds the manifest's files, as OWNER+NAME/PATH")
	binary := flag.String("jobwatch", "./jobwatch", "the `BINARY` that reads them")
	verbose := flag.Bool("v", false, "list each miss, false alarm and wrong first message, and count the healthy oddities")
	flag.Parse()
	if flag.NArg() > 0 || p.clusters < 1 || p.length < time.Hour {
		fmt.Fprintln(os.Stderr, "scorecard: it takes no arguments, and needs at least one cluster and one hour")
		os.Exit(2)
	}
	// The heap is small, so it need seldom be collected.
	debug.SetGCPercent(800)
	if *corpus != "" {
		exitOn(scoreCorpus(os.Stdout, *corpus))
	}
	if *manifest != "" {
		exitOn(scoreLogs(os.Stdout, *binary, *manifest, *root, *verbose))
		return
	}
	p.run(os.Stderr).write(os.Stdout, *verbose)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "scorecard:", err)
		os.Exit(1)
	}
}

// run simulates the clusters side by side. The result does not depend on how many run at once.
func (p plan) run(progress io.Writer) *card {
	trials := make([]*trial, p.clusters)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range trials {
		group.Go(func() error {
			trials[i] = p.simulate(p.seed + uint64(i))
			fmt.Fprintf(progress, "simulated cluster %d of %d\n", i+1, p.clusters)
			return nil
		})
	}
	_ = group.Wait()
	c := newCard(p)
	for _, t := range trials {
		c.add(t)
	}
	return c
}
