package fabric

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// TCPDevice is the device, and the source, of a host's TCP counters.
const TCPDevice = "tcp"

// TCPCounters maps the kernel's names for TCP's counters to their signals.
func TCPCounters() map[string]event.Signal {
	return map[string]event.Signal{
		"OutSegs": event.NetTransmitPackets, "InSegs": event.NetReceivePackets, "RetransSegs": event.NetRetransmits,
	}
}

// TCP is the source of the counters in a file like /proc/net/snmp.
func TCP(path string) ingest.Source {
	return tool.Source(TCPDevice, tool.EveryPoll, func(_ context.Context, sink ingest.Sink) error {
		f, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			return ingest.ErrAbsent
		}
		if err != nil {
			return err
		}
		defer f.Close()
		return readSNMP(f, ingest.File{Name: path}, sink)
	})
}

// SNMPFormat reads saved copies of /proc/net/snmp.
func SNMPFormat() ingest.Format {
	return ingest.Format{Name: "/proc/net/snmp", Recognise: regexp.MustCompile(`(?m)^\s*Tcp:\s.*\bRetransSegs\b`).Match, Read: readSNMP}
}

func readSNMP(r io.Reader, file ingest.File, sink ingest.Sink) error {
	var names []string
	signals, found := TCPCounters(), false
	err := ingest.Lines(r, file, sink, func(number int, line []byte) {
		rest, ok := strings.CutPrefix(strings.TrimSpace(string(line)), "Tcp:")
		if !ok {
			return
		}
		fields := strings.Fields(rest)
		if strings.Contains(rest, "RetransSegs") {
			names = fields
			return
		}
		found = true
		if len(fields) != len(names) {
			sink.Problem(file.Errorf(number, "%d TCP counters under %d names", len(fields), len(names)))
			return
		}
		e := event.Event{Source: TCPDevice, Device: TCPDevice}
		for i, name := range names {
			signal, wanted := signals[name]
			if count, err := strconv.ParseUint(fields[i], 10, 64); wanted && err == nil {
				e.Values.Set(signal, float64(count))
			} else if wanted {
				sink.Problem(file.Errorf(number, "%s is %.40q, which is not a count", name, fields[i]))
			}
		}
		readings.Emit(e, file, number, sink)
	})
	if err == nil && !found {
		return file.Errorf(0, "there is no line of TCP counters")
	}
	return err
}
