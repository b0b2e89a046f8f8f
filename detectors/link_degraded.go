package detectors

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// LinkSettings are the thresholds of link_degraded.
type LinkSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
	// ErrorsPerSecond is the rate of symbol or receive errors that marks a bad link.
	ErrorsPerSecond float64 `yaml:"errors_per_second"`
	// Expect states what ports nodes have. The first match counts.
	Expect []ExpectedPorts `yaml:"expect"`
}

// Validate checks the thresholds.
func (s LinkSettings) Validate() error { return moreThan("errors_per_second", s.ErrorsPerSecond, 0) }

// ExpectedPorts is what a site says that some nodes have. They may have other, slower ports too.
type ExpectedPorts struct {
	// Nodes is a shell pattern, such as "gpu*".
	Nodes string `yaml:"nodes"`
	// Ports is how many must be up.
	Ports int `yaml:"ports"`
	// RateGbps is their least rate. Without it any rate counts.
	RateGbps float64 `yaml:"rate_gbps"`
}

// Validate checks the pattern and the count.
func (x ExpectedPorts) Validate() error {
	return cmp.Or(aNodePattern(x.Nodes), moreThan("ports", float64(x.Ports), 0))
}

// The variants of link_degraded.
const (
	linkDown    = "down"
	linkRate    = "rate"
	linkErrors  = "errors"
	linkMissing = "missing"
)

type link struct {
	// Cabled is set once the port has been seen up.
	Cabled, Down bool
	// Rate is zero while unknown or down, and Best is the highest seen.
	Rate, Best                       float32
	Symbol, Receive, Retrained, Lost counter
	// Erred is when one of the counters last grew too fast.
	Erred instant
}

func (p *port) judgeLink(c *check) {
	l := &p.Link
	up, hasState := c.event.Values.Get(event.NetLinkUp)
	rate, hasRate := c.event.Values.Get(event.NetLinkRate)
	if hasState {
		l.Down = up == 0
		l.Cabled = l.Cabled || !l.Down
	}
	if l.Down {
		l.Rate = 0
	} else if hasRate {
		l.Rate, l.Best = float32(rate), max(l.Best, float32(rate))
	}
	lost, counted := c.readCounter(&l.Lost, event.NetLinkDowned)
	if hasState || counted {
		l.judgeState(c, counted && lost > 0)
	}
	l.judgeErrors(c)
	if !hasState && !hasRate {
		return
	}
	expected := expectedPorts(c)
	if hasRate && l.Rate > 0 {
		p.judgeRate(c, expected)
	}
	if expected != nil {
		countPorts(c, expected)
	}
}

func (l *link) judgeState(c *check, bounced bool) {
	if !l.Cabled && l.Down {
		return
	}
	c.judge(event.LinkDegraded, linkDown, badIf(l.Down || bounced), c.atOnce(), proof{}, func() event.Finding {
		f := event.Finding{Variant: linkDown, Signal: event.NetLinkUp, Usual: 1}
		f.Headline, f.Summary = portSubject(c)+" is down", "The port was active and has lost its link."
		if !l.Down {
			f.Signal, f.Value, f.Usual = event.NetLinkDowned, l.Lost.Total, 0
			f.Headline, f.Summary = portSubject(c)+" is flapping", "The port lost its link and regained it between two polls."
		}
		return f
	})
}

