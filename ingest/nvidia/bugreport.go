package nvidia

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/ingest/kernellog"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// BugReportFormat reads what nvidia-bug-report.sh writes: its host and date, its kernel logs, and its nvidia-smi -q.
func BugReportFormat() ingest.Format {
	return ingest.Format{Name: "nvidia-bug-report", Recognise: regexp.MustCompile(`(?m)^Start of NVIDIA bug report log file`).Match, Read: readBugReport}
}

var (
	// partHeading begins a log among the kernel's messages, the dmesg, or the output of nvidia-smi -q.
	partHeading = regexp.MustCompile(`^(?:  (/var/log/\S+|journalctl)(?: -b -\d+)?:|(dmesg):|\S*(nvidia-smi) (?:--query|-q))$`)
	// partEnd is a rule, or the next command.
	partEnd    = regexp.MustCompile(`^(?:_{20}|\S*nvidia-(?:smi|debugdump) )`)
	driversGPU = regexp.MustCompile(`^\*\*\* /proc/driver/nvidia/\S*gpus/([0-9a-f:.]+)/information$`)
	dateLine   = regexp.MustCompile(`^Date: (\w{3} \w{3} +\d+ [\d:]{8}(?: [AP]M)?) \S+ (\d{4})$`)
)

// part is a stretch of a bug report that another reader knows.
type part struct {
	source string
	line   int
	text   []byte
	// thisBoot marks the journal of the boot in which the report was made.
	thisBoot bool
}

// reader gives the text at its own line numbers.
func (p *part) reader() io.Reader {
	return io.MultiReader(strings.NewReader(strings.Repeat("\n", p.line)), bytes.NewReader(p.text))
}

type bugReport struct {
	file ingest.File
	node string
	date time.Time
	// addresses are those of the GPUs that the driver knows, which include any that nvidia-smi has lost.
	addresses []string
	logs      []part
	query     part
}

// maxParts is well over the logs that the script looks for.
const maxParts = 32

func (b *bugReport) split(content []byte) {
	var open *part
	number, offset, start := 0, 0, 0
	for raw := range bytes.Lines(content) {
		line := bytes.TrimRight(raw, " \r\n")
		number, offset = number+1, offset+len(raw)
		if len(line) == 0 || len(line) > 200 && open == nil {
			continue
		}
		switch m := partHeading.FindSubmatch(line); {
		case m != nil && len(m[3]) > 0:
			b.query, open, start = part{line: number}, &b.query, offset
		case m != nil && len(b.logs) < maxParts:
			b.logs = append(b.logs, part{source: string(m[1]) + string(m[2]), line: number, thisBoot: bytes.HasSuffix(line, []byte("-b -0:"))})
			open, start = &b.logs[len(b.logs)-1], offset
		case partEnd.Match(line):
			open = nil
		case open != nil:
			open.text = content[start:offset]
		default:
			b.note(string(line))
		}
	}
	slices.Sort(b.addresses)
	b.addresses = slices.Compact(b.addresses)
}

// note takes what a line outside the parts says of the host.
func (b *bugReport) note(line string) {
	if rest, ok := strings.CutPrefix(line, "uname: Linux "); ok && b.node == "" {
		host, _, _ := strings.Cut(rest, " ")
		b.node = hostlist.Short(host)
	} else if m := driversGPU.FindStringSubmatch(line); m != nil && len(b.addresses) < maxCards {
		b.addresses = append(b.addresses, gpus.PCI(m[1]))
	} else if m := dateLine.FindStringSubmatch(line); m != nil && b.date.IsZero() {
		for _, layout := range []string{time.ANSIC, "Mon Jan _2 03:04:05 PM 2006"} {
			if date, err := time.ParseInLocation(layout, m[1]+" "+m[2], b.file.Location()); err == nil {
				b.date = date
			}
		}
	}
}

