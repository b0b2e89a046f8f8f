// Package kernellog finds NVIDIA's faults in the kernel's log: Xids, NVSwitch SXids and GPUs that fall off the bus.
package kernellog

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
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
	named string
}

// driverText splits a line where the driver's message begins. For most lines it quickly returns nil.
func driverText(line []byte) (prefix, text []byte) {
	for _, marker := range []string{"NVRM: ", "nvidia-nvswitch", "SXid ("} {
		if i := bytes.Index(line, []byte(marker)); i >= 0 {
			return line[:i], line[i:min(len(line), i+maxText)]
		}
	}
	return nil, nil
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
