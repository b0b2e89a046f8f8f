package fabric

import (
	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// adapterFaults are the variants of link_degraded that a driver logs.
var adapterFaults = map[float64]struct{ variant, predicate, summary string }{
	event.AdapterFailed:   {"adapter_failed", "has failed", "Its driver reports that the firmware has failed or does not answer."},
	event.AdapterHot:      {"adapter_hot", "is too hot", "Its driver reports a high temperature, at which an adapter may shut down."},
	event.AdapterBadCable: {"adapter_cable", "has a bad cable or module", "Its driver reports that it cannot use what is plugged into the port."},
	event.AdapterStuck:    {"adapter_stuck", "has stopped sending", "A queue of packets to send has timed out."},
}

func (l *link) Notice(c *detect.Check) {
	code, _ := c.Event.Values.Get(event.NetAdapterFault)
	if fault, ok := adapterFaults[code]; ok {
		l.Logged.Raise(c, onLink(c, event.Finding{Variant: fault.variant, Signal: event.NetAdapterFault, Value: code}))
	}
}

func (l *link) Tick(c *detect.Check) {
	l.Logged.Expire(c, func(f *event.Finding) bool { return f.Value != event.AdapterStuck })
}

func adapterWords(f *event.Finding) kind.Words {
	fault := adapterFaults[f.Value]
	return kind.Words{Subject: "Network adapter " + f.Device, Predicate: fault.predicate, Summary: fault.summary}
}
