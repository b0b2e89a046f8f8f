package sim

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

type node struct {
	name   string
	gpus   []*gpu
	ports  []*port
	tcp    tcp
	mounts []*mount
	sensors

	// due is when it is sampled next, and stamp the time of the sample being taken.
	due     float64
	stamp   time.Time
	samples int
	// off is a node that runs nothing, and mute one whose agent has died.
	off, mute bool
	// drained takes no new jobs.
	drained bool
	// blind and frozen are faults of the GPU collector, and wasBlind says that it has yet to report its return.
	blind, wasBlind, frozen bool
	faults                  int
}

// sensors are what the node's management controller and kernel know.
type sensors struct {
	managed, uncabled             bool
	inlet, extraHeat              float64
	fanDead, supplyDead, diskDead bool
	ramErrors, ramErrorRate       float64
	disk                          fileSystem
}

func (c *Cluster) newNode(i int) *node {
	n := &node{name: fmt.Sprintf("n%02d", i+1), due: c.between(0, interval)}
	// Generations are bought by the rack, so neighbours are alike.
	model := &models[i*len(models)/c.config.Nodes]
	if c.config.Uniform {
		model = &models[0]
	}
	n.inlet, n.managed = c.between(19, 26), !c.quirk("absent sensors", 0.2)
	n.uncabled = c.quirk("port never cabled", 0.3)
	n.ramErrors = bit(c.quirk("old RAM error count", 0.3)) * 212
	n.disk = *c.newFileSystem("/tmp", 3e12)
	for index := range c.config.GPUs {
		n.gpus = append(n.gpus, c.newGPU(n, model, index))
		if index == 0 || c.config.Detailed {
			n.ports = append(n.ports, c.newPort(model, index))
		}
	}
	n.tcp.loss = c.logUniform(1e-5, 5e-4)
	if c.quirk("steady retransmits", 0.2) {
		n.tcp.loss = c.between(0.003, 0.015)
	}
	for _, fs := range c.systems {
		n.mounts = append(n.mounts, &mount{fileSystem: fs})
	}
	return n
}

func (c *Cluster) device(n *node, source, name string) *event.Event {
	e := c.emit(event.TypeDevice, source, n.stamp)
	e.Node, e.Device = n.name, name
	return e
}

func (c *Cluster) health(n *node, source string, status event.Status, why string) {
	e := c.emit(event.TypeHealth, source, n.stamp)
	e.Node, e.Status, e.Text = n.name, status, why
}

func (c *Cluster) sample(n *node) {
	if n.off {
		return
	}
	n.stamp = c.at(n.due)
	n.samples++
	first := len(c.events)
	for _, g := range n.gpus {
		c.sampleGPU(g)
	}
	if n.blind {
		c.events = c.events[:first]
		c.health(n, "gpu", event.StatusFailed, "nvidia-smi did not answer within 30s")
	} else if n.wasBlind {
		c.health(n, "gpu", event.StatusOK, "")
	}
	n.wasBlind = n.blind
	c.sampleNetwork(n)
	if c.config.Processes {
		c.sampleProcesses(n)
	}
	for _, m := range n.mounts {
		c.sampleMount(n, m)
	}
	if c.config.Sensors && n.samples%3 == 0 {
		c.sampleSensors(n)
	}
	c.health(n, event.SourceAgent, event.StatusOK, "")
	if n.mute {
		c.events = c.events[:first]
	} else if n.faults == 0 && c.quirk("restart of an agent", daily/4) {
		c.health(n, event.SourceAgent, event.StatusStopped, "")
		n.mute, n.faults = true, n.faults+1
		c.after(c.between(5, 40), func() { n.mute, n.faults = false, n.faults-1 })
	} else if n.faults == 0 && !slices.ContainsFunc(n.gpus, func(g *gpu) bool { return g.rank != nil }) && c.quirk("clean shutdown", 0.01) {
		c.health(n, event.SourceAgent, event.StatusStopped, "")
		n.off = true
		c.after(c.between(3*minute, 30*minute), n.boot)
	} else if n.faults == 0 && !slices.ContainsFunc(n.gpus, func(g *gpu) bool { return g.rank != nil }) && c.quirk("node drained and unplugged", 0.01) {
		c.service(n)
	}
}

// boot brings a node back, with its counters at zero.
func (n *node) boot() {
	n.off, n.tcp = false, tcp{loss: n.tcp.loss}
	for _, p := range n.ports {
		p.portCounters = portCounters{}
	}
	for _, m := range n.mounts {
		*m = mount{fileSystem: m.fileSystem}
	}
	for _, g := range n.gpus {
		g.energy, g.corrected, g.uncorrected, g.lastXid = 0, 0, 0, 0
	}
}

