package sim

import (
	"fmt"
	"math"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const packetBytes = 4096

type port struct {
	name string
	gbps float64
	// usualLoss is the share of packets that a healthy link sends again.
	usualLoss float64
	portCounters
	// narrow counters have 32 bits, and wrap. A saturated one is stuck at its maximum.
	narrow, saturated bool

	// The faults: a share of packets lost, of time paused and of lanes lost, and symbol errors a second.
	loss, paused, lanesLost, symbolRate float64
	down                                bool
}

type portCounters struct{ bytes, packets, retransmits, symbolErrors, pause, marked float64 }

type tcp struct{ loss, extraLoss, segments, retransmits float64 }

func (c *Cluster) newPort(m *model, index int) *port {
	return &port{
		name: fmt.Sprintf("mlx5_%d/1", index), gbps: m.linkGbps, usualLoss: c.logUniform(1e-6, 1e-4),
		narrow: c.quirk("counter that wraps", 0.25),
	}
}

// drag is how many times longer a collective takes through the port. RDMA goes back over a whole
// window for each packet lost, and a dead port's traffic takes a slower way.
func (p *port) drag() float64 {
	return (1 + 40*p.loss + 3*bit(p.down)) / (1 - p.paused) / (1 - p.lanesLost)
}

func (g *gpu) port() *port {
	if ports := g.node.ports; len(ports) > 1 {
		return ports[g.index[0]-'0']
	}
	return g.node.ports[0]
}

func (c *Cluster) sampleNetwork(n *node) {
	for _, p := range n.ports {
		var bytes float64
		for _, g := range n.gpus {
			if g.rank != nil && g.port() == p {
				bytes += g.rank.job.traffic()
			}
		}
		c.samplePort(n, p, bytes*interval*c.around(0.1))
	}
	if n.uncabled {
		c.device(n, "infiniband", "mlx5_9/1")
		c.put(event.NetLinkUp, 0)
		c.put(event.NetLinkRate, 10)
	}
	// The file systems are reached over TCP.
	segments := math.Round(c.between(5, 40) + n.mounts[0].lastBytes/9000)
	n.tcp.segments += segments
	n.tcp.retransmits += c.count(segments * (n.tcp.loss*math.Exp(0.5*c.NormFloat64()) + n.tcp.extraLoss*c.around(0.2)))
	if segments < 100 && c.quirk("retransmits on an idle link", 0.1) {
		n.tcp.retransmits += float64(1 + c.IntN(4))
	}
	c.device(n, "tcp", "tcp")
	c.put(event.NetTransmitPackets, n.tcp.segments)
	c.put(event.NetRetransmits, n.tcp.retransmits)
}

func (c *Cluster) samplePort(n *node, p *port, bytes float64) {
	packets := bit(!p.down) * math.Round(bytes/packetBytes+c.between(2, 20))
	p.bytes += packets * packetBytes
	p.packets += packets
	p.retransmits += c.count(packets * (p.usualLoss*c.around(0.4) + p.loss*c.around(0.2)))
	p.symbolErrors += c.count(p.symbolRate * interval)
	if bytes > 0 {
		p.pause += interval * min(1, p.paused*c.around(0.15)+0.004*c.Float64())
		p.marked += math.Round(packets * 0.02 * c.Float64())
	}
	if n.faults == 0 && c.chance(10*daily) {
		switch {
		case bytes > 0 && c.quirk("burst of pauses", 0.6):
			p.pause += c.between(1, 7)
		case c.quirk("burst of retransmits", 0.4):
			p.retransmits += math.Round(packets * 0.02)
		case c.quirk("one symbol error", 0.3):
			p.symbolErrors++
		case c.quirk("counter reset", 0.3):
			p.portCounters = portCounters{}
		case !p.saturated && c.quirk("saturated counter", 0.1):
			p.saturated = true
			c.after(c.between(10*minute, hour), func() { p.saturated, p.portCounters = false, portCounters{} })
		}
	}
	if p.narrow {
		p.packets = math.Mod(p.packets, 1<<32)
	}
	c.device(n, "infiniband", p.name)
	c.put(event.NetTransmitBytes, p.bytes)
	c.put(event.NetTransmitPackets, p.packets)
	if p.saturated {
		c.put(event.NetSaturated, 1)
	} else {
		c.put(event.NetRetransmits, p.retransmits)
	}
	c.put(event.NetSymbolErrors, p.symbolErrors)
	c.put(event.NetPause, p.pause)
	c.put(event.NetLinkUp, bit(!p.down))
	c.put(event.NetLinkRate, p.gbps*(1-p.lanesLost))
	if c.config.Quirks {
		c.put(event.NetECNMarked, p.marked)
	}
}
