package gpu

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// leastAbsence keeps a fast source's lost sample from passing for a lost GPU.
const leastAbsence = 10 * time.Second

func missing(g *detect.Device, absent time.Duration) event.Finding {
	// A GPU that is sampled has to be seen again, since a reboot does not always bring it back.
	f := repair.finding(faultMissing)
	if len(g.Feeds) == 0 {
		f = reboot.finding(faultMissing)
	}
	f.Waste, f.Facts = 1, event.Facts{"absent": absent}
	return f
}

// judgeSiblings looks for a GPU that this one's source has left out of two polls running.
func judgeSiblings(c *detect.Check) {
	own := &c.Device.Feeds[c.Feed]
	interval := own.Cadence.Interval()
	missedBy := interval / 2
	for _, sibling := range c.Node.GPUs {
		if sibling == c.Device {
			// A sibling that comes later in each poll has only missed this one once the next begins.
			missedBy += interval
			continue
		}
		if len(sibling.Feeds) > 0 && sibling.Feeds[0].Last >= own.Before {
			continue // Nearly always, it was in the last poll.
		}
		last := sibling.LastSeen()
		if own.Before.Since(last) <= missedBy || c.At.Since(last) < leastAbsence || !vanished(c, sibling, own) {
			continue
		}
		at := detect.Sighting{Now: c.At, Began: max(last.Add(interval), sibling.Repaired), Gap: c.Gap}
		c.On(sibling).Judge(faultMissing, detect.Bad, at, detect.Proof{}, func() event.Finding { return missing(sibling, c.At.Since(last)) })
	}
}

// vanished reports whether a GPU belongs in the polls of a sibling's feed, and is overdue by its own pace.
func vanished(c *detect.Check, g *detect.Device, sibling *detect.Feed) bool {
	due := slices.ContainsFunc(g.Feeds, func(f detect.Feed) bool {
		return f.Source == sibling.Source && f.Signals&sibling.Signals != 0 && !f.Stopped &&
			f.Cadence.Interval() > 0 && c.At.Since(f.Last) > f.Cadence.Interval()*3/2
	})
	// MIG instances come and go, and a card that is cut into them may be listed only through them.
	return due && !detect.IsSlice(g.Name) && !slices.ContainsFunc(c.Node.GPUs, func(other *detect.Device) bool {
		return detect.IsSlice(other.Name) && card(other.Name) == g.Name && other.LastSeen() > g.LastSeen()
	})
}

func card(device string) string {
	name, _, _ := strings.Cut(device, ".")
	return name
}

// Expected is what a site says that some nodes have.
type Expected struct {
	// Nodes is a shell pattern or a host list, such as "gpu*" or "gpu[01-04]".
	Nodes detect.NodePattern `yaml:"nodes"`
	// GPUs is the number of cards.
	GPUs int `yaml:"gpus"`
}

// Validate checks the pattern and the count.
func (x Expected) Validate() error {
	return cmp.Or(x.Nodes.Check(), detect.MoreThan("gpus", x.GPUs, 0))
}

// census compares the number of cards ever seen with the number in the settings. One that vanished later has its own finding.
type census struct {
	settings *Fault
	Counted  stats.Instant `cbor:"counted,omitzero"`
}

func (n *census) Observe(c *detect.Check) {
	expect := n.settings.Expect
	if len(expect) == 0 && c.Alarm(faultMissing) == nil || c.Sampled == nil || c.Sampled.Family != event.FamilyGPU || c.At.Since(n.Counted) < stats.SamePoll {
		return
	}
	n.Counted = c.At
	want, cards := 0, 0
	if i := slices.IndexFunc(expect, func(x Expected) bool { return x.Nodes.Matches(c.Node) }); i >= 0 {
		want = expect[i].GPUs
	}
	for i, g := range c.Node.GPUs {
		if i == slices.IndexFunc(c.Node.GPUs, func(other *detect.Device) bool { return len(other.Feeds) > 0 && card(other.Name) == card(g.Name) }) {
			cards++
		}
	}
	c.Judge(faultMissing, detect.BadIf(cards < want), c.AtOnce(), detect.Census(), func() event.Finding {
		return event.Finding{Variant: faultMissing, Needs: event.NeedsRepair, Family: event.FamilyGPU, Value: float64(cards), Usual: float64(want)}
	})
}
