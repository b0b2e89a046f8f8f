package fabric

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// Link is link_degraded: a port is down, flaps, runs under its rate, gathers errors or is missing, or its adapter fails.
type Link struct {
	detect.Switch `yaml:",inline"`
	// ErrorsPerSecond is the rate of symbol or receive errors that marks a bad link.
	ErrorsPerSecond float64 `yaml:"errors_per_second"`
	// Expect states what ports nodes have. The first match counts.
	Expect []Expected `yaml:"expect"`
}

// SetDefaults implements detect.Definition.
func (s *Link) SetDefaults() { s.ErrorsPerSecond = 0.5 }

// Validate checks the thresholds.
func (s *Link) Validate() error { return detect.MoreThan("errors_per_second", s.ErrorsPerSecond, 0) }

// Kind implements detect.Definition.
func (s *Link) Kind() (kind.Spec, []detect.Maker) {
	return describe(kind.Spec{Name: "link_degraded", Leads: true, Words: linkWords, Explains: append(stopsJobs(kind.Direct), upsetsNode)}), []detect.Maker{
		detect.On(detect.Ports, func(d *link) { d.settings = s }),
		detect.On(detect.Nodes, func(d *census) { d.settings = s }),
	}
}

// Expected is what a site says that some nodes have. They may have other, slower ports too.
type Expected struct {
	// Nodes is a shell pattern or a host list, such as "gpu*" or "gpu[01-04]".
	Nodes detect.NodePattern `yaml:"nodes"`
	// Ports is how many must be up.
	Ports int `yaml:"ports"`
	// RateGbps is their least rate. Without it any rate counts.
	RateGbps float64 `yaml:"rate_gbps"`
}

// Validate checks the pattern and the count.
func (x Expected) Validate() error {
	return cmp.Or(x.Nodes.Check(), detect.MoreThan("ports", x.Ports, 0))
}

// expected is zero for a node that the site says nothing of.
func (s *Link) expected(node *detect.Node) Expected {
	if i := slices.IndexFunc(s.Expect, func(x Expected) bool { return x.Nodes.Matches(node) }); i >= 0 {
		return s.Expect[i]
	}
	return Expected{}
}

// The variants of link_degraded.
const (
	linkDown    = "down"
	linkRate    = "rate"
	linkErrors  = "errors"
	linkMissing = "missing"
)

func linkWords(f *event.Finding) kind.Words {
	switch {
	case f.Signal == event.NetAdapterFault:
		return adapterWords(f)
	case f.Variant == linkMissing:
		return kind.Words{
			Predicate: fmt.Sprintf("%s has %.0f of its %.0f ports up", f.Node, f.Value, f.Usual),
			Summary:   fmt.Sprintf("The settings expect %.0f active ports on this node, and %.0f have come up.", f.Usual, f.Value),
		}
	case f.Variant == linkRate:
		against := map[string]string{"own": "it ran at", "settings": "the settings expect", "peers": "its peers run at"}[f.Facts.Text("against")]
		return portWords(f, fmt.Sprintf("runs at %g of %g Gb/s", f.Value, f.Usual), "The link has trained to %g Gb/s, where %s %g Gb/s.", f.Value, against, f.Usual)
	case f.Variant == linkErrors:
		return portWords(f, "is gathering link errors", "%s: %.0f a minute, where a healthy link has almost none.", f.Signal.Help(), f.Value)
	case f.Signal == event.NetLinkDowned:
		return portWords(f, "is flapping", "The port lost its link and regained it between two polls.")
	}
	return portWords(f, "is down", "The port was active and has lost its link.")
}

type link struct {
	settings *Link
	// Cabled is set once the port has been seen up.
	Cabled bool `cbor:"cabled,omitzero"`
	Down   bool `cbor:"down,omitzero"`
	// Rate is zero while unknown or down, and Best is the highest seen.
	Rate      float32       `cbor:"rate,omitzero"`
	Best      float32       `cbor:"best,omitzero"`
	Symbol    stats.Counter `cbor:"symbol,omitzero"`
	Receive   stats.Counter `cbor:"receive,omitzero"`
	Retrained stats.Counter `cbor:"retrained,omitzero"`
	Lost      stats.Counter `cbor:"lost,omitzero"`
	// Erred is when one of the counters last grew too fast.
	Erred  stats.Instant `cbor:"erred,omitzero"`
	Logged detect.Logged `cbor:"logged,omitzero"`
}

func linkOf(port *detect.Device) *link { return detect.StateOf[link](&port.Subject) }