func readBugReport(r io.Reader, file ingest.File, sink ingest.Sink) error {
	content, err := ingest.Document(r, file)
	if err != nil {
		return err
	}
	b := bugReport{file: file}
	b.split(content)

	var samples ingest.Collected
	smi := report{file: file, sink: &samples, addresses: b.addresses, listed: len(b.addresses) > 0}
	err = smi.readText(b.query.reader())
	smi.endGPU()
	// The script's own date is in the user's language, and nvidia-smi's is not.
	b.date, b.addresses = cmp.Or(smi.when, b.date), smi.addresses
	for _, m := range lostLine.FindAllSubmatch(b.query.text, maxCards) {
		lost := gpu{when: b.date, lost: true, Card: gpus.Card{Index: gpus.PCI(string(m[1]))}}
		lost.emit(file, b.query.line, &samples)
	}
	readings.Forward(ingest.Collected{Problems: samples.Problems}, sink)

	events := append(b.kernelEvents(sink), samples.Events...)
	if len(events) == 0 && err == nil {
		return file.Errorf(0, "the bug report holds no GPU fault, and nvidia-smi listed no GPU in it")
	}
	if booted, ok := b.booted(); ok {
		events = append(events, event.Event{Time: booted, Source: sourceName, Device: "host", Values: event.Values{{Signal: event.NodeBootTime, Number: float64(booted.Unix())}}})
	}
	slices.SortStableFunc(events, func(x, y event.Event) int { return x.Time.Compare(y.Time) })
	for _, e := range events {
		if e.Node = b.node; e.Family() == event.FamilyGPU && slices.Contains(b.addresses, e.Device) {
			e.Device = strconv.Itoa(slices.Index(b.addresses, e.Device))
		}
		readings.Emit(e, file, 0, sink)
	}
	return err
}

var driverLoaded = regexp.MustCompile(`(?m)^(\w{3} [ \d]\d [\d:]{8}) \S+ kernel: NVRM: loading NVIDIA`)

// booted is when this boot loaded the driver, which is the evidence that earlier boots' faults have had a reboot.
func (b *bugReport) booted() (time.Time, bool) {
	i := slices.IndexFunc(b.logs, func(p part) bool { return p.thisBoot })
	if i < 0 || b.date.IsZero() {
		return time.Time{}, false
	}
	m := driverLoaded.FindSubmatch(b.logs[i].text)
	if m == nil {
		return time.Time{}, false
	}
	loaded, err := time.ParseInLocation(time.Stamp, string(m[1]), b.file.Location())
	if loaded = loaded.AddDate(b.date.Year(), 0, 0); loaded.After(b.date) {
		loaded = loaded.AddDate(-1, 0, 0)
	}
	return loaded, err == nil && event.NodeBootTime.Possible(float64(loaded.Unix()))
}

// message is one text of the kernel's, and sightings are its occurrences in one source.
type (
	message   struct{ device, text string }
	sightings struct {
		events []event.Event
		count  float64
	}
)

// kernelEvents reads each log. Syslog, the journal and dmesg repeat each other, so each message is taken from the one that has it most often.
func (b *bugReport) kernelEvents(sink ingest.Sink) (events []event.Event) {
	format := kernellog.Format(func() time.Time { return cmp.Or(b.date, time.Now()) })
	found := map[message]map[string]*sightings{}
	var order []message
	for _, log := range b.logs {
		var read ingest.Collected
		if err := format.Read(log.reader(), b.file, &read); err != nil {
			sink.Problem(err)
		}
		readings.Forward(ingest.Collected{Problems: read.Problems}, sink)
		for _, e := range read.Events {
			m := message{e.Device, e.Text}
			if found[m] == nil {
				found[m], order = map[string]*sightings{}, append(order, m)
			}
			s := cmp.Or(found[m][log.source], &sightings{})
			repeats, _ := e.Values.Get(event.GPUXidRepeats)
			s.events, s.count, found[m][log.source] = append(s.events, e), s.count+max(repeats, 1), s
		}
	}
	for _, m := range order {
		var best *sightings
		for _, source := range slices.Sorted(maps.Keys(found[m])) {
			if s := found[m][source]; best == nil || s.count > best.count || s.count == best.count && best.events[0].Time.IsZero() {
				best = s
			}
		}
		events = append(events, b.dated(best.events)...)
	}
	return events
}

// dated gives the report's date to the GPU faults that only dmesg has, which are of this boot. Its other messages may be long past.
func (b *bugReport) dated(events []event.Event) (kept []event.Event) {
	for _, e := range events {
		if !e.Time.IsZero() || e.Family() == event.FamilyGPU {
			e.Time = cmp.Or(e.Time, b.date)
			kept = append(kept, e)
		}
	}
	return kept
}
