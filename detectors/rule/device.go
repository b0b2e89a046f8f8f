package rule

import (
	"cmp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/condition"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// noticeLasts is how long after its last line in the kernel's log a rule's finding ends.
const noticeLasts = 10 * time.Minute

// onDevice judges a site's rule on a GPU, a port, a mount or a sensor.
type onDevice struct {
	rule *siteRule
	// checked is set once what an earlier version of the rule left has been cleared away.
	checked bool
	// Version is that of the rule whose Past this is.
	Version string `cbor:"version,omitzero"`
	Past    past   `cbor:"past,omitzero"`
	// Noticed is when the last line that met the condition arrived.
	Noticed stats.Instant `cbor:"noticed,omitzero"`
}

func (d *onDevice) check(c *detect.Check) {
	if d.checked {
		return
	}
	d.checked = true
	d.rule.endOutdated(&c.Findings, c.Device.LastSeen())
	if d.Version != d.rule.version {
		d.Past = nil
	}
}

func (d *onDevice) Observe(c *detect.Check) {
	if !c.Repeat {
		d.judge(c, false)
	}
}

func (d *onDevice) Notice(c *detect.Check) {
	if c.Sampled == nil || d.rule.ofNotices {
		d.judge(c, true)
	}
}

func (d *onDevice) judge(c *detect.Check, notice bool) {
	r := d.rule
	d.check(c)
	if !r.concerns(c.Event) {
		return
	}
	var room readings
	all := d.Past.read(r.Terms, &input{values: c.Event.Values, Reading: c.Reading()}, &room)
	if d.Past != nil {
		d.Version = r.version
	}
	truth := r.Holds(all)
	if truth == condition.True && !r.selects(c.Node, c.Device.Name) || r.ofNotices && truth != condition.True {
		return
	}
	if r.ofNotices {
		d.Noticed = c.Now
	}
	r.judge(&c.Findings, r.version, truth, c.AtOnce(), func() event.Finding {
		f := r.onDevice(all, c.Device.Family, c.Node.Name, c.Device.Name)
		if c.Device.Local {
			f.Variant = event.VariantLocal
		}
		if notice {
			f.Quote = strings.Clone(c.Event.Text)
		}
		return f
	})
}

func (d *onDevice) Tick(c *detect.Check) {
	d.check(c)
	if a := c.Alarm(d.rule.version); a != nil && d.rule.ofNotices && d.Noticed != 0 && c.Now.Since(d.Noticed) >= noticeLasts {
		c.End(d.rule.version, a.Last)
	}
}

func (s *siteRule) onDevice(all []condition.Reading, family event.Family, node, device string) event.Finding {
	f := s.finding(all)
	f.Blame, f.OwnFault = cmp.Or(s.source.Blame, event.BlameCluster), s.source.Blame == event.BlameJob
	place(&f, family, node, device)
	return f
}

// place puts a device, or with none its node, before a finding's headline.
func place(f *event.Finding, family event.Family, node, device string) {
	if device == "" || device == "host" {
		f.Headline = node + " " + f.Headline
		return
	}
	f.Subject, f.Predicate = map[event.Family]string{
		event.FamilyGPU: "GPU ", event.FamilyNetwork: "Port ", event.FamilyStorage: "File system ", event.FamilyQueue: "Partition ",
	}[family]+device, f.Headline
	f.Headline = words.On(f.Subject, node) + " " + f.Predicate
}

// onQueue judges a site's rule on each partition.
type onQueue struct {
	rule       *siteRule
	Version    string                `cbor:"version,omitzero"`
	Partitions map[string]*partition `cbor:"partitions,omitzero"`
}

type partition struct {
	Past    past          `cbor:"past,omitzero"`
	Last    stats.Instant `cbor:"last,omitzero"`
	Cadence stats.Cadence `cbor:"cadence,omitzero"`
}

const maxPartitions = 1000

func (d *onQueue) Tick(c *detect.Check) {
	if d.Version != d.rule.version {
		d.Version, d.Partitions = d.rule.version, nil
		d.rule.endOutdated(&c.Findings, c.Now)
	}
}

func (d *onQueue) Observe(c *detect.Check) {
	d.Tick(c)
	r, name := d.rule, c.Event.Device
	if !r.concerns(c.Event) || !r.selects(c.Node, name) {
		return
	}
	p := entry(&d.Partitions, name, maxPartitions)
	if p == nil || c.At < p.Last {
		return
	}
	if p.Last != 0 && c.At > p.Last {
		p.Cadence.Add(c.At.Since(p.Last))
	}
	p.Last = c.At
	var room readings
	at := detect.Sighting{Now: c.At, Began: c.At, Gap: p.Cadence.Gap()}
	all := p.Past.read(r.Terms, &input{values: c.Event.Values, Reading: stats.Reading{At: c.At, Gap: at.Gap}}, &room)
	r.judge(&c.Findings, r.version+name, r.Holds(all), at, func() event.Finding {
		f := r.onDevice(all, event.FamilyQueue, "", name)
		f.Device, f.Family, f.Blame = strings.Clone(name), event.FamilyQueue, event.BlameQueue
		return f
	})
}

// entry finds or adds a map's entry. It is nil if the map is full.
func entry[T any](m *map[string]*T, key string, most int) *T {
	if (*m)[key] == nil && len(*m) < most {
		if *m == nil {
			*m = map[string]*T{}
		}
		(*m)[strings.Clone(key)] = new(T)
	}
	return (*m)[key]
}
