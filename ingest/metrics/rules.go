package metrics

import (
	"maps"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// rule says what one metric means. A metric's old and new names share a rule, so both at once count once.
type rule struct {
	exporter *exporter
	signal   event.Signal
	// place finds the series' device. A series with none is not ours.
	place func(Labels) place
	// scale turns the metric's unit into the signal's, unless convert does.
	scale float64
	// convert also gets the series' previous value, or NaN. It returns NaN for a blank.
	convert func(value, previous float64) float64
	// pinned reports a counter that is stuck at its maximum.
	pinned func(float64) bool

	// rank orders the metrics that can give the signal. The lowest that has a value wins.
	rank int
	join join
	// by names the labels that tell a signal's parts apart. Series that differ only in other labels are duplicates.
	by []string
	// only leaves out some of the metric's series.
	only func(Labels) bool
}

// join is how the parts of a signal make its value.
type join uint8

const (
	joinSum join = iota
	joinLargest
	joinBits
	// joinDivisor parts are summed, and divide the sum of the others.
	joinDivisor
)

// exporter is what all the rules of one program share.
type exporter struct {
	source string
	// jobLabel names the job that holds the device.
	jobLabel string
	blank    func(float64) bool
}

// place is a device, as a series' labels describe it.
type place struct{ device, uuid, model string }

// table holds the rules by metric name.
type table map[string][]*rule

// add gives the rule to each of the names, which are separated by spaces.
func (t table) add(prefix, names string, r rule) {
	for name := range strings.FieldsSeq(names) {
		t[prefix+name] = append(t[prefix+name], &r)
	}
}

// unameMetric tells the host name of a node_exporter that is scraped by its address.
const unameMetric = "node_uname_info"

var rules = func() table {
	t := table{unameMetric: nil}
	addDCGM(t)
	addAMD(t)
	addNodeExporter(t)
	return t
}()

// Names lists the metrics that the Mapper reads, in order.
func Names() []string { return slices.Sorted(maps.Keys(rules)) }

// Reads reports whether the Mapper has a use for the metric.
func Reads(name []byte) bool {
	_, ok := rules[string(name)]
	return ok
}

func labelIn(name string, values ...string) func(Labels) bool {
	return func(ls Labels) bool { return slices.Contains(values, ls.get(name)) }
}
