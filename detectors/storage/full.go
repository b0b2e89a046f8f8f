package storage

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Full is storage_full: a file system has almost no space or inodes left, or soon will.
type Full struct {
	detect.Switch `yaml:",inline"`
	// MinFree is the share of space or inodes under which a file system is almost full.
	MinFree float64 `yaml:"min_free"`
	// Horizon is how far ahead a steady loss of space is projected. Zero turns that off.
	Horizon time.Duration `yaml:"horizon"`
}

// SetDefaults implements detect.Definition.
func (s *Full) SetDefaults() { s.MinFree, s.Horizon = 0.02, time.Hour }

// Validate checks the thresholds.
func (s *Full) Validate() error { return detect.Share("min_free", s.MinFree) }

// Kind implements detect.Definition.
func (s *Full) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{
		Name: "storage_full", Words: fullWords, Groups: []*kind.Group{{Places: sameFileSystem}},
		Explains: []kind.Link{{Effects: kind.Effects(event.Crashed), When: outOfSpace}},
	}, []detect.Maker{detect.On(detect.Mounts, func(d *space) { d.settings = s })}
}

func outOfSpace(_, crash *event.Finding) bool {
	quote := strings.ToLower(crash.Quote)
	return slices.ContainsFunc([]string{"no space left", "quota exceeded", "enospc", "write failed", "failed writing"},
		func(sign string) bool { return strings.Contains(quote, sign) })
}

func fullWords(f *event.Finding) kind.Words {
	noun := "space"
	if f.Signal == event.FSFreeInodes {
		noun = "inodes"
	}
	if lasts := f.Facts.Number("lasts"); lasts > 0 {
		return mountWords(f, "is running out of "+noun, kind.AtDetection+"%.0f%% of its %s was free, enough for %s at that pace.", f.Value, noun, words.Span(lasts))
	}
	return mountWords(f, "is almost out of "+noun, "%.2g%% of its %s is free.", f.Value, noun)
}

// longestBurst is the longest that a drain must last before it is projected.
const longestBurst = 3 * time.Minute

type space struct {
	settings *Full
	ReadOnly bool  `cbor:"read_only,omitzero"`
	Bytes    stock `cbor:"bytes,omitzero"`
	Inodes   stock `cbor:"inodes,omitzero"`
}

// stock follows a file system's free space, or its free inodes.
type stock struct {
	Total float64 `cbor:"total,omitzero"`
	Free  float64 `cbor:"free,omitzero"`
	// Mark is what was free at MarkedAt, and Drain the loss a second up to then.
	Mark     float64       `cbor:"mark,omitzero"`
	Drain    float64       `cbor:"drain,omitzero"`
	MarkedAt stats.Instant `cbor:"marked_at,omitzero"`
	Known    bool          `cbor:"known,omitzero"`
}

// read reports whether the event says how much is free.
func (s *stock) read(c *detect.Check, total, free event.Signal) bool {
	if v, ok := c.Event.Values.Get(total); ok {
		s.Total = v
	}
	v, ok := c.Event.Values.Get(free)
	if !ok {
		return false
	}
	switch span := c.At.Since(s.MarkedAt); {
	case !s.Known || span > c.Gap:
		s.Mark, s.MarkedAt, s.Drain = v, c.At, 0
	case span >= stats.StaleSpan || span >= stats.RateSpan && v != s.Mark:
		s.Mark, s.MarkedAt, s.Drain = v, c.At, (s.Mark-v)/span.Seconds()
	}
	s.Free, s.Known = v, true
	return true
}

// low is false for a file system that has no such limit, and reports a total of zero.
func (s *stock) low(share float64) bool { return s.Known && s.Free < share*s.Total }

func (s *stock) runsOut(within time.Duration) bool {
	return s.Total > 0 && s.Free < s.Drain*within.Seconds()
}

func (d *space) Observe(c *detect.Check) {
	if readOnly, ok := c.Event.Values.Get(event.FSReadOnly); ok {
		d.ReadOnly = readOnly == 1
	}
	hasBytes, hasInodes := d.Bytes.read(c, event.FSSize, event.FSFree), d.Inodes.read(c, event.FSInodes, event.FSFreeInodes)
	if !hasBytes && !hasInodes {
		return
	}
	least, horizon := d.settings.MinFree, d.settings.Horizon
	if c.IsOpen("") {
		least *= 1.5
	}
	short, signal := &d.Bytes, event.FSFree
	if !short.low(least) && (d.Inodes.low(least) || d.Inodes.runsOut(horizon)) {
		short, signal = &d.Inodes, event.FSFreeInodes
	}
	bad, lasts := !d.ReadOnly && (short.low(least) || short.runsOut(horizon)), 0.0
	need := detect.Sustained(0)
	if bad && !short.low(least) {
		// A checkpoint fills a disk fast and then stops, so the more room is left, the longer the drain must last.
		lasts = short.Free / short.Drain
		need.Lasting = min(time.Duration(lasts*short.Free/short.Total*float64(time.Second)), longestBurst)
	}
	c.Judge("", detect.BadIf(bad), c.AtOnce(), need, func() event.Finding {
		f := mountFinding(c, signal, 100*short.Free/short.Total, event.Facts{"lasts": lasts})
		if short.Free == 0 {
			f.Severity = event.Critical
		}
		return f
	})
}
