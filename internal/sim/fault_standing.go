package sim

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// brokenGPU is expected of a fault that lasts until its GPU is reset, however quiet it is meanwhile.
var brokenGPU = Expected{Kind: "gpu_fault", Symptoms: []event.Kind{"training_crashed"}, Stands: true}

// driver is what a GPU's driver asks for. Only a driver that has had something to ask is sampled for it.
type driver struct {
	asked, remapPending bool
	recovery            float64
}

func standingScenarios() []Scenario {
	return []Scenario{
		{"GPU firmware hangs, and is logged once", brokenGPU, 0, 0, inGPU, nil, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			c.xid(r.gpu, 119, 1, "Timeout after 6s of waiting for RPC response from GPU0 GSP!")
			c.crash(r, event.ClassCUDAError, "RuntimeError: CUDA error: unknown error")
			return r.gpu.reset
		}},
		{"driver asks for a reset", brokenGPU, 0, 0, inGPU, nil, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			r.gpu.driver = driver{asked: true, recovery: event.RecoveryReset}
			c.crash(r, event.ClassCUDAError, "RuntimeError: CUDA error: unspecified launch failure")
			return r.gpu.reset
		}},
		{"row remap is pending", brokenGPU, 0, 0, inGPU, nil, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			r.gpu.driver = driver{asked: true, remapPending: true}
			c.xid(r.gpu, 63, 1, "Row Remapper: New row marked for remapping, reset gpu to activate.")
			return r.gpu.reset
		}},
	}
}

// reset starts the GPU's counters again. An exporter's last Xid stays.
func (g *gpu) reset() {
	g.energy, g.corrected, g.uncorrected, g.driver = 0, 0, 0, driver{asked: g.driver.asked}
}

func (c *Cluster) putDriver(g *gpu) {
	if g.driver.asked {
		c.put(event.GPURecoveryAction, g.driver.recovery)
		c.put(event.GPURemapPending, bit(g.driver.remapPending))
	}
}

// logHarmless logs what looks like a standing fault, and is none.
func (c *Cluster) logHarmless(g *gpu) {
	line := func(device string, ago time.Duration, signal event.Signal, code float64, text string) {
		e := c.emit(event.TypeDevice, "kernel-log", c.Now().Add(-ago))
		e.Node, e.Device, e.Text = g.node.name, device, text
		c.put(signal, code)
	}
	switch {
	case c.quirk("non-fatal NVLink error", 0.3):
		line(g.index, 0, event.GPUXid, 145, "NVRM: Xid: 145, RLW_RXPIPE Nonfatal XC0 i0 Link 03")
	case c.quirk("corrected NVSwitch error", 0.3):
		line("nvswitch0", 0, event.GPUSXid, 20009, "SXid (PCI:0000:05:00.0): 20009, Correctable, Link 12 RX Short Error Rate")
	case g.driver == (driver{asked: g.driver.asked}) && c.quirk("old Xid of a GPU that has been reset", 0.5):
		g.driver.asked = true
		line(g.index, 72*time.Hour, event.GPUXid, 95, "NVRM: Xid: 95, Uncontained: FBHUB")
		c.put(event.GPUXidEarlier, 1)
	case c.quirk("Xid that needs no action", 1):
		line(g.index, 0, event.GPUXid, 121, "NVRM: Xid: 121, C2C link corrected error")
	}
}