func (c *Cluster) sampleSensors(n *node) {
	if n.managed {
		c.device(n, "bmc", "Inlet Temp")
		c.put(event.NodeInletTemperature, math.Round(n.inlet+n.extraHeat+2*math.Sin(n.due/(24*hour)*2*math.Pi)+0.4*c.NormFloat64()))
		c.device(n, "bmc", "Fan1")
		c.put(event.NodeFanSpeed, bit(!n.fanDead)*math.Round(9000*c.around(0.05)))
		c.put(event.NodeFanOK, bit(!n.fanDead))
		c.device(n, "bmc", "PSU1")
		c.put(event.NodePowerSupplyOK, bit(!n.supplyDead))
	}
	n.ramErrors += c.count(3*interval*n.ramErrorRate) + bit(c.quirk("one corrected RAM error", daily))
	c.device(n, "edac", "mc0")
	c.put(event.NodeRAMCorrected, n.ramErrors)
	c.put(event.NodeRAMUncorrected, 0)
	c.device(n, "mdstat", "md0")
	c.put(event.NodeRAIDDisks, 2)
	c.put(event.NodeRAIDActiveDisks, 2-bit(n.diskDead))

	n.disk.free = max(0, n.disk.free-3*interval*n.disk.filling)
	c.device(n, "fsprobe", n.disk.name)
	c.putSpace(&n.disk)
	c.put(event.FSLocal, 1)
	if n.samples%30 == 0 && c.quirk("full read-only image", 1) {
		c.device(n, "fsprobe", "/opt/images/pytorch")
		c.putSpace(&fileSystem{size: 9e9})
		c.put(event.FSReadOnly, 1)
	}
}

const requestBytes = 1 << 20

type fileSystem struct {
	name       string
	size, free float64
	// lookup and transfer are the healthy times of a metadata call and of a read or write.
	lookup, transfer float64

	// The faults: seconds added to each call, bytes lost each second, and since when nothing is answered.
	lookupDelay, transferDelay, filling float64
	hungSince                           float64
}

// mount is one node's view of a file system.
type mount struct {
	*fileSystem
	lookups, lookupSeconds, reads, readSeconds, writes, writeSeconds float64
	lastBytes                                                        float64
}

func (c *Cluster) newFileSystem(name string, size float64) *fileSystem {
	return &fileSystem{name: name, size: size, free: size * c.between(0.12, 0.6), lookup: c.logUniform(4e-4, 3e-3), transfer: c.logUniform(2e-3, 8e-3)}
}

// fileLoad is what a rank asks of its file system each second.
type fileLoad struct{ lookups, reads, writes float64 }

func (c *Cluster) sampleMount(n *node, m *mount) {
	var load fileLoad
	for _, g := range n.gpus {
		if g.rank != nil && g.rank.job.files == m.fileSystem {
			own := g.rank.job.fileLoad()
			load = fileLoad{load.lookups + own.lookups, load.reads + own.reads, load.writes + own.writes}
		}
	}
	// Other clients' load moves every latency together, and a node's own writes queue behind each other.
	crowd := math.Exp(0.3 * c.heavyTailed())
	queue := 1 + min(1.5, load.writes/1000)
	lookup, transfer := (m.lookup+m.lookupDelay)*crowd, (m.transfer*queue+m.transferDelay)*crowd
	probe := 3 * lookup * c.around(0.2)
	if m.hungSince > 0 {
		load, probe = fileLoad{}, max(0, n.due-m.hungSince-interval/2)
	} else if c.quirk("one slow call", 6*daily) {
		probe = c.logUniform(0.3, 8)
		m.lookups, m.lookupSeconds = m.lookups+1, m.lookupSeconds+probe
	}
	amount := interval * c.around(0.15)
	lookups, reads, writes := c.count(load.lookups*amount)+3*bit(m.hungSince == 0), c.count(load.reads*amount), c.count(load.writes*amount)
	m.lookups, m.lookupSeconds = m.lookups+lookups, m.lookupSeconds+lookups*lookup
	m.reads, m.readSeconds = m.reads+reads, m.readSeconds+reads*transfer
	m.writes, m.writeSeconds = m.writes+writes, m.writeSeconds+writes*transfer
	m.lastBytes = (reads/8 + writes) * requestBytes

	c.device(n, "lustre", m.name)
	c.put(event.FSMetadataOps, m.lookups)
	c.put(event.FSMetadataSeconds, m.lookupSeconds)
	c.put(event.FSProbe, probe)
	c.put(event.FSReadBytes, m.reads*requestBytes)
	c.put(event.FSWriteBytes, m.writes*requestBytes)
	c.put(event.FSReadOps, m.reads)
	c.put(event.FSReadSeconds, m.readSeconds)
	c.put(event.FSWriteOps, m.writes)
	c.put(event.FSWriteSeconds, m.writeSeconds)
	c.putSpace(m.fileSystem)
}

func (c *Cluster) putSpace(fs *fileSystem) {
	c.put(event.FSSize, fs.size)
	// Files come and go.
	c.put(event.FSFree, math.Round(fs.free*(1+0.01*math.Sin(c.now/900))))
}
