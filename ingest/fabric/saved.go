package fabric

import (
	"cmp"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// block is the part of a tool's output that describes one port, in lines of "name: value".
type block struct {
	source string
	file   ingest.File
	sink   ingest.Sink

	device, model string
	line          int
	port          port
	ports         int
}

// start emits the previous port's block, and begins one for device.
func (b *block) start(device string, line int) {
	if values := b.port.known(); b.device != "" && len(values) > 0 {
		b.ports++
		readings.Emit(event.Event{Source: b.source, Device: b.device, Model: b.model, Values: values}, b.file, b.line, b.sink)
	}
	b.device, b.line, b.port = device, line, port{}
}

// read calls each with every line, and with its parts before and after the first colon. If no port had a value, whenEmpty is the error.
func (b *block) read(r io.Reader, whenEmpty string, each func(number int, line, name, value string)) error {
	err := ingest.Lines(r, b.file, b.sink, func(number int, raw []byte) {
		line := strings.TrimSpace(string(raw))
		name, value, _ := strings.Cut(line, ":")
		each(number, line, strings.TrimSpace(name), strings.TrimLeft(value, ". \t"))
	})
	b.start("", 0)
	if err == nil && b.ports == 0 {
		return b.file.Errorf(0, "%s", whenEmpty)
	}
	return err
}

// count reads the value of a counter that is part of signal.
func (b *block) count(number int, name, value string, signal event.Signal) (uint64, bool) {
	raw, err := strconv.ParseUint(value, 10, 64)
	if err != nil {
		b.port.unknown = append(b.port.unknown, signal)
		b.sink.Problem(b.file.Errorf(number, "%s is %.40q, which is not a count", name, value))
	}
	return raw, err == nil
}

var (
	ibstatAdapter = regexp.MustCompile(`(?m)^\s*CA:? '([^']+)'\s*$`)
	ibstatusPort  = regexp.MustCompile(`(?m)^\s*Infiniband device '([^']+)' port (\d+) status`)
	ibstatPort    = regexp.MustCompile(`^Port (\d+):$`)
)

// IbstatFormat reads the output of ibstat and of ibstatus.
func IbstatFormat() ingest.Format {
	recognise := func(head []byte) bool { return ibstatAdapter.Match(head) || ibstatusPort.Match(head) }
	return ingest.Format{Name: "ibstat", Recognise: recognise, Read: readIbstat}
}

func readIbstat(r io.Reader, file ingest.File, sink ingest.Sink) error {
	b, adapter := block{source: "ibstat", file: file, sink: sink}, ""
	return b.read(r, "ibstat's output shows no port", func(number int, line, name, value string) {
		if m := ibstatAdapter.FindStringSubmatch(line); m != nil {
			b.start("", number)
			adapter, b.model = m[1], ""
		} else if m := ibstatPort.FindStringSubmatch(line); m != nil {
			b.start(adapter+"/"+m[1], number)
		} else if m := ibstatusPort.FindStringSubmatch(line); m != nil {
			b.start(m[1]+"/"+m[2], number)
		}
		switch strings.ToLower(name) {
		case "ca type":
			b.model = value
		case "state":
			b.port.values.Set(event.NetLinkUp, ingest.Flag(strings.Contains(strings.ToLower(value), "active")))
		case "rate":
			if gbps, _, ok := readings.Quantity(value); ok {
				b.port.values.Set(event.NetLinkRate, gbps)
			} else {
				sink.Problem(file.Errorf(number, "the rate is %.40q, which is not a number", value))
			}
		case "ibpanic", "ibwarn":
			sink.Problem(file.Errorf(number, "ibstat failed, so ports may be missing: %.200q", value))
		}
	})
}

var perfqueryHeader = regexp.MustCompile(`(?mi)^\s*# .*counters.*: (?:Lid (\d+)|DR path.*) port (\d+)`)

// PerfqueryFormat reads the output of perfquery. It names a port by its LID, as in "lid134/1".
func PerfqueryFormat() ingest.Format {
	return ingest.Format{Name: "perfquery", Recognise: perfqueryHeader.Match, Read: readPerfquery}
}

func readPerfquery(r io.Reader, file ingest.File, sink ingest.Sink) error {
	// Releases before 2011 had shorter names.
	older := map[string]string{
		"SymbolErrors": "SymbolError", "LinkRecovers": "LinkErrorRecovery", "XmtDiscards": "XmitDiscards",
		"XmtData": "XmitData", "XmtPkts": "XmitPkts", "XmtWait": "XmitWait",
	}
	counters := map[string]Counter{}
	for _, c := range Counters() {
		if c.perfquery != "" {
			counters[c.perfquery] = c
		}
	}
	b := block{source: "perfquery", file: file, sink: sink}
	const whenEmpty = "this perfquery output holds none of the port counters that jobwatch reads: save perfquery -x"
	return b.read(r, whenEmpty, func(number int, line, name, value string) {
		if m := perfqueryHeader.FindStringSubmatch(line); m != nil {
			b.start("lid"+m[1]+"/"+m[2], number)
		}
		short := strings.TrimSuffix(strings.TrimPrefix(name, "Port"), "Counter")
		if c, ok := counters[cmp.Or(older[short], short)]; ok {
			if raw, ok := b.count(number, name, value, c.Signal); ok {
				b.port.add(c, raw)
			}
		}
	})
}

var ethtoolCommand = regexp.MustCompile(`\bethtool\s+(?:-S|--statistics)\s+([\w.@-]+)`)

// EthtoolFormat reads the output of ethtool -S. That does not name the interface,
// so the name comes from the command if it was saved too, or else from the file.
func EthtoolFormat() ingest.Format {
	return ingest.Format{Name: "ethtool -S", Recognise: regexp.MustCompile(`(?m)^\s*(NIC statistics:|[rt]x_(prio\d|global)_pause\w*: *\d+\s*$)`).Match, Read: readEthtool}
}

func readEthtool(r io.Reader, file ingest.File, sink ingest.Sink) error {
	statistics := statisticsByName()
	for _, c := range interfaceCounters {
		// Some drivers list a total twice, so the larger is kept and not the sum.
		statistics[c.name] = Statistic{Signal: c.signal, Scale: 1, Largest: true}
		// RoCE bypasses the kernel, and shows only in mlx5's counters of the physical port.
		statistics[c.name+"_phy"] = statistics[c.name]
	}
	b, device := block{source: "ethtool", file: file, sink: sink}, cmp.Or(file.Job, "nic")
	return b.read(r, "this ethtool output holds none of the counters that jobwatch reads", func(number int, line, name, value string) {
		if s, ok := statistics[name]; ok {
			if b.device == "" {
				b.start(device, number) // grep has left the title out
			}
			if raw, ok := b.count(number, name, value, s.Signal); ok {
				s.addTo(&b.port.values, raw)
			}
		} else if name == "NIC statistics" {
			b.start(device, number)
		} else if m := ethtoolCommand.FindStringSubmatch(line); m != nil {
			device = m[1]
		}
	})
}