func (l *link) Observe(c *detect.Check) {
	up, hasState := c.Event.Values.Get(event.NetLinkUp)
	rate, hasRate := c.Event.Values.Get(event.NetLinkRate)
	if hasState {
		l.Down = up == 0
		l.Cabled = l.Cabled || !l.Down
	}
	if l.Down {
		l.Rate = 0
	} else if hasRate {
		l.Rate, l.Best = float32(rate), max(l.Best, float32(rate))
	}
	lost, counted := c.ReadCounter(&l.Lost, event.NetLinkDowned)
	if (hasState || counted) && (l.Cabled || !l.Down) {
		c.Judge(linkDown, detect.BadIf(l.Down || counted && lost > 0), c.AtOnce(), detect.Proof{}, func() event.Finding {
			if l.Down {
				return onLink(c, event.Finding{Variant: linkDown, Signal: event.NetLinkUp, Usual: 1})
			}
			return onLink(c, event.Finding{Variant: linkDown, Signal: event.NetLinkDowned, Value: l.Lost.Total})
		})
	}
	least := l.settings.ErrorsPerSecond
	l.judgeErrors(c, &l.Symbol, event.NetSymbolErrors, least)
	l.judgeErrors(c, &l.Receive, event.NetReceiveErrors, least)
	l.judgeErrors(c, &l.Retrained, event.NetLinkRecoveries, least/30) // Each one stops all traffic for a moment.
	if hasRate && l.Rate > 0 {
		l.judgeRate(c)
	}
}

func (l *link) judgeErrors(c *detect.Check, count *stats.Counter, signal event.Signal, least float64) {
	if _, known := c.ReadCounter(count, signal); !known || count.Span < stats.RateSpan {
		return
	}
	rate, span := count.Take()
	if rate >= least {
		l.Erred = c.At
	} else if c.At.Since(l.Erred) < stats.StaleSpan {
		return // A counter that stands still must not clear the fault while another is growing.
	}
	c.Judge(linkErrors, detect.BadIf(rate >= least), c.Over(span), detect.Sustained(20*time.Second), func() event.Finding {
		return onLink(c, event.Finding{Variant: linkErrors, Signal: signal, Value: 60 * rate})
	})
}

func (l *link) judgeRate(c *detect.Check) {
	rate, want, against := float64(l.Rate), float64(l.Best), "own"
	if expected := l.settings.expected(c.Node); expected.RateGbps > 0 {
		if want < expected.RateGbps && l.amongFastest(c.Node, expected.Ports) {
			want, against = expected.RateGbps, "settings"
		}
	} else if peers := l.peersRate(c); peers > want {
		want, against = peers, "peers"
	}
	c.Judge(linkRate, detect.BadIf(rate < want), c.AtOnce(), detect.Sustained(10*time.Second), func() event.Finding {
		return onLink(c, event.Finding{Variant: linkRate, Signal: event.NetLinkRate, Value: rate, Usual: want, Facts: event.Facts{"against": against}})
	})
}

// amongFastest reports whether the port is one of the node's fastest, which are those that the site means.
func (l *link) amongFastest(n *detect.Node, count int) bool {
	before := true
	for port := range links(n) {
		peer := linkOf(port)
		before = before && peer != l
		if peer.Best > l.Best || before && peer.Best == l.Best {
			count--
		}
	}
	return !before && count > 0
}

// links goes through a node's ports, without the interfaces that share an RDMA port's link.
func links(n *detect.Node) iter.Seq[*detect.Device] {
	isRDMA := func(port *detect.Device) bool { return strings.Contains(port.Name, "/") }
	return func(yield func(*detect.Device) bool) {
		for _, port := range n.Ports {
			twin := func(other *detect.Device) bool { return other.Link == port.Link && isRDMA(other) }
			if (port.Link == 0 || isRDMA(port) || !slices.ContainsFunc(n.Ports, twin)) && !yield(port) {
				return
			}
		}
	}
}

// peersRate is the rate that several like ports share. Two ports at one lower rate are taken for another network.
func (l *link) peersRate(c *detect.Check) float64 {
	var top float32
	sharing := 0
	for _, port := range c.Node.Ports {
		switch rate := linkOf(port).Rate; {
		case port == c.Device, rate < top && rate != l.Rate || !alike(c.Device, port):
		case rate == l.Rate:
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

// census looks for ports that have never come up. One that went down later has its own finding.
type census struct {
	settings *Link
	Counted  stats.Instant `cbor:"counted,omitzero"`
}

func (n *census) Observe(c *detect.Check) {
	hasState := func(v event.Value) bool { return v.Signal == event.NetLinkUp || v.Signal == event.NetLinkRate }
	if len(n.settings.Expect) == 0 && c.Alarm(linkMissing) == nil || c.Sampled == nil ||
		c.At.Since(n.Counted) < stats.SamePoll || !slices.ContainsFunc(c.Event.Values, hasState) {
		return
	}
	n.Counted = c.At
	want, ports := n.settings.expected(c.Node).Ports, 0
	for port := range links(c.Node) {
		if l := linkOf(port); l.Cabled || l.Best > 0 {
			ports++
		}
	}
	c.Judge(linkMissing, detect.BadIf(ports < want), c.AtOnce(), detect.Census(), func() event.Finding {
		return event.Finding{Variant: linkMissing, Family: event.FamilyNetwork, Value: float64(ports), Usual: float64(want)}
	})
}
