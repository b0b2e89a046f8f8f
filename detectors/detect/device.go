package detect

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The limits on what one node can make the detectors remember.
const (
	maxDevices = 512
	maxFeeds   = 16
)

// Device is a GPU or MIG instance, a port, a mount or a sensor.
type Device struct {
	Subject
	Name   string       `cbor:"name,omitzero"`
	UUID   string       `cbor:"uuid,omitzero"`
	Model  string       `cbor:"model,omitzero"`
	Family event.Family `cbor:"family,omitzero"`
	// Local marks a node's own disk.
	Local bool `cbor:"local,omitzero"`
	// Link is the same for an RDMA port and its own Ethernet interface, and zero where that is unknown.
	Link  int32  `cbor:"link,omitzero"`
	Feeds []Feed `cbor:"feeds,omitzero"`
	// Energy is set for a GPU that reports it.
	Energy *energy `cbor:"energy,omitzero"`
}

// Feed is one series of a device's events: a source, and the signals that travel together.
type Feed struct {
	Source  string `cbor:"source,omitzero"`
	Signals uint64 `cbor:"signals,omitzero"`
	// Last and Before are the times of the latest two samples.
	Last    stats.Instant `cbor:"last,omitzero"`
	Before  stats.Instant `cbor:"before,omitzero"`
	Cadence stats.Cadence `cbor:"cadence,omitzero"`
	// Stopped is set from a clean shutdown of the source until its next sample.
	Stopped bool `cbor:"stopped,omitzero"`
}

// Sample is what is known of a device's event.
type Sample struct {
	// Sampled is the device, if the event is a periodic sample of it and is not late.
	Sampled *Device
	// Feed is the sample's place in Feeds, and Gap the longest pause in that feed, or between a run's steps, that is no outage.
	Feed uint8
	Gap  time.Duration
	// Checked is set if the sample can tell fresh readings from stale ones, and Repeat if its readings are stale.
	Checked, Repeat bool
	// Replaced is set for the first event of another card in the slot.
	Replaced bool
	// ResetAfter is set when a GPU's energy counter has started again, to the time of its last reading before that.
	ResetAfter stats.Instant
}

// energy tells live readings from an exporter's repeats, by the energy counter, which cannot stand still.
type energy struct {
	Total  stats.Counter `cbor:"total,omitzero"`
	Digest uint64        `cbor:"digest,omitzero"`
	// Counts is set once the total has grown: some GPUs report a constant.
	Counts bool `cbor:"counts,omitzero"`
}

// IsSlice reports whether a GPU's name is that of a MIG instance, which may carry its parent's UUID.
func IsSlice(name string) bool { return strings.Contains(name, ".") && !strings.Contains(name, ":") }

// IsNotice reports whether a value tells of something that happened, as a kernel log does.
func IsNotice(v event.Value) bool {
	return v.Signal == event.GPUXid || v.Signal == event.GPUSXid || v.Signal == event.GPUXidRepeats ||
		v.Signal == event.GPUXidEarlier || v.Signal == event.GPUDriverLoaded || v.Signal == event.GPUMissing && v.Number == 1 ||
		v.Signal.Logged()
}

// OnlyNotices reports whether an event is no part of a series.
func OnlyNotices(e *event.Event) bool {
	return len(e.Values) > 0 && !slices.ContainsFunc(e.Values, func(v event.Value) bool { return !IsNotice(v) })
}

// findDevice returns the event's device, by its name or else its UUID, or nil.
func findDevice(devices []*Device, e *event.Event) *Device {
	var byUUID *Device
	for _, d := range devices {
		if d.Name == e.Device {
			return d
		}
		if byUUID == nil && e.UUID != "" && d.UUID == e.UUID && !IsSlice(d.Name) && !IsSlice(e.Device) {
			byUUID = d
		}
	}
	if byUUID != nil && e.Device != "" && (byUUID.Name == byUUID.UUID || len(byUUID.Feeds) == 0) {
		byUUID.Name = strings.Clone(e.Device)
	}
	return byUUID
}

func (d *Device) identify(e *event.Event) {
	if e.UUID != "" && e.UUID != d.UUID {
		d.UUID = strings.Clone(e.UUID)
	}
	// Sources spell a model differently, so the first spelling stays.
	if d.Model == "" {
		d.Model = strings.Clone(e.Model)
	}
}

// admit files a periodic sample under its feed, unless it is late.
func (d *Device) admit(c *Check) {
	var signals uint64
	for _, v := range c.Event.Values {
		signals |= 1 << (v.Signal % 64)
		switch v.Signal {
		case event.FSLocal:
			d.Local = v.Number == 1
		case event.NetInterface:
			d.Link = int32(v.Number)
		}
	}
	i := slices.IndexFunc(d.Feeds, func(f Feed) bool { return f.Signals&signals != 0 && f.Source == c.Event.Source })
	if i < 0 {
		i = min(len(d.Feeds), maxFeeds-1)
		d.Feeds = append(d.Feeds[:i], Feed{Source: strings.Clone(c.Event.Source), Last: c.At})
	}
	f := &d.Feeds[i]
	if c.At < f.Last {
		return
	}
	if c.At > f.Last {
		f.Cadence.Add(c.At.Since(f.Last))
		f.Before, f.Last = f.Last, c.At
	}
	f.Signals, f.Stopped = f.Signals|signals, false
	c.Sampled, c.Feed, c.Gap = d, uint8(i), f.Cadence.Gap()
	if d.Family == event.FamilyGPU {
		d.checkEnergy(c)
	}
}

func (d *Device) checkEnergy(c *Check) {
	total, ok := c.Event.Values.Get(event.GPUEnergy)
	if !ok {
		return
	}
	if d.Energy == nil {
		d.Energy = &energy{}
	}
	e := d.Energy
	if total > 0 { // A GPU that has stopped answering may read as zero.
		c.ResetAfter = e.Total.FellAfter(total, c.Reading())
	}
	growth, known := e.Total.Read(event.GPUEnergy, total, c.Reading())
	if e.Total.Feed != c.Feed {
		return
	}
	var digest uint64
	for _, v := range c.Event.Values {
		digest += (math.Float64bits(v.Number)>>20 ^ math.Float64bits(v.Number)) * (2*uint64(v.Signal) + 1)
	}
	e.Counts = e.Counts || known && growth > 0
	c.Checked, c.Repeat, e.Digest = true, e.Counts && digest == e.Digest, digest
}

// LastSeen is the time of the device's latest periodic sample.
func (d *Device) LastSeen() (last stats.Instant) {
	for i := range d.Feeds {
		last = max(last, d.Feeds[i].Last)
	}
	return last
}

// stop notes that a source, or with SourceAgent every source, has shut down cleanly.
func (d *Device) stop(source string) {
	for i := range d.Feeds {
		if source == event.SourceAgent || d.Feeds[i].Source == source {
			d.Feeds[i].Stopped = true
		}
	}
}