func (l *link) judgeErrors(c *check) {
	least := c.settings.LinkDegraded.ErrorsPerSecond
	for _, kind := range [...]struct {
		signal event.Signal
		count  *counter
		least  float64
	}{
		{event.NetSymbolErrors, &l.Symbol, least},
		{event.NetReceiveErrors, &l.Receive, least},
		{event.NetLinkRecoveries, &l.Retrained, least / 30}, // each one stops all traffic for a moment
	} {
		if _, known := c.readCounter(kind.count, kind.signal); !known || kind.count.Span < rateSpan {
			continue
		}
		rate, span := kind.count.take()
		if rate >= kind.least {
			l.Erred = c.now
		} else if c.now.since(l.Erred) < staleSpan {
			continue // a quiet counter, or a repeated value, does not speak against one that grows
		}
		need := proof{lasting: 20 * time.Second, samples: 2}
		c.judge(event.LinkDegraded, linkErrors, badIf(rate >= kind.least), c.over(span), need, func() event.Finding {
			return event.Finding{
				Variant: linkErrors, Signal: kind.signal, Value: 60 * rate,
				Headline: portSubject(c) + " is gathering link errors",
				Summary:  fmt.Sprintf("%s: %.0f a minute, where a healthy link has almost none.", kind.signal.Help(), 60*rate),
			}
		})
	}
}

func expectedPorts(c *check) *ExpectedPorts {
	expect := c.settings.LinkDegraded.Expect
	if i := slices.IndexFunc(expect, func(x ExpectedPorts) bool { return matchesNode(x.Nodes, c.node.Name) }); i >= 0 {
		return &expect[i]
	}
	return nil
}

func (p *port) judgeRate(c *check, expected *ExpectedPorts) {
	rate, want, whose := float64(p.Link.Rate), float64(p.Link.Best), "it ran at"
	if expected != nil && expected.RateGbps > 0 {
		if want < expected.RateGbps && p.among(c.node, expected.Ports) {
			want, whose = expected.RateGbps, "the settings expect"
		}
	} else if peers := p.peersRate(c.node); peers > want {
		want, whose = peers, "its peers run at"
	}
	need := proof{lasting: 10 * time.Second, samples: 2}
	c.judge(event.LinkDegraded, linkRate, badIf(rate < want), c.atOnce(), need, func() event.Finding {
		return event.Finding{
			Variant: linkRate, Signal: event.NetLinkRate, Value: rate, Usual: want,
			Headline: fmt.Sprintf("%s runs at %g of %g Gb/s", portSubject(c), rate, want),
			Summary:  fmt.Sprintf("The link has trained to %g Gb/s, where %s %g Gb/s.", rate, whose, want),
		}
	})
}

// among reports whether the port is one of the node's fastest, which are those that the site means.
func (p *port) among(n *Node, count int) bool {
	before := true
	for _, peer := range n.Ports {
		before = before && peer != p
		if peer.Link.Best > p.Link.Best || before && peer.Link.Best == p.Link.Best {
			count--
		}
	}
	return count > 0
}

// peersRate is the rate that several like ports share. Two ports at one lower rate are taken for another network.
func (p *port) peersRate(n *Node) float64 {
	var top float32
	sharing := 0
	for _, peer := range n.Ports {
		switch rate := peer.Link.Rate; {
		case rate < top && rate != p.Link.Rate || !p.like(peer):
		case rate == p.Link.Rate:
			return 0
		case rate > top:
			top, sharing = rate, 1
		default:
			sharing++
		}
	}
	if sharing < 2 {
		return 0
	}
	return float64(top)
}

// countPorts looks for ports that have never come up. One that went down later has its own finding.
func countPorts(c *check, expected *ExpectedPorts) {
	n := c.node
	if c.now.since(n.CountedPorts) < samePoll {
		return
	}
	n.CountedPorts = c.now
	ports := 0
	for _, p := range n.Ports {
		if p.Link.Cabled || p.Link.Best > 0 {
			ports++
		}
	}
	whole := c.onNode()
	whole.judge(event.LinkDegraded, linkMissing, badIf(ports < expected.Ports), c.atOnce(), censusProof(), func() event.Finding {
		return event.Finding{
			Variant: linkMissing, Value: float64(ports), Usual: float64(expected.Ports),
			Headline: fmt.Sprintf("%s has %d of its %d ports up", n.Name, ports, expected.Ports),
			Summary:  fmt.Sprintf("The settings expect %d active ports on this node, and %d have come up.", expected.Ports, ports),
		}
	})
}
