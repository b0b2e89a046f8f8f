// Package kernellog finds faults in the kernel's log: NVIDIA's Xids, SXids and GPUs that fall off the bus,
// NFS and Lustre servers that are lost, network adapters that fail, and out-of-memory kills.
package kernellog

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	sourceName = "kernel-log"
	// maxText is more than the driver writes in one line.
	maxText = 1024
	// maxAddresses bounds the UUIDs that are remembered, for the log of a whole cluster.
	maxAddresses = 1 << 20
)

var (
	xidLine    = regexp.MustCompile(`^NVRM: Xid \(([^) ]*)(?: GPU-[^)]*)?\): *(\d+)`)
	sxidLine   = regexp.MustCompile(`^(?:nvidia-(nvswitch\d+): )?SXid \(([^)]*)\): *(\d+)`)
	gpuLine    = regexp.MustCompile(`^NVRM: (?:The NVIDIA )?GPU (?:at )?((?:PCI:)?[0-9a-fA-F]+:[0-9a-fA-F:.]*[0-9a-fA-F])(?:: (GPU-[0-9a-fA-F-]+))?`)
	fallenText = []byte("fallen off the bus")
)

// parser turns lines into events, whose Device is still a PCI address.
type parser struct {
	// uuids holds, by node and address, the UUID that the driver logs before a GPU's first Xid.
	uuids map[[2]string]string
	// named is the GPU of a message that continues on the next lines.
	named    string
	restarts restarts
}

// driverText splits a line where the driver's message begins. For most lines it quickly returns nil.
func driverText(line []byte) (prefix, text []byte) {
	for _, marker := range []string{"NVRM: ", "nvidia-nvswitch", "SXid (", bootText} {
		if i := bytes.Index(line, []byte(marker)); i >= 0 {
			return line[:i], line[i:min(len(line), i+maxText)]
		}
	}
	return nil, nil
}

// read returns the events of a line, as driverText cuts it.
func (p *parser) read(node string, text []byte, when func() time.Time) ([]event.Event, error) {
	if bytes.HasPrefix(text, []byte(bootText)) || bytes.HasPrefix(text, []byte(loadedText)) {
		return p.restarts.read(node, text, when()), nil
	}
	e, err := p.parse(node, text)
	if err != nil || len(e.Values) == 0 {
		return nil, err
	}
	e.Time = when()
	p.restarts.noteFault(&e)
	return []event.Event{e}, nil
}

// parse reads the driver's text, as driverText cuts it. The event has no values if the text reports no fault.
func (p *parser) parse(node string, text []byte) (event.Event, error) {
	e := event.Event{Source: sourceName, Node: node}
	if m := xidLine.FindSubmatch(text); m != nil {
		e.Device = gpus.PCI(string(m[1]))
		e.Values.Set(event.GPUXid, code(m[2]))
	} else if m := sxidLine.FindSubmatch(text); m != nil {
		e.Device = cmp.Or(string(m[1]), gpus.PCI(string(m[2])))
		e.Values.Set(event.GPUSXid, code(m[3]))
	} else if bytes.HasPrefix(text, []byte("NVRM: Xid")) {
		return e, fmt.Errorf("an Xid without its address and code: %.80q", text)
	} else {
		p.noteGPU(node, text)
		if !bytes.Contains(text, fallenText) {
			return e, nil
		}
		e.Device, p.named = p.named, ""
		e.Values.Set(event.GPUMissing, 1)
	}
	if e.Device == "" {
		return e, fmt.Errorf("a GPU fault without a PCI address: %.80q", text)
	}
	e.UUID, e.Text = p.uuids[[2]string{node, e.Device}], strings.ToValidUTF8(string(bytes.TrimSpace(text)), "?")
	return e, nil
}

func (p *parser) noteGPU(node string, text []byte) {
	m := gpuLine.FindSubmatch(text)
	if m == nil {
		return
	}
	if len(m[2]) == 0 {
		p.named = gpus.PCI(string(m[1]))
		return
	}
	if p.uuids == nil || len(p.uuids) >= maxAddresses {
		p.uuids = map[[2]string]string{}
	}
	p.uuids[[2]string{node, gpus.PCI(string(m[1]))}] = string(m[2])
}

func code(digits []byte) float64 {
	number, _ := strconv.ParseFloat(string(digits), 64)
	return number
}

const (
	// burst is how many occurrences of a fault get an event each, before they are aggregated. One bad CUDA kernel logs a few dozen.
	burst = 50
	// aggregateEvery is the longest span that one aggregated event covers.
	aggregateEvery = 10 * time.Second
	// resetAfter is the pause after which a fault's count starts again.
	resetAfter = 10 * time.Minute
	// maxFaults bounds the faults that are counted at once.
	maxFaults = 1 << 16
)

// aggregator emits faults. When one repeats in a storm, it emits events that carry a count instead, and so needs no more memory.
type aggregator struct {
	file   ingest.File
	faults map[fault]*storm
	// pending are the storms with occurrences that have not been emitted. since is the time of the oldest of those.
	pending []*storm
	since   time.Time
}

type fault struct {
	node, device string
	value        event.Value
	// nonFatal keeps a fatal NVLink error from being lost among harmless ones with its code.
	nonFatal bool
	// instance does the same for one MIG instance's error among another's.
	instance string
}

var instanceTag = regexp.MustCompile(` GPU-I:\d+`)

func faultOf(e *event.Event) fault {
	return fault{e.Node, e.Device, e.Values[0], isNonFatal(e.Text), instanceTag.FindString(e.Text)}
}

type storm struct {
	latest       event.Event
	line         int
	seen, unsent int
}

func (f *aggregator) add(e event.Event, line int, sink ingest.Sink) {
	if len(f.pending) > 0 && e.Time.Sub(f.since) >= aggregateEvery {
		f.flush(sink)
	}
	if f.faults == nil || len(f.faults) >= maxFaults {
		f.faults = map[fault]*storm{}
	}
	key := faultOf(&e)
	s := f.faults[key]
	if s == nil || e.Time.Sub(s.latest.Time) > resetAfter {
		s = &storm{}
		f.faults[key] = s
	}
	s.latest, s.line = e, line
	s.seen++
	if s.seen <= burst {
		f.flush(sink)
		e.Values = slices.Clone(e.Values)
		readings.Emit(e, f.file, line, sink)
		return
	}
	if len(f.pending) == 0 {
		f.since = e.Time
	}
	s.unsent++
	if s.unsent == 1 {
		f.pending = append(f.pending, s)
	}
}

// flush emits each storm's latest occurrence, with the number of occurrences since the last flush.
func (f *aggregator) flush(sink ingest.Sink) {
	slices.SortStableFunc(f.pending, func(a, b *storm) int { return a.latest.Time.Compare(b.latest.Time) })
	for _, s := range f.pending {
		e := s.latest
		e.Values = event.Values{e.Values[0], {Signal: event.GPUXidRepeats, Number: float64(s.unsent)}}
		s.unsent = 0
		readings.Emit(e, f.file, s.line, sink)
	}
	f.pending = f.pending[:0]
}

func isNonFatal(text string) bool {
	return strings.Contains(text, "Nonfatal") || strings.Contains(text, "Non-fatal")
}
