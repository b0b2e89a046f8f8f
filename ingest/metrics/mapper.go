// Package metrics maps Prometheus series to the catalogue: those of dcgm-exporter, AMD's device-metrics-exporter
// and node_exporter. Saved text, scrapes, remote write and range queries all go through its one Mapper.
package metrics

import (
	"cmp"
	"errors"
	"math"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// The limits of a Mapper: how many series it tracks, and how many samples may wait for a flush.
const (
	maxSeries  = 8 << 20
	maxWaiting = 32 << 20
)

// How long FlushSettled waits.
const (
	// newSeriesWait is the wait for a target's other series after a new one appears. Prometheus sends each shard within 5 s.
	newSeriesWait = 7 * time.Second
	// missingWait is the wait for a series that has neither arrived nor been marked stale.
	missingWait = 30 * time.Second
	// forgetAfter is how long a series or a target is remembered after its last sample.
	forgetAfter = time.Hour
)

// errFull means that the Mapper took nothing, being at its limit of series or of waiting samples.
var errFull = errors.New("over the limit of 8 million series or 32 million waiting samples")

// Sample is a value at a time, in milliseconds since 1970. A time of zero is no time.
type Sample struct {
	Millis int64
	Value  float64
}

// staleBits is the NaN with which Prometheus ends a series.
const staleBits = 0x7ff0000000000002

// Mapper gathers series into one event per device and time. Where a signal is the sum of several series,
// it emits the sum only when all are there: a partial sum would look like a counter reset and then a spike.
// It is not safe for concurrent use.
type Mapper struct {
	// Node, if set, is the node of every event, whatever the labels say.
	Node string
	// File names the input in problems. Without a name, each target goes by its node.
	File ingest.File

	targets         map[targetKey]*target
	series, waiting int
	// line is where in File the series being added stands.
	line int
}

// NewMapper returns a Mapper that knows no series yet.
func NewMapper() *Mapper { return &Mapper{targets: map[targetKey]*target{}} }

// Add takes samples of one series, oldest first, and ignores a series that is not among Names.
func (m *Mapper) Add(labels Labels, samples ...Sample) error {
	name := labels.get(NameLabel)
	ofMetric, known := rules[name]
	if !known || len(samples) == 0 {
		return nil
	}
	if m.series >= maxSeries || m.waiting+len(samples) > maxWaiting {
		return errFull
	}
	key := targetKey{labels.get("instance"), labels.get("node", "hostname")}
	t := m.targets[key]
	if t == nil {
		t = &target{
			targetKey: key, mounts: map[string]string{},
			devices: map[deviceKey]*device{}, parts: map[partKey]*part{}, scrapes: map[int64]*scrape{},
		}
		m.targets[key] = t
		m.series++
	}
	t.lastSampleAt = time.Time{}
	if name == unameMetric {
		t.uname = labels.get("nodename")
	}
	series, waiting := len(t.parts), t.waiting
	for _, r := range ofMetric {
		t.add(r, labels, samples, m.line)
	}
	m.series, m.waiting = m.series+len(t.parts)-series, m.waiting+t.waiting-waiting
	return nil
}

// Flush emits all that was added, oldest first. Call it only when every series of each scrape has been added.
func (m *Mapper) Flush(sink ingest.Sink) {
	m.release(sink, func(*target) int64 { return math.MaxInt64 })
}

// FlushSettled is Flush for series that arrive in any order, as in remote write.
// It emits the scrapes that are whole, and those whose rest is overdue.
func (m *Mapper) FlushSettled(now time.Time, sink ingest.Sink) {
	m.release(sink, func(t *target) int64 { return t.settledUntil(now) })
	for key, t := range m.targets {
		if now.Sub(t.lastSampleAt) > forgetAfter {
			m.series -= len(t.parts) + 1
			delete(m.targets, key)
		}
	}
}

// release emits each target's scrapes up to the time that until gives for it.
func (m *Mapper) release(sink ingest.Sink, until func(*target) int64) {
	type due struct {
		target *target
		millis int64
	}
	var all []due
	for _, t := range m.targets {
		limit := until(t)
		for millis := range t.scrapes {
			if millis <= limit {
				all = append(all, due{t, millis})
			}
		}
	}
	slices.SortFunc(all, func(a, b due) int {
		return cmp.Or(cmp.Compare(a.millis, b.millis), cmp.Compare(a.target.host, b.target.host), cmp.Compare(a.target.instance, b.target.instance))
	})
	for _, d := range all {
		t := d.target
		node := cmp.Or(m.Node, nodeName(t.host, t.instance, t.uname))
		series, waiting := len(t.parts), t.waiting
		t.emit(d.millis, node, ingest.File{Name: cmp.Or(m.File.Name, node)}, sink)
		t.forget(d.millis)
		m.series, m.waiting = m.series+len(t.parts)-series, m.waiting+t.waiting-waiting
	}
}

// NameLabel holds a series' metric name.
const NameLabel = "__name__"

// Label is a name and its value.
type Label struct{ Name, Value string }

// Labels identify a series. NameLabel is among them.
type Labels []Label

// LabelsOf turns the "metric" object of Prometheus's query API into Labels.
func LabelsOf(metric map[string]string) Labels {
	labels := make(Labels, 0, len(metric))
	for name, value := range metric {
		labels = append(labels, Label{name, value})
	}
	return labels
}

// get returns the value of the first of the names that has one. Letter case differs between the exporters' versions.
func (ls Labels) get(names ...string) string {
	for _, name := range names {
		for _, l := range ls {
			if len(l.Name) == len(name) && l.Value != "" && strings.EqualFold(l.Name, name) {
				return l.Value
			}
		}
	}
	return ""
}

// containerName is the host name that an exporter sees inside Docker or Kubernetes.
var containerName = regexp.MustCompile(`^[0-9a-f]{12}$|-exporter-`)

// nodeName picks, among the names that a target goes by, the one that the scheduler is likeliest to use.
func nodeName(label, instance, uname string) string {
	address := instance
	if host, _, err := net.SplitHostPort(instance); err == nil {
		address = host
	}
	_, notNumeric := netip.ParseAddr(address)
	switch {
	case label != "" && !containerName.MatchString(label):
		return hostlist.Short(label)
	case address != "" && address != "localhost" && notNumeric != nil:
		return hostlist.Short(address)
	}
	return hostlist.Short(cmp.Or(uname, label, address))
}
