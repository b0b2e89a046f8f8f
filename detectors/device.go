package detectors

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The limits on what one node can make the detectors remember.
const (
	maxDevices = 512
	maxFeeds   = 16
)

// device is what every family's devices have in common.
type device struct {
	Name, UUID, Model string
	Feeds             []feed
	Faults            faults
}

// feed is one series of a device's events: a source, and the signals that travel together.
type feed struct {
	Source  string
	Signals uint64
	// Last and Before are the times of the latest two samples.
	Last, Before instant
	Cadence      cadence
	// Stopped is set from a clean shutdown of the source until its next sample.
	Stopped bool
}

// isSlice reports whether a GPU's name is that of a MIG instance, which may carry its parent's UUID.
func isSlice(name string) bool { return strings.Contains(name, ".") && !strings.Contains(name, ":") }

// findDevice returns the event's device, which it adds if need be, or nil when the node has too many.
func findDevice[T any, P interface {
	*T
	base() *device
}](devices *[]P, e *event.Event) P {
	var byUUID P
	for _, p := range *devices {
		d := p.base()
		if d.Name == e.Device {
			return p
		}
		if byUUID == nil && e.UUID != "" && d.UUID == e.UUID && !isSlice(d.Name) && !isSlice(e.Device) {
			byUUID = p
		}
	}
	if byUUID != nil {
		if d := byUUID.base(); e.Device != "" && (d.Name == d.UUID || len(d.Feeds) == 0) {
			d.Name = strings.Clone(e.Device)
		}
		return byUUID
	}
	if len(*devices) >= maxDevices {
		return nil
	}
	added := P(new(T))
	d := added.base()
	if d.Name = strings.Clone(e.Device); d.Name == "" {
		d.Name = strings.Clone(e.UUID)
	}
	*devices = append(*devices, added)
	return added
}

// identify makes the device the subject of the check.
func (d *device) identify(c *check) {
	c.device, c.family, c.gap = d, c.event.Family(), leastGap
	if e := c.event; e.UUID != "" && e.UUID != d.UUID {
		d.UUID = strings.Clone(e.UUID)
	}
	// Sources spell a model differently, so the first spelling stays.
	if d.Model == "" {
		d.Model = strings.Clone(c.event.Model)
	}
}

// admit files a periodic sample under its feed. It returns false if the sample is late.
func (d *device) admit(c *check) bool {
	var signals uint64
	for _, v := range c.event.Values {
		signals |= 1 << (v.Signal % 64)
	}
	i := slices.IndexFunc(d.Feeds, func(f feed) bool { return f.Signals&signals != 0 && f.Source == c.event.Source })
	if i < 0 {
		if i = len(d.Feeds); i == maxFeeds {
			i--
			d.Feeds = d.Feeds[:i]
		}
		d.Feeds = append(d.Feeds, feed{Source: strings.Clone(c.event.Source), Last: c.now})
	}
	f := &d.Feeds[i]
	if c.now < f.Last {
		return false
	}
	if c.now > f.Last {
		f.Cadence.add(c.now.since(f.Last))
		f.Before, f.Last = f.Last, c.now
	}
	f.Signals |= signals
	f.Stopped = false
	c.feed, c.gap = uint8(i), f.Cadence.gap()
	return true
}

// lastSeen is the time of the device's latest periodic sample.
func (d *device) lastSeen() instant {
	var last instant
	for i := range d.Feeds {
		last = max(last, d.Feeds[i].Last)
	}
	return last
}

// stop notes that a source, or with SourceAgent every source, has shut down cleanly.
func (d *device) stop(source string) {
	for i := range d.Feeds {
		if source == event.SourceAgent || d.Feeds[i].Source == source {
			d.Feeds[i].Stopped = true
		}
	}
}

// leastGap is the shortest pause between samples that counts as a gap.
const leastGap = 50 * time.Second

// cadence learns how often a series reports.
type cadence struct {
	// Recent holds the latest pauses, in seconds.
	Recent [6]uint16
	Next   uint8
	// Seconds is the second longest of them, so that one outage does not pass for a slow source.
	Seconds uint16
}

func (c *cadence) add(pause time.Duration) {
	if pause < samePoll {
		return
	}
	c.Recent[c.Next] = uint16(min((pause+samePoll)/time.Second, 1<<15))
	c.Next = (c.Next + 1) % uint8(len(c.Recent))
	var longest, second uint16
	for _, seconds := range c.Recent {
		longest, second = max(longest, seconds), max(second, min(longest, seconds))
	}
	if c.Seconds = second; second == 0 {
		c.Seconds = longest
	}
}

// interval is zero until there have been two reports.
func (c *cadence) interval() time.Duration { return time.Duration(c.Seconds) * time.Second }

// settled reports whether there have been three reports.
func (c *cadence) settled() bool { return c.Recent[1] > 0 }

func (c *cadence) gap() time.Duration {
	interval := c.interval()
	if !c.settled() {
		interval = min(interval, time.Minute) // a lone long pause may be an outage
	}
	return max(leastGap, interval*5/2)
}

// gauge is the latest reading of a signal, which may have come in an earlier event or from another source.
type gauge struct {
	Value float32
	// Second is the reading's Unix time plus one, so that zero is unknown.
	Second uint32
}

func (g *gauge) set(v float64, now instant) {
	g.Value, g.Second = float32(v), uint32(max(now, 0)/instant(time.Second))+1
}

// get returns the reading unless it is too old for the check.
func (g *gauge) get(c *check) (float64, bool) {
	age := c.now.since(instant(g.Second) * instant(time.Second))
	return float64(g.Value), g.Second != 0 && age <= c.gap
}
