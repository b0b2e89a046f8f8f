package detectors

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// StorageFullSettings are the thresholds of storage_full.
type StorageFullSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
	// MinFree is the share of space or inodes under which a file system is almost full.
	MinFree float64 `yaml:"min_free"`
	// Horizon is how far ahead a steady loss of space is projected. Zero turns that off.
	Horizon time.Duration `yaml:"horizon"`
}

// Validate checks the thresholds.
func (s StorageFullSettings) Validate() error {
	return cmp.Or(aShare("min_free", s.MinFree), notNegative("horizon", s.Horizon))
}

// longestBurst is the longest that a drain must last before it is projected.
const longestBurst = 3 * time.Minute

// space is a file system's bytes and inodes.
type space struct{ Bytes, Inodes stock }

// stock is something that runs out.
type stock struct {
	Total, Free float64
	// Mark is what was free at MarkedAt, and Drain the loss a second up to then.
	Mark, Drain float64
	MarkedAt    instant
	Known       bool
}

// read reports whether the event says how much is free.
func (s *stock) read(c *check, total, free event.Signal) bool {
	if v, ok := c.event.Values.Get(total); ok {
		s.Total = v
	}
	v, ok := c.event.Values.Get(free)
	if !ok {
		return false
	}
	span := c.now.since(s.MarkedAt)
	switch {
	case !s.Known || span > c.gap:
		s.Mark, s.MarkedAt, s.Drain = v, c.now, 0
	case span >= staleSpan || span >= rateSpan && v != s.Mark:
		s.Mark, s.MarkedAt, s.Drain = v, c.now, (s.Mark-v)/span.Seconds()
	}
	s.Free, s.Known = v, true
	return true
}

// low is false for a file system that has no such limit, and reports a total of zero.
func (s *stock) low(share float64) bool { return s.Known && s.Free < share*s.Total }

func (s *stock) runsOut(within time.Duration) bool {
	return s.Total > 0 && s.Free < s.Drain*within.Seconds()
}

func (m *mount) judgeSpace(c *check) {
	bytes, inodes, settings := &m.Space.Bytes, &m.Space.Inodes, &c.settings.StorageFull
	hasBytes := bytes.read(c, event.FSSize, event.FSFree)
	if hasInodes := inodes.read(c, event.FSInodes, event.FSFreeInodes); !hasBytes && !hasInodes {
		return
	}
	least := settings.MinFree
	if c.isOpen(event.StorageFull, "") {
		least *= 1.5
	}
	short, noun, signal := bytes, "space", event.FSFree
	if !bytes.low(least) && (inodes.low(least) || inodes.runsOut(settings.Horizon)) {
		short, noun, signal = inodes, "inodes", event.FSFreeInodes
	}
	low, need := short.low(least), proof{samples: 2}
	bad := !m.ReadOnly && (low || short.runsOut(settings.Horizon))
	if bad && !low {
		// A checkpoint fills a disk fast and then stops, so the more room is left, the longer the drain must last.
		need.lasting = min(time.Duration(short.Free/short.Drain*short.Free/short.Total*float64(time.Second)), longestBurst)
	}
	c.judge(event.StorageFull, "", badIf(bad), c.atOnce(), need, func() event.Finding {
		percent := 100 * short.Free / short.Total
		f := m.finding(c, "is almost out of "+noun, fmt.Sprintf("%.2g%% of its %s is free.", percent, noun))
		if !low {
			f = m.finding(c, "is running out of "+noun, fmt.Sprintf("%.0f%% of its %s is free, which lasts %s at the present pace.", percent, noun, spoken(short.Free/short.Drain)))
		}
		if f.Signal, f.Value = signal, percent; short.Free == 0 {
			f.Severity = event.Critical
		}
		return f
	})
}
