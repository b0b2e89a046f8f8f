package chart

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// OfNode charts a node's devices, which stand out where a finding names them. Each panel's role is its family.
// Unless all is set, it takes only what one of the runs held, while that ran.
func OfNode(node string, findings []event.Finding, kinds kind.Catalog, all bool, runs []*jobs.Run) *Collector {
	var holds []func(*event.Event) bool
	for _, run := range runs {
		held := heldBy(run)
		holds = append(holds, func(e *event.Event) bool {
			return !e.Time.Before(run.Started) && (!run.Over() || e.Time.Before(run.Ended)) && held(e)
		})
	}
	var signals []event.Signal
	for i := range findings {
		signals = append(signals, kinds.Of(findings[i].Kind).Signals(&findings[i])...)
	}
	signals = append(signals,
		event.GPUUtilization, event.GPUTemperature, event.GPUPower, event.GPUSMClock,
		event.NetTransmitBytes, event.NetRetransmits, event.FSMetadataSeconds, event.FSProbe, event.FSReadBytes)
	pick := func(e *event.Event) (string, bool, bool) {
		if e.Node != node || e.Job != "" || !all && !slices.ContainsFunc(holds, func(held func(*event.Event) bool) bool { return held(e) }) {
			return "", false, false
		}
		faulty := slices.ContainsFunc(findings, func(f event.Finding) bool { return f.Device == e.Device && f.Family == e.Family() })
		return deviceName(&event.Event{Type: e.Type, Device: e.Device, Values: e.Values}), faulty, true
	}
	c := newCollector()
	for _, family := range []event.Family{event.FamilyGPU, event.FamilyNetwork, event.FamilyStorage} {
		for n, signal := range signals {
			if signal != kind.Steps && signal.Family() == family && slices.Index(signals, signal) == n {
				c.want(signal, string(family), nounOf(family), pick)
			}
		}
	}
	return c
}
