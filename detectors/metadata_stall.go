package detectors

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// MetadataSettings are the thresholds of metadata_stall.
type MetadataSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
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

// Validate checks the thresholds.
func (s MetadataSettings) Validate() error {
	return cmp.Or(moreThan("factor", s.Factor, 1), moreThan("min_latency", s.MinLatency, 0), moreThan("max_latency", s.MaxLatency, 0),
		moreThan("probe_timeout", s.ProbeTimeout, 0), notNegative("sustain", s.Sustain))
}

func (s *MetadataSettings) slow(seconds, usual float64, known bool) bool {
	return tooSlow(seconds, usual, known, s.Factor, s.MinLatency.Seconds(), s.MaxLatency.Seconds())
}

// metadata holds two witnesses of one fault: the client's own counters, and a probe.
type metadata struct {
	Calls latency
	Probe baseline
	// CallsSlow and ProbeSlow are when each last said so, or zero if it has since said otherwise.
	CallsSlow, ProbeSlow instant
}

func (m *mount) judgeMetadata(c *check) {
	if seconds, ok := c.event.Values.Get(event.FSProbe); ok {
		m.judgeProbe(c, seconds)
	}
	m.judgeCalls(c)
	p := c.faults().find(event.MetadataStall, "")
	if p == nil || p.Finding == nil || p.Finding.Suspect != "" {
		return
	}
	if p.Finding.Suspect = c.node.Storms.suspect(m.Device.Name, c.now); p.Finding.Suspect != "" {
		c.report(*p.Finding)
	}
}

// testify turns one witness's word into a verdict. Its all-clear does not count while the other sees a stall.
func testify(c *check, slow bool, own *instant, other instant) verdict {
	if slow {
		*own = c.now
		return verdictBad
	}
	if *own = 0; other != 0 && c.now.since(other) <= c.gap {
		return verdictUnknown
	}
	return verdictClear
}

func (m *mount) judgeCalls(c *check) {
	md, settings := m.Metadata, &c.settings.MetadataStall
	mean, at, ok := md.Calls.take(c, event.FSMetadataSeconds, event.FSMetadataOps, settings.MinLatency.Seconds())
	usual, known := c.usual(&md.Calls.Usual, event.MetadataStall, "")
	if !ok {
		return
	}
	v := testify(c, settings.slow(mean, usual, known), &md.CallsSlow, md.ProbeSlow)
	p := c.judge(event.MetadataStall, "", v, at, proof{lasting: settings.Sustain, samples: 2}, func() event.Finding {
		f := m.finding(c, "is stalling on metadata", "A metadata operation takes "+againstUsual(mean, usual, known)+".")
		f.Signal, f.Value, f.Usual = event.FSMetadataSeconds, mean, usual
		return f
	})
	if p == nil {
		md.Calls.Usual.learn(c.now, mean)
	}
}

func (m *mount) judgeProbe(c *check, seconds float64) {
	md, settings := m.Metadata, &c.settings.MetadataStall
	usual, known := c.usual(&md.Probe, event.MetadataStall, "")
	unanswered := seconds >= settings.ProbeTimeout.Seconds()
	v := testify(c, unanswered || settings.slow(seconds, usual, known), &md.ProbeSlow, md.CallsSlow)
	at := c.atOnce()
	at.began = c.now.add(-time.Duration(seconds * float64(time.Second)))
	// One slow probe shows in every sample until the next is answered, so slow ones must outlast the timeout.
	need := proof{lasting: settings.ProbeTimeout + settings.Sustain/3, samples: 2}
	if unanswered {
		need = proof{}
	}
	noAnswer := func() event.Finding {
		f := m.finding(c, "is not answering", "A probe has had no answer for "+spoken(seconds)+".")
		f.Severity, f.Signal, f.Value, f.Usual = event.Critical, event.FSProbe, seconds, usual
		return f
	}
	p := c.judge(event.MetadataStall, "", v, at, need, func() event.Finding {
		if unanswered {
			return noAnswer()
		}
		f := m.finding(c, "is stalling on metadata", "A probe takes "+againstUsual(seconds, usual, known)+".")
		f.Signal, f.Value, f.Usual = event.FSProbe, seconds, usual
		return f
	})
	switch {
	case p == nil:
		md.Probe.learn(c.now, seconds)
	case unanswered && p.Finding.Severity != event.Critical:
		worse, f := noAnswer(), p.Finding
		f.Severity, f.Headline, f.Summary = worse.Severity, worse.Headline, worse.Summary
		f.Signal, f.Value, f.Usual = worse.Signal, worse.Value, worse.Usual
		c.report(*f)
	}
}
