package detectors

import "github.com/jobwatch-hpc/jobwatch/internal/event"

// mount is a file system as one node sees it. Most have only some signals, so each part is made when it is needed.
type mount struct {
	Device          device
	Local, ReadOnly bool
	Metadata        *metadata
	Reads, Writes   *transfers
	Space           space
}

func (m *mount) base() *device { return &m.Device }

func (m *mount) observe(c *check) bool {
	m.Device.identify(c)
	if !m.Device.admit(c) {
		return false
	}
	for _, v := range c.event.Values {
		switch v.Signal {
		case event.FSLocal:
			m.Local = v.Number == 1
		case event.FSReadOnly:
			m.ReadOnly = v.Number == 1
		case event.FSMetadataSeconds, event.FSProbe:
			ensure(&m.Metadata)
		case event.FSReadSeconds:
			ensure(&m.Reads)
		case event.FSWriteSeconds:
			ensure(&m.Writes)
		}
	}
	if m.Metadata != nil && !c.settings.MetadataStall.Disabled {
		m.judgeMetadata(c)
	}
	if !c.settings.StorageSlow.Disabled {
		m.judgeTransfers(c)
	}
	if !c.settings.StorageFull.Disabled {
		m.judgeSpace(c)
	}
	return true
}

func ensure[T any](p **T) {
	if *p == nil {
		*p = new(T)
	}
}

// finding starts a finding on the mount. A node's own disk is marked, since its name means another disk on every node.
func (m *mount) finding(c *check, state, summary string) event.Finding {
	f := event.Finding{Headline: c.subject("File system") + " " + state, Summary: summary}
	if m.Local {
		f.Variant = "local"
	}
	return f
}

// latency is the mean time of a kind of operation, and what it usually is.
type latency struct {
	PerOp meter
	Usual baseline
}

// fewOps in a span make no mean, unless they kept the caller waiting for much of it.
const (
	fewOps       = 5
	blockedShare = 0.3
)

// take returns the mean in seconds over the latest span, if the mount was used enough to tell.
func (l *latency) take(c *check, seconds, ops event.Signal, slow float64) (mean float64, at sighting, ok bool) {
	c.readCounter(&l.PerOp.Top, seconds)
	c.readCounter(&l.PerOp.Bottom, ops)
	waiting, rate, span, ok := l.PerOp.take()
	if !ok || rate == 0 {
		return 0, at, false
	}
	mean = waiting / rate
	return mean, c.over(span), mean < slow || rate*span.Seconds() >= fewOps || waiting >= blockedShare
}

// tooSlow compares a latency with the usual one, or with an absolute limit when none is known.
func tooSlow(seconds, usual float64, known bool, factor, floor, ceiling float64) bool {
	if !known {
		return seconds >= max(ceiling, floor)
	}
	return seconds > floor && seconds >= factor*usual
}

func againstUsual(seconds, usual float64, known bool) string {
	if !known {
		return spoken(seconds)
	}
	return spoken(seconds) + ", against a usual " + spoken(usual)
}
