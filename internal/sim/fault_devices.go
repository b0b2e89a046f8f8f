package sim

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// What both devices' and jobs' scenarios expect.
var (
	fatalGPU    = expect("gpu_fault", anySize, "training_crashed")
	noTelemetry = expect("telemetry_lost", anySize)
)

func deviceScenarios() []Scenario {
	var (
		throttling  = expect("gpu_throttling", Threshold{Size: 0.1}, "step_slowdown", "straggler")
		gpuErrors   = expect("gpu_fault", Threshold{Size: 1})
		rdmaLoss    = expect("retransmit_spike", Threshold{0.002, 5, true}, "step_slowdown", "allreduce_slow")
		tcpLoss     = expect("retransmit_spike", rdmaLoss.Threshold)
		badLink     = expect("link_degraded", Threshold{Size: 0.5}, rdmaLoss.Symptoms...)
		congestion  = expect("fabric_congestion", Threshold{Size: 0.2}, rdmaLoss.Symptoms...)
		slowLookups = expect("metadata_stall", Threshold{0.1, 10, true}, "step_slowdown", "storage_slow", "training_stalled")
		slowReads   = expect("storage_slow", Threshold{0.05, 5, true}, slowLookups.Symptoms...)
		full        = expect("storage_full", anySize)
		hardware    = expect("node_hardware", anySize)
		hotInlet    = expect("node_hardware", Threshold{Size: 35})
	)
	onFabric := func(r *rank) bool { return r.job.shape.Nodes > 1 && !r.gpu.port().saturated }
	reads := func(r *rank) bool { return r.job.reading() }
	managed := func(r *rank) bool { return r.gpu.node.managed }
	onPort := func(name string, expected Expected, least, most float64, change func(*Cluster, *Fault, *port) func()) Scenario {
		return Scenario{name, expected, least, most, inNode, onFabric, 0, func(c *Cluster, f *Fault, r *rank) func() {
			f.Device, f.Usual = r.gpu.port().name, r.gpu.port().usualLoss
			return change(c, f, r.gpu.port())
		}}
	}
	onNode := func(name string, expected Expected, least, most float64, suits func(*rank) bool, change func(*Fault, *node) func()) Scenario {
		return Scenario{name, expected, least, most, inNode, suits, 0, func(_ *Cluster, f *Fault, r *rank) func() { return change(f, r.gpu.node) }}
	}
	return []Scenario{
		// The size is the share of the clock that is lost.
		{"cooling fails", throttling, 0.06, 0.6, inGPU, nil, 0, overheat},
		{"cooling fails under a parallel job", throttling, 0.06, 0.6, inGPU, compared, 0, overheat},
		{"power brake", throttling, 0.3, 0.75, inGPU, nil, 0, func(_ *Cluster, f *Fault, r *rank) func() {
			r.gpu.reason = event.ThrottlePowerBrake | event.ThrottleHardwareSlowdown
			return set(&r.gpu.drop, f.Size)
		}},
		{"power limit is halved", throttling, 0, 0, inGPU, func(r *rank) bool { return r.gpu.effort > 0.8 }, 0, func(_ *Cluster, _ *Fault, r *rank) func() {
			return set(&r.gpu.capped, 0.5)
		}},
		{"GPU falls off the bus", brokenGPU, 0, 0, inGPU, nil, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			c.xid(r.gpu, 79, 1, "GPU has fallen off the bus.")
			c.crash(r, event.ClassCUDAError, "RuntimeError: CUDA error: unspecified launch failure")
			r.gpu.missing = true
			return func() {
				r.gpu.missing = false
				r.gpu.reset()
			}
		}},
		{"uncorrectable ECC error", brokenGPU, 0, 0, inGPU, nil, 0, func(c *Cluster, f *Fault, r *rank) func() {
			r.gpu.uncorrected++
			for at := 0.0; at < f.lasts/2; at += interval {
				c.after(at, func() { c.xid(r.gpu, 95, 1+at, "Uncontained: FBHUB") })
			}
			c.crash(r, event.ClassECC, "RuntimeError: CUDA error: uncorrectable ECC error encountered")
			return r.gpu.reset
		}},
		{"row remap fails", gpuErrors, 0, 0, inGPU, nil, 0, func(_ *Cluster, _ *Fault, r *rank) func() { return set(&r.gpu.remapFailed, true) }},
		// The size is errors a second.
		{"NVLink errors", gpuErrors, 0.5, 500, inGPU, nil, 0, func(_ *Cluster, f *Fault, r *rank) func() { return set(&r.gpu.linkErrorRate, f.Size) }},
		{"PCIe link replays", gpuErrors, 0.5, 500, inGPU, nil, 0, func(_ *Cluster, f *Fault, r *rank) func() { return set(&r.gpu.replayRate, f.Size) }},
		{"corrected errors climb", gpuErrors, 0.5, 50, inGPU, nil, 0, func(_ *Cluster, f *Fault, r *rank) func() { return set(&r.gpu.correctedRate, f.Size) }},
		{"PCIe link loses lanes", gpuErrors, 0, 0, inGPU, nil, 0, func(_ *Cluster, _ *Fault, r *rank) func() { return set(&r.gpu.lanes, 4) }},
		{"memory runs hot", gpuErrors, 0, 0, inGPU, nil, 0, func(_ *Cluster, _ *Fault, r *rank) func() { return set(&r.gpu.memoryHeat, 106) }},

		// The size is the share of packets lost.
		onPort("RDMA loses packets", rdmaLoss, 0.002, 0.15, func(_ *Cluster, f *Fault, p *port) func() { return set(&p.loss, f.Size) }),
		onNode("TCP loses packets", tcpLoss, 0.005, 0.2, reads, func(f *Fault, n *node) func() {
			f.Device, f.Usual = "tcp", n.tcp.loss
			return set(&n.tcp.extraLoss, f.Size)
		}),
		onPort("port goes down", badLink, 0, 0, func(_ *Cluster, _ *Fault, p *port) func() { return set(&p.down, true) }),
		onPort("port flaps", badLink, 0, 0, func(c *Cluster, f *Fault, p *port) func() {
			for at := 0.0; at < f.lasts-minute; at += c.between(40, 100) {
				c.after(at, func() { c.after(c.between(8, 25), set(&p.down, true)) })
			}
			return nil
		}),
		onPort("port loses lanes", badLink, 0, 0, func(_ *Cluster, _ *Fault, p *port) func() { return set(&p.lanesLost, 0.5) }),
		// The size is errors a second.
		onPort("bad cable", badLink, 0.2, 100, func(_ *Cluster, f *Fault, p *port) func() { return set(&p.symbolRate, f.Size) }),
		// The size is the share of time paused.
		onPort("pause storm", congestion, 0.1, 0.8, func(_ *Cluster, f *Fault, p *port) func() { return set(&p.paused, f.Size) }),

		// The size is the seconds added to each call.
		{"metadata server overloaded", slowLookups, 0.06, 3, inFileSystem, reads, 0, func(_ *Cluster, f *Fault, r *rank) func() {
			f.Usual = r.job.files.lookup
			return set(&r.job.files.lookupDelay, f.Size)
		}},
		{"file system hangs", slowLookups, 0, 0, inFileSystem, reads, 0, func(c *Cluster, _ *Fault, r *rank) func() { return set(&r.job.files.hungSince, c.now) }},
		{"storage servers overloaded", slowReads, 0.03, 1.5, inFileSystem, reads, 0, func(_ *Cluster, f *Fault, r *rank) func() {
			f.Usual = r.job.files.transfer
			return set(&r.job.files.transferDelay, f.Size)
		}},
		// The size is the minutes until no space is left.
		{"file system fills", full, 10, 90, inFileSystem, nil, 0, func(_ *Cluster, f *Fault, r *rank) func() { return fill(f, r.job.files) }},
		onNode("local disk fills", full, 5, 90, nil, func(f *Fault, n *node) func() { return fill(f, &n.disk) }),

		onNode("fan fails", hardware, 0, 0, managed, func(_ *Fault, n *node) func() { return set(&n.fanDead, true) }),
		onNode("power supply fails", hardware, 0, 0, managed, func(_ *Fault, n *node) func() { return set(&n.supplyDead, true) }),
		onNode("RAID loses a disk", hardware, 0, 0, nil, func(_ *Fault, n *node) func() { return set(&n.diskDead, true) }),
		// The size is the inlet's temperature.
		onNode("inlet runs hot", hotInlet, 32, 48, managed, func(f *Fault, n *node) func() { return set(&n.extraHeat, f.Size-n.inlet) }),
		// The size is errors a second.
		onNode("RAM errors grow", hardware, 0.1, 50, nil, func(f *Fault, n *node) func() { return set(&n.ramErrorRate, f.Size) }),

		onNode("agent dies", noTelemetry, 0, 0, nil, func(_ *Fault, n *node) func() { return set(&n.mute, true) }),
		onNode("GPU collector fails", noTelemetry, 0, 0, nil, func(_ *Fault, n *node) func() { return set(&n.blind, true) }),
		onNode("GPU readings freeze", noTelemetry, 0, 0, nil, func(_ *Fault, n *node) func() { return set(&n.frozen, true) }),
		{"scheduler unreachable", noTelemetry, 0, 0, inScheduler, nil, 0, func(c *Cluster, f *Fault, _ *rank) func() { return set(&c.unreachable, f) }},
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
