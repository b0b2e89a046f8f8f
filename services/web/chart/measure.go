package chart

import (
	"cmp"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// measure says how a signal is shown.
type measure struct {
	title, unit string
	// scale turns the signal into the unit. Zero stands for 1.
	scale float64
	// rate shows a counter's growth in a second or, with per, over the growth of another counter.
	rate bool
	per  event.Signal
	// peak keeps the highest of the values that fall together, where the mean would hide a spike.
	peak bool
}

func measureOf(s event.Signal) measure {
	m, ok := map[event.Signal]measure{
		kind.Steps:             {title: "Steps done", peak: true},
		event.Loss:             {title: "Loss", peak: true},
		event.GradNorm:         {title: "Gradient norm", peak: true},
		event.StepSeconds:      {title: "Step time", unit: "s"},
		event.ComputeSeconds:   {title: "Compute time", unit: "s a step"},
		event.AllReduceSeconds: {title: "AllReduce latency", unit: "s a step"},
		event.DataWaitSeconds:  {title: "Wait for data", unit: "s a step"},

		event.GPUUtilization:  {title: "GPU utilisation", unit: "%", scale: 100},
		event.GPUSMClock:      {title: "SM clock", unit: "MHz"},
		event.GPUTemperature:  {title: "GPU temperature", unit: "°C"},
		event.GPUPower:        {title: "GPU power", unit: "W"},
		event.GPUNVLinkErrors: {title: "NVLink errors", unit: "a minute", rate: true, scale: 60},

		event.NetTransmitBytes: {title: "Traffic sent", unit: "Gb/s", rate: true, scale: 8e-9},
		event.NetRetransmits:   {title: "Retransmits", unit: "% of packets", rate: true, per: event.NetTransmitPackets, scale: 100},
		event.NetSymbolErrors:  {title: "Symbol errors", unit: "a minute", rate: true, scale: 60},
		event.NetReceiveErrors: {title: "Receive errors", unit: "a minute", rate: true, scale: 60},
		event.NetPause:         {title: "Time paused", unit: "%", rate: true, scale: 100},
		event.NetTransmitWait:  {title: "Wait to send", unit: "ticks a second", rate: true},
		event.NetPauseFrames:   {title: "Pause frames", unit: "a second", rate: true},
		event.NetLinkRate:      {title: "Link rate", unit: "Gb/s"},
		event.NetLinkUp:        {title: "Link up", unit: "1 is up"},

		event.FSMetadataSeconds: {title: "Metadata latency", unit: "ms", rate: true, per: event.FSMetadataOps, scale: 1e3},
		event.FSMetadataOps:     {title: "Metadata operations", unit: "a second", rate: true},
		event.FSProbe:           {title: "Probe time", unit: "s", peak: true},
		event.FSReadSeconds:     {title: "Read latency", unit: "ms", rate: true, per: event.FSReadOps, scale: 1e3},
		event.FSWriteSeconds:    {title: "Write latency", unit: "ms", rate: true, per: event.FSWriteOps, scale: 1e3},
		event.FSReadBytes:       {title: "Data read", unit: "MB/s", rate: true, scale: 1e-6},
		event.FSFree:            {title: "Free space", unit: "GB", scale: 1e-9},
	}[s]
	if !ok {
		m.title = s.Help()
	}
	if !ok && s.Counter() {
		m.unit, m.rate = "a second", true
	}
	m.scale = cmp.Or(m.scale, 1)
	return m
}
