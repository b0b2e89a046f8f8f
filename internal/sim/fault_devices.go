package sim

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func deviceScenarios() []Scenario {
	slower := []event.Kind{event.StepSlowdown, event.Straggler}
	dragged := []event.Kind{event.StepSlowdown, event.AllReduceSlow}
	starved := []event.Kind{event.StepSlowdown, event.StorageSlow, event.TrainingStalled}
	fatal := []event.Kind{event.TrainingCrashed}
	onFabric := func(r *rank) bool { return r.job.shape.Nodes > 1 && !r.gpu.port().saturated }
	reads := func(r *rank) bool { return r.job.reading() }
	managed := func(r *rank) bool { return r.gpu.node.managed }
	onPort := func(name string, kind event.Kind, least, most float64, change func(*Cluster, *Fault, *port) func()) Scenario {
		return Scenario{name, kind, least, most, inNode, dragged, onFabric, 0, func(c *Cluster, f *Fault, r *rank) func() {
			f.Device, f.Usual = r.gpu.port().name, r.gpu.port().usualLoss
			return change(c, f, r.gpu.port())
		}}
	}
	onNode := func(name string, kind event.Kind, least, most float64, suits func(*rank) bool, change func(*Fault, *node) func()) Scenario {
		return Scenario{name, kind, least, most, inNode, nil, suits, 0, func(_ *Cluster, f *Fault, r *rank) func() { return change(f, r.gpu.node) }}
	}
	return []Scenario{
		// The size is the share of the clock that is lost.
		{"cooling fails", event.GPUThrottling, 0.06, 0.6, inGPU, slower, nil, 0, overheat},
		{"cooling fails under a parallel job", event.GPUThrottling, 0.06, 0.6, inGPU, slower, compared, 0, overheat},
		{"power brake", event.GPUThrottling, 0.3, 0.75, inGPU, slower, nil, 0, func(_ *Cluster, f *Fault, r *rank) func() {
			r.gpu.reason = event.ThrottlePowerBrake | event.ThrottleHardwareSlowdown
			return set(&r.gpu.drop, f.Size)
		}},
		{"GPU falls off the bus", event.GPUFault, 0, 0, inGPU, fatal, nil, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			c.xid(r.gpu, 79, 1, "GPU has fallen off the bus.")
			c.crash(r, event.ClassCUDAError, "RuntimeError: CUDA error: unspecified launch failure", event.StateFailed)
			return set(&r.gpu.missing, true)
		}},
		{"uncorrectable ECC error", event.GPUFault, 0, 0, inGPU, fatal, nil, 0, func(c *Cluster, f *Fault, r *rank) func() {
			r.gpu.uncorrected++
			for at := 0.0; at < f.lasts/2; at += interval {
				c.after(at, func() { c.xid(r.gpu, 95, 1+at, "Uncontained: FBHUB") })
			}
			c.crash(r, event.ClassECC, "RuntimeError: CUDA error: uncorrectable ECC error encountered", event.StateFailed)
			return nil
		}},
		{"row remap fails", event.GPUFault, 0, 0, inGPU, nil, nil, 0, func(_ *Cluster, _ *Fault, r *rank) func() { return set(&r.gpu.remapFailed, true) }},
		// The size is errors a second.
		{"NVLink errors", event.GPUFault, 0.5, 500, inGPU, nil, nil, 0, func(_ *Cluster, f *Fault, r *rank) func() { return set(&r.gpu.linkErrorRate, f.Size) }},

		// The size is the share of packets lost.
		onPort("RDMA loses packets", event.RetransmitSpike, 0.002, 0.15, func(_ *Cluster, f *Fault, p *port) func() { return set(&p.loss, f.Size) }),
		onNode("TCP loses packets", event.RetransmitSpike, 0.005, 0.2, reads, func(f *Fault, n *node) func() {
			f.Device, f.Usual = "tcp", n.tcp.loss
			return set(&n.tcp.extraLoss, f.Size)
		}),
		onPort("port goes down", event.LinkDegraded, 0, 0, func(_ *Cluster, _ *Fault, p *port) func() { return set(&p.down, true) }),
		onPort("port flaps", event.LinkDegraded, 0, 0, func(c *Cluster, f *Fault, p *port) func() {
			for at := 0.0; at < f.lasts-minute; at += c.between(40, 100) {
				c.after(at, func() { c.after(c.between(8, 25), set(&p.down, true)) })
			}
			return nil
		}),
		onPort("port loses lanes", event.LinkDegraded, 0, 0, func(_ *Cluster, _ *Fault, p *port) func() { return set(&p.lanesLost, 0.5) }),
		// The size is errors a second.
		onPort("bad cable", event.LinkDegraded, 0.2, 100, func(_ *Cluster, f *Fault, p *port) func() { return set(&p.symbolRate, f.Size) }),
		// The size is the share of time paused.
		onPort("pause storm", event.FabricCongestion, 0.1, 0.8, func(_ *Cluster, f *Fault, p *port) func() { return set(&p.paused, f.Size) }),

		// The size is the seconds added to each call.
		{"metadata server overloaded", event.MetadataStall, 0.06, 3, inFileSystem, starved, reads, 0, func(_ *Cluster, f *Fault, r *rank) func() {
			f.Usual = r.job.files.lookup
			return set(&r.job.files.lookupDelay, f.Size)
		}},
		{"file system hangs", event.MetadataStall, 0, 0, inFileSystem, starved, reads, 0, func(c *Cluster, _ *Fault, r *rank) func() { return set(&r.job.files.hungSince, c.now) }},
		{"storage servers overloaded", event.StorageSlow, 0.03, 1.5, inFileSystem, starved, reads, 0, func(_ *Cluster, f *Fault, r *rank) func() {
			f.Usual = r.job.files.transfer
			return set(&r.job.files.transferDelay, f.Size)
		}},
		// The size is the minutes until no space is left.
		{"file system fills", event.StorageFull, 10, 90, inFileSystem, nil, nil, 0, func(_ *Cluster, f *Fault, r *rank) func() { return fill(f, r.job.files) }},
		onNode("local disk fills", event.StorageFull, 5, 90, nil, func(f *Fault, n *node) func() { return fill(f, &n.disk) }),

		onNode("fan fails", event.NodeHardware, 0, 0, managed, func(_ *Fault, n *node) func() { return set(&n.fanDead, true) }),
		onNode("power supply fails", event.NodeHardware, 0, 0, managed, func(_ *Fault, n *node) func() { return set(&n.supplyDead, true) }),
		onNode("RAID loses a disk", event.NodeHardware, 0, 0, nil, func(_ *Fault, n *node) func() { return set(&n.diskDead, true) }),
		// The size is the inlet's temperature.
		onNode("inlet runs hot", event.NodeHardware, 32, 48, managed, func(f *Fault, n *node) func() { return set(&n.extraHeat, f.Size-n.inlet) }),
		// The size is errors a second.
		onNode("RAM errors grow", event.NodeHardware, 0.1, 50, nil, func(f *Fault, n *node) func() { return set(&n.ramErrorRate, f.Size) }),

		onNode("agent dies", event.TelemetryLost, 0, 0, nil, func(_ *Fault, n *node) func() { return set(&n.mute, true) }),
		onNode("GPU collector fails", event.TelemetryLost, 0, 0, nil, func(_ *Fault, n *node) func() { return set(&n.blind, true) }),
		onNode("GPU readings freeze", event.TelemetryLost, 0, 0, nil, func(_ *Fault, n *node) func() { return set(&n.frozen, true) }),
		{"scheduler unreachable", event.TelemetryLost, 0, 0, inScheduler, nil, nil, 0, func(c *Cluster, f *Fault, _ *rank) func() { return set(&c.unreachable, f) }},
	}
}

// overheat takes a GPU's cooling away. Its clock drops only once it has become hot.
func overheat(c *Cluster, f *Fault, r *rank) func() {
	const heating = 70
	g := r.gpu
	g.uncooled, g.reason = true, event.ThrottleSoftwareThermal
	f.Onset, f.lasts = c.Now().Add(heating*time.Second), f.lasts+heating
	c.after(heating, func() { g.drop = f.Size })
	return func() { g.uncooled, g.drop = false, 0 }
}

// fill uses up a file system's space. Somebody clears it just as it runs out.
func fill(f *Fault, fs *fileSystem) func() {
	free := fs.free
	f.Device, f.lasts = fs.name, f.Size*minute
	fs.filling = free / f.lasts
	return func() { fs.filling, fs.free = 0, free }
}
