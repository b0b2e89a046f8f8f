package sim

import (
	"math"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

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
