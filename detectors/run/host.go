package run

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// hostLoad is how short of CPU and memory one of the job's nodes is.
type hostLoad struct {
	Totals [len(hostSignals)]stats.Counter `cbor:"totals,omitzero"`
	Shares [len(hostSignals)]float64       `cbor:"shares,omitzero"`
	At     stats.Instant                   `cbor:"at,omitzero"`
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

func (r *Run) observeHost(e *event.Event, at stats.Instant) {
	for i, h := range hostSignals {
		total, known := e.Values.Get(h.signal)
		if !known {
			continue
		}
		host := entryOf(&r.Hosts, e.Node)
		host.Totals[i].Read(h.signal, total, stats.Reading{At: at, Gap: 2 * time.Minute})
		if host.Totals[i].Ready() {
			host.Shares[i], _ = host.Totals[i].Take()
			host.At = at
		}
	}
}

// AddHostLoad adds to a finding's facts the node that is shortest of memory or CPU, if any is.
func (r *Run) AddHostLoad(facts event.Facts, at stats.Instant) {
	for i, h := range hostSignals {
		worst, share := "", 0.0
		for node, host := range r.Hosts {
			if s := host.Shares[i]; at.Since(host.At).Abs() <= time.Minute && (s > share || s == share && node < worst) {
				worst, share = node, s
			}
		}
		if share >= h.limit {
			facts["loaded_node"], facts[h.signal.String()] = worst, min(share, 1)
			return
		}
	}
}

// HostLoadWords writes what AddHostLoad added, if anything.
func HostLoadWords(facts event.Facts) string {
	for _, h := range hostSignals {
		if share := facts.Number(h.signal.String()); share > 0 {
			return fmt.Sprintf("On %s %s %.0f%% of the time.", facts.Text("loaded_node"), h.words, 100*share)
		}
	}
	return ""
}

// entryOf finds or makes the state under a name.
func entryOf[T any](entries *map[string]*T, name string) *T {
	entry := (*entries)[name]
	if entry == nil {
		if *entries == nil {
			*entries = map[string]*T{}
		}
		entry = new(T)
		(*entries)[strings.Clone(name)] = entry
	}
	return entry
}

// deviceOf finds or makes the state of the event's device.
func deviceOf[T any](byNode *map[string]*map[string]*T, e *event.Event) *T {
	return entryOf(entryOf(byNode, e.Node), cmp.Or(e.Device, e.UUID))
}
