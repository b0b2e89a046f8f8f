package kernellog

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	loadedText = "NVRM: loading NVIDIA"
	bootText   = "Linux version "
)

// restarts reports the boots and the loads of the driver that come after a fault, since only those can be evidence of its repair.
type restarts struct {
	// faulted holds, by node, the devices with a fault since the driver was loaded. A node leaves it when it boots.
	faulted map[string][]string
}

func (r *restarts) noteFault(e *event.Event) {
	if r.faulted == nil || len(r.faulted) >= maxAddresses {
		r.faulted = map[string][]string{}
	}
	const maxDevices = 64
	if devices := r.faulted[e.Node]; len(devices) < maxDevices && !slices.Contains(devices, e.Device) {
		r.faulted[e.Node] = append(devices, e.Device)
	}
}

// read returns the events of a line that tells of a restart. at is zero if the line has no time.
func (r *restarts) read(node string, text []byte, at time.Time) (events []event.Event) {
	devices, faulted := r.faulted[node]
	e := event.Event{Source: sourceName, Node: node, Time: at, Text: strings.ToValidUTF8(string(bytes.TrimSpace(text)), "?")}
	switch {
	case faulted && bytes.HasPrefix(text, []byte(bootText)) && !at.IsZero():
		delete(r.faulted, node)
		e.Device, e.Values = "host", event.Values{{Signal: event.NodeBootTime, Number: float64(at.Unix())}}
		events = append(events, e)
	case faulted && bytes.HasPrefix(text, []byte(loadedText)):
		r.faulted[node] = nil
		for _, e.Device = range devices {
			e.Values = event.Values{{Signal: event.GPUDriverLoaded, Number: 1}}
			events = append(events, e)
		}
	}
	return events
}
