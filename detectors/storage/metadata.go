package storage

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Metadata is metadata_stall: opening and listing files takes far too long, or gets no answer.
type Metadata struct {
	detect.Switch `yaml:",inline"`
	// Factor is how many times the usual latency makes a stall.
	Factor float64 `yaml:"factor"`
	// MinLatency is the latency under which nothing is a stall.
	MinLatency time.Duration `yaml:"min_latency"`
	// MaxLatency is the latency that is a stall when no usual one is known.
	MaxLatency time.Duration `yaml:"max_latency"`
	// ProbeTimeout is how long a probe may go unanswered.
	ProbeTimeout time.Duration `yaml:"probe_timeout"`
	// Sustain is how long the latency must stay high.
	Sustain time.Duration `yaml:"sustain"`
}

// SetDefaults implements detect.Definition.
func (s *Metadata) SetDefaults() {
	*s = Metadata{Factor: 10, MinLatency: 100 * time.Millisecond, MaxLatency: 500 * time.Millisecond, ProbeTimeout: 30 * time.Second, Sustain: 30 * time.Second}
}

// Validate checks the thresholds.
func (s *Metadata) Validate() error {
	return cmp.Or(detect.MoreThan("factor", s.Factor, 1), detect.MoreThan("min_latency", s.MinLatency, 0),
		detect.MoreThan("max_latency", s.MaxLatency, 0), detect.MoreThan("probe_timeout", s.ProbeTimeout, 0))
}

// Kind implements detect.Definition.
func (s *Metadata) Kind() (kind.Spec, []detect.Maker) {
	spec := kind.Spec{
		Name: "metadata_stall", Words: metadataWords, Groups: slowness, Charts: kind.Beside(event.FSMetadataOps),
		Explains: []kind.Link{
			{Effects: kind.Effects(event.Stalled, event.IdleGPUs, event.SlowSteps, event.SlowRank, event.SlowInput)},
			{Effects: kind.Effects(event.Crashed), When: kind.CrashOf(event.ClassNCCLTimeout)},
			{Effects: kind.Effects(event.Crashed), When: failedItsCalls},
		},
	}
	return spec, []detect.Maker{
		detect.On(detect.Mounts, func(d *metadata) { d.settings = s }),
		detect.On(detect.Nodes|detect.Clusters, func(*storms) {}),
	}
}

func metadataWords(f *event.Finding) kind.Words {
	switch {
	case f.Signal.Logged():
		return kernelWords(f)
	case f.Severity == event.Critical:
		return mountWords(f, "is not answering", "A probe has had no answer for at least %s.", words.Span(f.Value))
	case f.Signal == event.FSProbe:
		return latencyWords(f, "is stalling on metadata", "probe")
	}
	return latencyWords(f, "is stalling on metadata", "metadata operation")
}

// metadata has two measures of one fault, the client's own counters and a probe, and the kernel's words.
type metadata struct {
	settings *Metadata
	Calls    *calls          `cbor:"calls,omitzero"`
	Probe    *stats.Baseline `cbor:"probe,omitzero"`
	// CallsSlow and ProbeSlow are when each was last slow, or zero if it has since been fast.
	CallsSlow stats.Instant `cbor:"calls_slow,omitzero"`
	ProbeSlow stats.Instant `cbor:"probe_slow,omitzero"`
	Logged    detect.Logged `cbor:"logged,omitzero"`
}

func (m *metadata) Observe(c *detect.Check) {
	if seconds, ok := c.Event.Values.Get(event.FSProbe); ok {
		m.judgeProbe(c, against(c, seconds, needed(c, &m.Probe, event.FSProbe)))
	}
	if needed(c, &m.Calls, event.FSMetadataSeconds) != nil {
		m.judgeCalls(c)
	}
	if open := c.Finding(""); open != nil && open.Suspect == "" {
		if suspect := detect.StateOf[storms](&c.Node.Subject).suspect(c.Device.Name, c.At); suspect != "" {
			f := *open
			f.Suspect = suspect
			c.Change("", f)
		}
	}
}

func (m *metadata) judgeCalls(c *detect.Check) {
	s := m.settings
	mean, at, ok := m.Calls.take(c, event.FSMetadataSeconds, event.FSMetadataOps, s.MinLatency)
	l := against(c, mean, &m.Calls.Usual)
	if !ok {
		return
	}
	v := eitherSlow(c, l.tooSlow(s.Factor, s.MinLatency, s.MaxLatency), &m.CallsSlow, m.ProbeSlow)
	if c.Judge("", v, at, detect.Sustained(s.Sustain), func() event.Finding { return l.finding(c, event.FSMetadataSeconds) }) == nil {
		m.Calls.Usual.Learn(c.At, mean)
	}
}

func (m *metadata) judgeProbe(c *detect.Check, l latency) {
	s := m.settings
	unanswered := l.seconds >= s.ProbeTimeout.Seconds()
	v := eitherSlow(c, unanswered || l.tooSlow(s.Factor, s.MinLatency, s.MaxLatency), &m.ProbeSlow, m.CallsSlow)
	at := c.AtOnce()
	at.Began = c.At.Add(-time.Duration(l.seconds * float64(time.Second)))
	// One slow probe shows in every sample until the next is answered, so slow ones must outlast the timeout.
	need, severity := detect.Sustained(s.ProbeTimeout+s.Sustain/3), event.Warning
	if unanswered {
		need, severity = detect.Proof{}, event.Critical
	}
	describe := func() event.Finding {
		f := l.finding(c, event.FSProbe)
		f.Severity = severity
		return f
	}
	switch a := c.Judge("", v, at, need, describe); {
	case a == nil:
		m.Probe.Learn(c.At, l.seconds)
	case unanswered && a.Finding.Severity != event.Critical:
		worse := describe()
		worse.Suspect = a.Finding.Suspect
		c.Change("", worse)
	}
}
