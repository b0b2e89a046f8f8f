// Package hostload reads how busy a node's CPUs and memory are, which is the evidence for a starved data loader, and when it booted.
package hostload

import (
	"io"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Name is the source's name.
const Name = "host"

// ticksPerSecond is USER_HZ, which is the same on every architecture that has GPUs.
const ticksPerSecond = 100

var firstLine = regexp.MustCompile(`\A(.*\n){0,3}(MemTotal: +\d+ kB|cpu  \d+ \d+ \d+ \d+|some avg10=)`)

// Format reads a saved stat, meminfo or pressure file.
func Format() ingest.Format {
	return ingest.Format{Name: "/proc load", Recognise: firstLine.Match, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
		l := load{sink: sink}
		defer l.emit()
		return l.read(r, file)
	}}
}

// Tree reads /proc into one event.
func Tree() ingest.Tree {
	return ingest.Tree{Name: "/proc load", Read: func(root fs.FS, folder ingest.File, sink ingest.Sink) error {
		l := load{sink: sink}
		for _, pattern := range []string{"stat", "meminfo", "pressure/*"} {
			for _, name := range ingest.Locate(root, "proc", pattern) {
				// A kernel that was booted without pressure accounting has the files, and refuses to read them.
				_ = ingest.ReadIn(root, name, folder, l.read)
			}
		}
		found := l.emit()
		if !found {
			return ingest.ErrAbsent
		}
		return nil
	}}
}

type load struct {
	sink ingest.Sink

	values          event.Values
	busyTicks, cpus float64
	// memory and available are in kB. hasAvailable tells an available of zero from none.
	memory, available float64
	hasAvailable      bool
}

func (l *load) read(r io.Reader, file ingest.File) error {
	return ingest.Lines(r, file, l.sink, func(number int, line []byte) {
		key, rest, _ := strings.Cut(string(line), " ")
		count := func(text string) (float64, bool) {
			n, err := strconv.ParseUint(text, 10, 64)
			if err != nil {
				l.sink.Problem(file.Errorf(number, "%.30q is not a count", text))
			}
			return float64(n), err == nil
		}
		switch key {
		case "MemTotal:":
			if l.memory > 0 {
				l.emit()
			}
			l.memory, _ = count(strings.Trim(rest, " kB"))
		case "MemAvailable:":
			l.available, l.hasAvailable = count(strings.Trim(rest, " kB"))
		case "cpu":
			if l.cpus > 0 {
				l.emit()
			}
			l.busyTicks = busyTicks(strings.Fields(rest), count)
		case "btime":
			if booted, ok := count(strings.TrimSpace(rest)); ok {
				l.values.Set(event.NodeBootTime, booted)
			}
		case "some":
			signal, known := pressureOf(file.Name)
			_, total, _ := strings.Cut(rest, "total=")
			if micros, ok := count(strings.TrimSpace(total)); ok && known {
				l.values.Set(signal, micros/1e6)
			} else if ok && path.Base(file.Name) != "irq" {
				l.sink.Problem(file.Errorf(number, "only a pressure file's name says what it measures: put cpu, memory or io in it"))
			}
		default:
			if strings.HasPrefix(key, "cpu") {
				l.cpus++
			}
		}
	})
}

// busyTicks sums user, nice, system, irq, softirq and steal. Guests are part of user.
func busyTicks(columns []string, count func(string) (float64, bool)) (sum float64) {
	const idle, iowait, guest = 3, 4, 8
	for i, column := range columns[:min(len(columns), guest)] {
		ticks, ok := count(column)
		if !ok {
			return 0
		}
		if i != idle && i != iowait {
			sum += ticks
		}
	}
	return sum
}

var pressures = map[string]event.Signal{"cpu": event.NodeCPUPressure, "memory": event.NodeMemoryPressure, "io": event.NodeIOPressure}

func pressureOf(file string) (event.Signal, bool) {
	for word := range strings.FieldsFuncSeq(path.Base(file), func(r rune) bool { return r < 'a' || r > 'z' }) {
		if signal, ok := pressures[word]; ok {
			return signal, true
		}
	}
	return 0, false
}

// emit sends what has been read, if there is anything, and starts afresh.
func (l *load) emit() bool {
	values := l.values
	if l.busyTicks > 0 && l.cpus > 0 {
		values.Set(event.NodeCPUBusy, l.busyTicks/ticksPerSecond/l.cpus)
	}
	if l.hasAvailable && l.memory > 0 {
		values.Set(event.NodeMemoryAvailable, l.available/l.memory)
	}
	*l = load{sink: l.sink}
	readings.EmitPossible(event.Event{Source: Name, Device: "host", Values: values}, l.sink)
	return len(values.Possible()) > 0
}
