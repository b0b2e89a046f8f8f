package kernellog

import (
	"bytes"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

const (
	isoTime    = `\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?`
	syslogTime = `[A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d(?:\.\d+)?`
	ctime      = `[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d \d{4}`
)

var (
	// kernelLine matches the forms of /dev/kmsg, dmesg and its options, syslog and the journal, and bare driver lines.
	kernelLine = regexp.MustCompile(`^(?:\d+,\d+,\d+,[-c+][^;]*;|(?:<\d+>)?\[ *\d+\.\d{6}\] |kern +:\w+ *: |\[` + ctime + `\] |` +
		`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d,\d{6}[+-]\d\d:\d\d |.{0,120}\bkernel: |.{0,80}(?:NVRM: |nvidia-nvswitch\d))`)
	faultLine = regexp.MustCompile(`^.{0,160}(?:NVRM: Xid|SXid) \(`)
	// syslogTag finds the host and the program that wrote a line.
	syslogTag = regexp.MustCompile(`^\s*(?:` + isoTime + `|` + syslogTime + `|\[ *[\d.]+\]) ([A-Za-z0-9][\w.-]*) ([\w./-]+)(?:\[\d+\])?: `)
	anyTime   = regexp.MustCompile(isoTime + `|` + ctime + `|` + syslogTime)
)

// Format reads a saved kernel log. Syslog's times have no year, so each gets the latest year that keeps it from lying in the future.
func Format(now func() time.Time) ingest.Format {
	return ingest.Format{Name: "kernel log", Recognise: recognise, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
		return read(r, file, now(), sink)
	}}
}

func recognise(head []byte) bool {
	var all, kernel int
	for line := range bytes.Lines(head) {
		line = line[:min(len(line), 300)]
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		if faultLine.Match(line) {
			return true
		}
		all++
		if m, _, _ := match(line); m != nil || kernelLine.Match(line) || syslogTag.Match(line) && bytes.Contains(line, []byte("]: ")) {
			kernel++
		}
	}
	return kernel > 0 && 2*kernel >= all
}

func read(r io.Reader, file ingest.File, now time.Time, sink ingest.Sink) error {
	var p parser
	storms := aggregator{file: file}
	defer storms.flush(sink)
	others := troubles{file: file}
	defer others.release(time.Time{}, sink)
	timeOf := func(prefix []byte) time.Time { return timeIn(prefix, file.Location(), now) }
	return ingest.Lines(r, file, sink, func(number int, line []byte) {
		others.read(line, number, timeOf, sink)
		prefix, text := driverText(line)
		node, fromKernel := origin(prefix)
		if text == nil || !fromKernel {
			return
		}
		events, err := p.read(node, text, func() time.Time { return timeOf(prefix) })
		if err != nil {
			sink.Problem(file.Errorf(number, "%w", err))
		}
		for _, e := range events {
			storms.add(e, number, sink)
		}
	})
}

// origin reads the host of a syslog line. Any user can write to syslog, so only the kernel's lines are believed.
func origin(prefix []byte) (node string, fromKernel bool) {
	m := syslogTag.FindSubmatch(prefix)
	if m == nil {
		return "", true
	}
	return hostlist.Short(string(m[1])), string(m[2]) == "kernel"
}

// timeIn finds the date and time in a line's prefix. It is zero if there are only seconds since boot.
func timeIn(prefix []byte, zone *time.Location, now time.Time) time.Time {
	text := string(anyTime.Find(prefix))
	if text == "" {
		return time.Time{}
	}
	if text[0] <= '9' {
		text = strings.Replace(text, " ", "T", 1)
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", time.ANSIC} {
		if t, err := time.ParseInLocation(layout, text, zone); err == nil {
			return t
		}
	}
	t, err := time.ParseInLocation(time.Stamp, text, zone)
	if err != nil {
		return time.Time{}
	}
	if dated := t.AddDate(now.Year(), 0, 0); dated.Before(now.AddDate(0, 0, 1)) {
		return dated
	}
	return t.AddDate(now.Year()-1, 0, 0)
}
