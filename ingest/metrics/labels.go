// Package metrics maps Prometheus series to the catalogue: those of dcgm-exporter, AMD's device-metrics-exporter
// and node_exporter. Saved text, scrapes, remote write and range queries all go through its one Mapper.
package metrics

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
)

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
		return readings.ShortHost(label)
	case address != "" && address != "localhost" && notNumeric != nil:
		return readings.ShortHost(address)
	}
	return readings.ShortHost(cmp.Or(uname, label, address))
}
