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
	// keep is what is shown of the values that fall together.
	keep statistic
	// span is the least that an axis covers, so that an idle device's trickle lies flat.
	span float64
	// told turns a finding's Value and Usual into the unit. It follows from scale, except for a rate, where zero says that they are no rates.
	told float64
}

type statistic int

const (
	mean statistic = iota
	// peak is for where the mean would hide a spike.
	peak
	// least is for a collective, since every rank but the last to enter it also counts its wait.
	least
)

func measureOf(s event.Signal) measure {
	m, ok := map[event.Signal]measure{
		kind.Steps:             {title: "Steps done", keep: peak},
		event.Loss:             {title: "Loss", keep: peak},
		event.GradNorm:         {title: "Gradient norm", keep: peak},
		event.StepSeconds:      {title: "Step time", unit: "s"},
		event.ComputeSeconds:   {title: "Compute time", unit: "s a step"},
		event.AllReduceSeconds: {title: "AllReduce latency", unit: "s a step, the shortest of any rank", keep: least},
		event.DataWaitSeconds:  {title: "Wait for data", unit: "s a step"},

		event.GPUUtilization:       {title: "GPU utilisation", unit: "%", scale: 100},
		event.GPUSMClock:           {title: "SM clock", unit: "MHz"},
		event.GPUTemperature:       {title: "GPU temperature", unit: "°C"},
		event.GPUPower:             {title: "GPU power", unit: "W"},
		event.GPUNVLinkErrors:      {title: "NVLink errors", unit: "a second", rate: true},
		event.GPUMemoryTemperature: {title: "GPU memory temperature", unit: "°C"},
		event.NodeInletTemperature: {title: "Inlet temperature", unit: "°C"},

		event.GPUPCIeReplays:   {title: "PCIe replays", unit: "a minute", rate: true, scale: 60},
		event.GPUECCCorrected:  {title: "Corrected memory errors", unit: "a minute", rate: true, scale: 60},
		event.NodeRAMCorrected: {title: "Corrected RAM errors", unit: "a minute", rate: true, scale: 60},

		event.NetTransmitBytes: {title: "Traffic sent", unit: "Gb/s", rate: true, scale: 8e-9, span: 0.1},
		event.NetRetransmits:   {title: "Retransmits", unit: "% of packets", rate: true, per: event.NetTransmitPackets, scale: 100, told: 1, span: 0.01},
		event.NetSymbolErrors:  {title: "Symbol errors", unit: "a minute", rate: true, scale: 60},
		event.NetReceiveErrors: {title: "Receive errors", unit: "a minute", rate: true, scale: 60},
		event.NetPause:         {title: "Time paused", unit: "%", rate: true, scale: 100},
		event.NetTransmitWait:  {title: "Wait to send", unit: "ticks a second", rate: true},
		event.NetPauseFrames:   {title: "Pause frames", unit: "a second", rate: true},
		event.NetLinkRate:      {title: "Link rate", unit: "Gb/s"},
		event.NetLinkUp:        {title: "Link up", unit: "1 is up"},

		event.FSMetadataSeconds: {title: "Metadata latency", unit: "ms", rate: true, per: event.FSMetadataOps, scale: 1e3, told: 1e3},
		event.FSMetadataOps:     {title: "Metadata operations", unit: "a second", rate: true},
		event.FSProbe:           {title: "Probe time", unit: "s", keep: peak},
		event.FSReadSeconds:     {title: "Read latency", unit: "ms", rate: true, per: event.FSReadOps, scale: 1e3, told: 1e3},
		event.FSWriteSeconds:    {title: "Write latency", unit: "ms", rate: true, per: event.FSWriteOps, scale: 1e3, told: 1e3},
		event.FSReadBytes:       {title: "Data read", unit: "MB/s", rate: true, scale: 1e-6, told: 1, span: 1},
		event.FSFree:            {title: "Free space", unit: "GB", scale: 1e-9},
	}[s]
	if !ok {
		m.title = s.Help()
	}
	if !ok && s.Counter() {
		m.unit, m.rate = "a second", true
	}
	if m.scale = cmp.Or(m.scale, 1); !m.rate {
		m.told = m.scale
	}
	return m
}
