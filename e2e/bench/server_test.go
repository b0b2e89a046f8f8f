//go:build bench && linux

package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

const (
	// noSources keeps a server from looking at this host. Every detector stays on.
	noSources = "watch_host: false\nsources: {scheduler: off}\nlog: {level: warn}\n"
	// siteChoices are what a site that uses every feature might set. None of the rules should fire.
	siteChoices = `policies:
  - {match: {partition: [cpu, debug]}, mute: [training_crashed]}
  - {match: {account: "a42*"}, severity: {gpu_idle: critical}, detectors: {training_stalled: {min_silence: 20m}}}
  - {match: {interactive: true}, mute: [gpu_idle]}
rules:
  - {name: hot_hbm, when: gpu_memory_temperature_celsius > 110, for: 2m, severity: warning}
  - {name: hot_core, when: gpu_temperature_celsius > 105, for: 1m, severity: critical}
  - {name: high_loss, when: loss > 1000000, for: 5m, severity: warning}
actions:
  drain: {kinds: [gpu_fault, node_suspect], per_hour: 2, dry_run: true}
`
	// warmUp lets every node report more than once before anything is measured.
	warmUp = 25 * time.Second
)

// server is a running `jobwatch serve`.
type server struct {
	*lab.Jobwatch
	pid int
}

func serve(t *testing.T, settings string) server {
	j := lab.Install(t, noSources+settings)
	return server{j, j.Serve(t).Pid}
}

func (s server) samples(t *testing.T) float64 { return metric(t, s.URL, "jobwatch_samples_total") }

// cost is a server's usage, with the samples that it says it took in that time.
type cost struct {
	usage
	samples float64
}

func (c cost) perMillion() float64 { return c.cpu.Seconds() / c.samples * 1e6 }

func (c cost) print(name string) {
	say("%-30s %7.0f samples/s %6.3f cores %6.2f CPU-s per million samples %5.0f MiB (peak %.0f)",
		name, c.samples/c.wall.Seconds(), c.cores(), c.perMillion(), c.meanMiB, c.peakMiB)
}

// meter is a process, and how to ask for the samples that it has taken.
type meter struct {
	pid     int
	samples func(*testing.T) float64
}

func (s server) meter() meter { return meter{s.pid, s.samples} }

// costs measures the steady state, and fails unless each process takes all that it is offered.
func (l *load) costs(t *testing.T, meters ...meter) []cost {
	costs, pids := make([]cost, len(meters)), make([]int, len(meters))
	for i, m := range meters {
		costs[i].samples, pids[i] = -m.samples(t), m.pid
	}
	offered := -l.samples.Load()
	for i, used := range measure(t, *steady, pids...) {
		costs[i].usage = used
	}
	offered += l.samples.Load()
	for i, m := range meters {
		// A few seconds' worth is on its way at either end.
		if costs[i].samples += m.samples(t); costs[i].samples < float64(offered)*(1-3/steady.Seconds()) {
			t.Errorf("process %d took %.0f of %d samples", i, costs[i].samples, offered)
		}
	}
	return costs
}

// breakThings waits out the warm-up, and injects faults that need no long baseline.
func (l *load) breakThings(t *testing.T, more ...string) (faults []*sim.Fault) {
	time.Sleep(warmUp)
	// A size that is drawn may be too slight to count as a fault.
	sizes := map[string]float64{"power brake": 0.5, "RDMA loses packets": 0.05}
	for _, scenario := range append(more, "power brake", "row remap fails", "port goes down", "RDMA loses packets") {
		faults = append(faults, l.inject(t, scenario, sizes[scenario]))
	}
	return faults
}

// mustHaveFound fails unless each fault has an incident, there is no other, and nothing was left out.
func (s server) mustHaveFound(t *testing.T, faults []*sim.Fault) {
	var incidents []incident.Incident
	for _, fault := range faults {
		lab.Await(t, "the incident of "+fault.Scenario, func() bool {
			incidents = s.Incidents(t)
			return slices.ContainsFunc(incidents, func(i incident.Incident) bool {
				return slices.ContainsFunc(i.Findings, func(f event.Finding) bool {
					return f.Kind == fault.Kind && (f.Node == fault.Node || f.Job != "" && f.Job == fault.Job)
				})
			})
		})
	}
	if len(incidents) > len(faults) {
		t.Errorf("%d faults gave these incidents:\n%s", len(faults), s.Run(t, "incidents"))
	}
	for _, name := range []string{"shed_messages", "malformed", "forbidden_events", "late_samples"} {
		if n := metric(t, s.URL, "jobwatch_"+name+"_total"); n > 0 {
			t.Errorf("jobwatch_%s_total is %.0f", name, n)
		}
	}
}

// alone measures a server that has the machine to itself.
func alone(t *testing.T, name string, nodes, ranks int, faults ...string) (c cost) {
	// The subtest's end stops the server and its load.
	if !t.Run(name, func(t *testing.T) {
		s := serve(t, siteChoices)
		l := startLoad(t, nodes, ranks, agents(t, nodes, s.Jobwatch))
		injected := l.breakThings(t, faults...)
		c = l.costs(t, s.meter())[0]
		c.print(name)
		s.mustHaveFound(t, injected)
	}) {
		t.FailNow()
	}
	return c
}

// reference is the cost of the usual cluster, from whichever part measures it first.
type reference struct{ cost }

func (r *reference) measured(t *testing.T) cost {
	if r.samples == 0 {
		r.cost = alone(t, "usual cluster", usualNodes, 0)
	}
	return r.cost
}

func (r *reference) againstLargeCluster(t *testing.T) {
	usual, large := r.measured(t), alone(t, "large cluster", *largeNodes, 0)
	say("a sample costs %.2f times as much at %d nodes as at %d", large.perMillion()/usual.perMillion(), *largeNodes, usualNodes)
}

func (r *reference) againstRanks(t *testing.T) {
	usual, busy := r.measured(t), alone(t, "with ranks", usualNodes, 8*usualNodes, "loss becomes NaN")
	say("%d ranks make it %.2f times the CPU", 8*usualNodes, busy.cores()/usual.cores())
}
