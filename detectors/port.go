package detectors

import "strings"

// port is an RDMA port, an interface, or the host's TCP stack.
type port struct {
	Device      device
	Retransmits retransmits
	Link        link
	Congestion  congestion
}

func (p *port) base() *device { return &p.Device }

func (p *port) observe(c *check) bool {
	p.Device.identify(c)
	if !p.Device.admit(c) {
		return false
	}
	if !c.settings.RetransmitSpike.Disabled {
		p.judgeRetransmits(c)
	}
	if !c.settings.LinkDegraded.Disabled {
		p.judgeLink(c)
	}
	if !c.settings.FabricCongestion.Disabled {
		p.Congestion.judge(c)
	}
	return true
}

// like reports whether two ports have one model and one driver, as mlx5_0/1 and mlx5_3/1 do.
func (p *port) like(peer *port) bool {
	driver := func(name string) string { return strings.TrimRight(name, "0123456789/") }
	return peer != p && peer.Device.Model == p.Device.Model && driver(peer.Device.Name) == driver(p.Device.Name)
}

func portSubject(c *check) string {
	if c.device.Name == "tcp" {
		return "TCP" + c.where()
	}
	return c.subject("Port")
}
