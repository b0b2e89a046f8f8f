package metrics

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

// MaxLabels is far more than any exporter gives a series.
const MaxLabels = 256

var (
	typeLine   = regexp.MustCompile(`(?m)^# TYPE \w+ (counter|gauge|summary|histogram|untyped)\s*$`)
	sampleLine = regexp.MustCompile(`(?m)^[ \t]*((?:DCGM|dcgm|node|amd|gpu|pcie)_\w+)(?:\{.*\})?[ \t]+[-+\w.]+(?:[ \t]+[\d.]+)?\s*$`)
)

// Format reads an exporter's saved /metrics page, or several one after another.
func Format() ingest.Format {
	return ingest.Format{Name: "Prometheus text", Recognise: recognise, Read: read}
}

func recognise(head []byte) bool {
	for _, match := range sampleLine.FindAllSubmatch(head, -1) {
		// A training log can print "gpu_usage 93", but not with labels.
		if Reads(match[1]) && (bytes.Contains(match[0], []byte("{")) || !bytes.HasPrefix(match[1], []byte("gpu_"))) {
			return true
		}
	}
	return typeLine.Match(head)
}

func read(r io.Reader, file ingest.File, sink ingest.Sink) error {
	m := NewMapper()
	m.File = file
	seen := map[string]bool{}
	count, err := scanText(r, file, sink, func(line int, series []byte, labels Labels, s Sample) error {
		// Without timestamps, a repeated series is the only sign that the next page has begun.
		if s.Millis == 0 {
			if seen[string(series)] {
				m.Flush(sink)
				seen = map[string]bool{}
			}
			seen[string(series)] = true
		}
		m.line = line
		return m.Add(labels, s)
	})
	m.Flush(sink)
	if err == nil && count == 0 {
		return file.Errorf(0, "%w", errNoSeries)
	}
	return err
}

var errNoSeries = errors.New("no series here is one that jobwatch reads: it knows dcgm-exporter, AMD's device-metrics-exporter and node_exporter")

// scanText calls each with the samples that the Mapper reads, and counts them. The labels are valid until each returns.
// Unlike Prometheus's own parser it goes on after a bad line, and spends next to nothing on the other series.
func scanText(r io.Reader, file ingest.File, sink ingest.Sink, each func(line int, series []byte, labels Labels, s Sample) error) (count int, err error) {
	var labels Labels
	var refused error
	err = ingest.Lines(r, file, sink, func(number int, line []byte) {
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		if len(line) == 0 || line[0] == '#' || refused != nil {
			return
		}
		name := line[:nameLength(line)]
		if !Reads(name) {
			if last := line[bytes.LastIndexAny(line, " \t}")+1:]; len(name) == 0 || !isNumber(last) {
				sink.Problem(file.Errorf(number, "%.60q is not a sample", line))
			}
			return
		}
		text := string(line)
		var rest string
		var s Sample
		var bad error
		labels, rest, bad = parseLabels(append(labels[:0], Label{NameLabel, text[:len(name)]}), text[len(name):])
		if bad == nil {
			s, bad = parseSample(rest)
		}
		if bad != nil {
			sink.Problem(file.Errorf(number, "%s: %w", name, bad))
			return
		}
		count++
		if err := each(number, line[:len(line)-len(rest)], labels, s); err != nil {
			refused = file.Errorf(number, "%w", err)
		}
	})
	return count, errors.Join(err, refused)
}

func isNumber(text []byte) bool {
	_, err := strconv.ParseFloat(string(text), 64)
	return err == nil
}

func nameLength[Text string | []byte](text Text) int {
	for i := range len(text) {
		if c := text[i]; c != '_' && c != ':' && (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'z') {
			return i
		}
	}
	return len(text)
}

// parseLabels appends the labels in the braces that text may begin with, and returns what follows them.
func parseLabels(labels Labels, text string) (_ Labels, rest string, err error) {
	text, braced := strings.CutPrefix(strings.TrimLeft(text, " \t"), "{")
	for braced {
		text = strings.TrimLeft(text, " \t,")
		if rest, closed := strings.CutPrefix(text, "}"); closed {
			return labels, rest, nil
		}
		name := text[:nameLength(text)]
		value, assigned := strings.CutPrefix(text[len(name):], `="`)
		end := closingQuote(value)
		if name == "" || !assigned || end < 0 {
			return labels, "", fmt.Errorf("the labels break off at %.30q", text)
		}
		if len(labels) > MaxLabels {
			return labels, "", fmt.Errorf("over the limit of %d labels", MaxLabels)
		}
		value, text = value[:end], value[end+1:]
		if strings.Contains(value, `\`) {
			value = labelEscapes.Replace(value)
		}
		labels = append(labels, Label{name, value})
	}
	return labels, text, nil
}

var labelEscapes = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n")

func closingQuote(text string) int {
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i
		}
	}
	return -1
}

// A timestamp below secondsBelow is in OpenMetrics' seconds. As Prometheus's milliseconds it would be before 1973.
const secondsBelow = 1e11

func parseSample(text string) (Sample, error) {
	text, _, _ = strings.Cut(text, "#")
	value, stamp := strings.TrimSpace(text), ""
	if i := strings.IndexAny(value, " \t"); i >= 0 {
		value, stamp = value[:i], strings.TrimSpace(value[i:])
	}
	number, err := strconv.ParseFloat(value, 64)
	if err != nil {
		return Sample{}, fmt.Errorf("the value %.40q is not a number", value)
	}
	if stamp == "" {
		return Sample{Value: number}, nil
	}
	when, err := strconv.ParseFloat(stamp, 64)
	if err != nil || !(when >= 0 && when < 1e13) {
		return Sample{}, fmt.Errorf("%.40q is not a time", stamp)
	}
	if when < secondsBelow {
		when *= 1000
	}
	return Sample{int64(math.Round(when)), number}, nil
}
