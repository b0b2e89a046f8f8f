package detectors

import (
	"fmt"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// hostLoad is how short of CPU and memory one of the job's nodes is.
type hostLoad struct {
	Totals [len(hostSignals)]counter
	Shares [len(hostSignals)]float64
	At     instant
}

var hostSignals = [...]struct {
	signal event.Signal
	limit  float64
	words  string
}{
	{event.NodeMemoryPressure, 0.1, "tasks waited for memory"},
	{event.NodeCPUPressure, 0.4, "tasks waited for a CPU"},
	{event.NodeCPUBusy, 0.95, "the CPUs were busy"},
}

func (j *Job) observeHost(e *event.Event, at instant) {
	for i, h := range hostSignals {
		total, known := e.Values.Get(h.signal)
		if !known {
			continue
		}
		if j.Hosts == nil {
			j.Hosts = map[string]*hostLoad{}
		}
		if j.Hosts[e.Node] == nil {
			j.Hosts[strings.Clone(e.Node)] = &hostLoad{}
		}
		host := j.Hosts[e.Node]
		if host.Totals[i].read(h.signal, total, reading{at: at, gap: 2 * time.Minute}); host.Totals[i].ripe() {
			host.Shares[i], _ = host.Totals[i].take()
			host.At = at
		}
	}
}

// hostEvidence names the node that is shortest of memory or CPU, if any is.
func (j *Job) hostEvidence(at instant) string {
	for i, h := range hostSignals {
		worst, share := "", 0.0
		for node, host := range j.Hosts {
			if s := host.Shares[i]; at.since(host.At).Abs() <= time.Minute && (s > share || s == share && node < worst) {
				worst, share = node, s
			}
		}
		if share >= h.limit {
			return fmt.Sprintf("On %s %s %.0f%% of the time, which can starve a data loader.", worst, h.words, 100*min(share, 1))
		}
	}
	return ""
}
