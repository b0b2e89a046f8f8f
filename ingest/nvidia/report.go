package nvidia

import (
	"encoding/xml"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
)

// maxDepth is well past the nesting of any report, and maxCards past the GPUs of any node.
const maxDepth, maxCards = 32, 256

// XMLFormat reads the output of nvidia-smi -q -x.
func XMLFormat() ingest.Format {
	return reportFormat("nvidia-smi XML", `<nvidia_smi_log>`, (*report).readXML)
}

// TextFormat reads the output of nvidia-smi -q.
func TextFormat() ingest.Format {
	return reportFormat("nvidia-smi -q", `(?m)^=+NVSMI LOG=+\s*$|^Attached GPUs +: \d+`, (*report).readText)
}

func reportFormat(name, pattern string, read func(*report, io.Reader) error) ingest.Format {
	return ingest.Format{Name: name, Recognise: regexp.MustCompile(pattern).Match, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
		p := report{file: file, sink: sink}
		err := read(&p, r)
		p.endGPU()
		if err == nil && p.line == 0 {
			return file.Errorf(0, "nvidia-smi's report holds no GPU")
		}
		return err
	}}
}

// report parses nvidia-smi -q, whose XML and text are the same tree with slightly different names.
// Neither gives a GPU's index, so its position in the list is used.
type report struct {
	file ingest.File
	sink ingest.Sink

	// addresses are the GPUs' PCI addresses in the order of their indices, and listed is set if the driver gave them.
	addresses []string
	listed    bool

	when      time.Time
	count     int
	line      int
	card      *gpu
	instances []*gpu
	// instance is the MIG instance of the process being described.
	instance  string
	processes []gpus.Process
}

func (p *report) begin(timestamp string, line int) {
	p.endGPU()
	var err error
	if p.when, err = parseTime(timestamp, p.file.Location()); err != nil {
		p.sink.Problem(p.file.Errorf(line, "%w", err))
	}
	p.count = 0
}

func (p *report) beginGPU(line int) {
	p.endGPU()
	p.card, p.line = &gpu{when: p.when, Card: gpus.Card{Index: strconv.Itoa(p.count)}}, line
	p.count++
}

// place numbers the current GPU by its address, so that a lost GPU does not shift those after it.
func (p *report) place(address string) {
	if i := slices.Index(p.addresses, address); i >= 0 && p.listed {
		p.card.Index = strconv.Itoa(i)
	} else if i < 0 && len(p.addresses) < maxCards {
		p.addresses = append(p.addresses, address)
	}
}

func (p *report) endGPU() {
	if p.card == nil {
		return
	}
	p.card.emit(p.file, p.line, p.sink)
	for _, instance := range p.instances {
		instance.emit(p.file, p.line, p.sink)
	}
	p.card, p.instances, p.instance = nil, nil, ""
}

// value takes one value of the current GPU. Its key is its path, as readings.Key writes it.
func (p *report) value(key, text string, line int) {
	g := p.card
	if g == nil {
		return
	}
	if strings.HasPrefix(key, "processes") {
		p.processValue(key, text)
		return
	}
	if rest, ok := strings.CutPrefix(strings.Replace(key, "migdevicesmig", "mig", 1), "migdevice"); ok {
		if rest == "gpuinstanceid" {
			p.beginInstance(g.Index + "." + text)
		}
		if len(p.instances) == 0 || !strings.HasSuffix(rest, "fbmemoryusageused") {
			return
		}
		g, key = p.instances[len(p.instances)-1], rest
	}
	if err := g.take(key, text); err != nil {
		p.sink.Problem(p.file.Errorf(line, "%s: %w", aliases[key].signal, err))
	}
}

// beginInstance starts a MIG instance, unless this is only another of its compute instances.
func (p *report) beginInstance(index string) {
	if n := len(p.instances); n == 0 || p.instances[n-1].Index != index {
		p.instances = append(p.instances, &gpu{when: p.when, Card: gpus.Card{Index: index}})
	}
}

func (p *report) processValue(key, text string) {
	if strings.HasSuffix(key, "gpuinstanceid") {
		p.instance = text
	} else if pid, err := strconv.Atoi(text); err == nil && strings.HasSuffix(key, "infopid") {
		on := p.card.UUID
		if !blank(p.instance) {
			on = p.card.Index + "." + p.instance
		}
		p.processes = append(p.processes, gpus.Process{PID: pid, GPU: on})
	}
}

func (p *report) readXML(r io.Reader) error {
	decoder := xml.NewDecoder(io.LimitReader(r, ingest.MaxDocumentBytes))
	// A process's name can hold a bare ampersand, and the content is UTF-8 by now whatever it declares.
	decoder.Strict = false
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	var path []string
	var text []byte
	for {
		token, err := decoder.Token()
		line, _ := decoder.InputPos()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			// Drop the unfinished GPU, whose throttle reasons would be incomplete.
			p.card = nil
			return p.file.Errorf(line, "%w", err)
		}
		switch token := token.(type) {
		case xml.StartElement:
			path, text = append(path, readings.Key(token.Name.Local)), text[:0]
			if len(path) > maxDepth {
				return p.file.Errorf(line, "the XML is nested over the limit of %d levels", maxDepth)
			} else if len(path) == 2 && path[1] == "gpu" {
				p.beginGPU(line)
			}
		case xml.CharData:
			text = append(text, token...)
		case xml.EndElement:
			p.endElement(path, strings.TrimSpace(string(text)), line)
			path, text = path[:len(path)-1], text[:0]
		}
	}
}

func (p *report) endElement(path []string, text string, line int) {
	switch {
	case len(path) == 1:
		p.endGPU()
		p.count = 0
	case len(path) == 2 && path[1] == "timestamp":
		p.begin(text, line)
	case len(path) == 2:
		p.endGPU()
	case text != "":
		p.value(strings.Join(path[2:], ""), text, line)
	}
}

var gpuHeading = regexp.MustCompile(`^GPU [0-9A-Fa-f]+:[0-9A-Fa-f:.]+$`)

func (p *report) readText(r io.Reader) error {
	type heading struct {
		indent int
		path   string
	}
	var open []heading
	return ingest.Lines(r, p.file, p.sink, func(number int, raw []byte) {
		line := strings.TrimSpace(string(raw))
		if line == "" {
			return
		}
		if gpuHeading.MatchString(line) {
			p.beginGPU(number)
			p.place(gpus.PCI(line[len("GPU "):]))
			open = append(open[:0], heading{indent: -1})
			return
		}
		name, text, hasValue := strings.Cut(line, ": ")
		key, indent := readings.Key(name), strings.Index(string(raw), line)
		if key == "timestamp" {
			p.begin(strings.TrimSpace(text), number)
		}
		for len(open) > 0 && open[len(open)-1].indent >= indent {
			open = open[:len(open)-1]
		}
		if len(open) == 0 || len(open) > maxDepth || len(key) > 100 {
			return
		}
		key = open[len(open)-1].path + key
		if hasValue {
			p.value(key, strings.TrimSpace(text), number)
		} else {
			open = append(open, heading{indent, key})
		}
	})
}
