// Package bmc reads a node's fans, temperatures and power supplies from its management controller, by IPMI or Redfish.
package bmc

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// defaultInterval is long because a controller is slow, and shared with the site's other tools.
const defaultInterval = time.Minute

var (
	inletName = regexp.MustCompile(`(?i)inlet|intake|ambient|\bamb\b|front panel`)
	// partName matches the sensor of a single component. Its reading is neither the room's air nor the whole node's power.
	partName = regexp.MustCompile(`(?i)(^|[^a-z])(psu?|p/s|pdb|vr|p\d)([^a-z]|$)|suppl|cpu|gpu|hgx|pci|dimm|mem|fan|nic|ocp|hdd|nvme|riser|switch|exhaust|outlet|rear`)
)

// sensors emits the readings of one report. Sensors with the same name are numbered: "Temp", "Temp #2".
type sensors struct {
	source string
	sink   ingest.Sink
	seen   map[string]int
}

func newSensors(source string, sink ingest.Sink) *sensors {
	return &sensors{source: source, sink: sink, seen: map[string]int{}}
}

// emit must be called for absent sensors too, so that the others keep their numbers.
func (s *sensors) emit(name string, values event.Values) {
	name = strings.ToValidUTF8(strings.Join(strings.Fields(name), " "), "")
	s.seen[name]++
	if s.seen[name] > 1 {
		name = fmt.Sprintf("%s #%d", name, s.seen[name])
	}
	e := event.Event{Type: event.TypeDevice, Source: s.source, Device: name, Values: values.Possible()}
	if len(e.Values) > 0 && e.Validate() == nil {
		s.sink.Emit(e)
	}
}

// temperature picks the signal: the inlet's for a sensor of the room's air, else the general one.
func temperature(name string, atIntake bool) event.Signal {
	if (atIntake || inletName.MatchString(name)) && !partName.MatchString(name) {
		return event.NodeInletTemperature
	}
	return event.NodeTemperature
}

// Formats lists the saved outputs of a management controller.
func Formats() []ingest.Format {
	return []ingest.Format{
		ingest.Unread("output of ipmi-sensors or an IPMI event log", "save ipmitool sdr elist", freeIPMI.Match),
		{Name: "ipmitool", Read: readIPMI, Recognise: func(head []byte) bool {
			// Only the top is searched, because a training log may hold a similar table further down.
			top := head[:min(len(head), 512)]
			return sensorRow.Match(top) || csvRow.Match(top) || dcmiLine.Match(top)
		}},
		{Name: "Redfish", Recognise: isRedfish, Read: readRedfish},
		ingest.Unread("a Redfish resource without sensors", "save a chassis's Thermal or Power", anyResource.Match),
	}
}
