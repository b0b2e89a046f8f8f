// Package readings holds what the readers of devices share: how a reading becomes an event, and what a node is called.
package readings

import (
	"bytes"
	"cmp"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/transform"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Emit sends a device's event without its impossible values, each of which is reported as a problem.
// An event with no value left is not sent.
func Emit(e event.Event, file ingest.File, line int, sink ingest.Sink) {
	e.Type = event.TypeDevice
	e.Values = slices.DeleteFunc(e.Values, func(v event.Value) bool {
		if v.Signal.Possible(v.Number) {
			return false
		}
		// Tools print 0 or -1 for a sensor that the model lacks, which is a blank and no fault.
		if v.Number != 0 && v.Number != -1 {
			sink.Problem(file.Errorf(line, "%s of device %.60q cannot be %s, and is left out",
				v.Signal, e.Device, strconv.FormatFloat(v.Number, 'g', 12, 64)))
		}
		return true
	})
	if len(e.Values) == 0 {
		return
	}
	slices.SortFunc(e.Values, func(a, b event.Value) int { return cmp.Compare(a.Signal, b.Signal) })
	if err := e.Validate(); err != nil {
		sink.Problem(file.Errorf(line, "%w", err))
		return
	}
	sink.Emit(e)
}

// EmitPossible is Emit for counters that the kernel or a controller gives, whose impossible values are dropped in silence.
func EmitPossible(e event.Event, sink ingest.Sink) {
	e.Type, e.Values = event.TypeDevice, e.Values.Possible()
	if len(e.Values) > 0 {
		sink.Emit(e)
	}
}

// Forward passes what was collected on to another sink.
func Forward(found ingest.Collected, sink ingest.Sink) {
	for _, problem := range found.Problems {
		sink.Problem(problem)
	}
	for _, e := range found.Events {
		sink.Emit(e)
	}
}

// ToSeconds divides a file system's total times, which were summed in a smaller unit to keep them exact.
func ToSeconds(values event.Values, perSecond float64) {
	for i, v := range values {
		if v.Signal == event.FSMetadataSeconds || v.Signal == event.FSReadSeconds || v.Signal == event.FSWriteSeconds {
			values[i].Number /= perSecond
		}
	}
}

// Quantity splits text such as "631.95 W" or "16x" into its number and its unit.
func Quantity(text string) (number float64, unit string, ok bool) {
	text = strings.TrimSpace(text)
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		return number, "", true
	}
	end := strings.IndexFunc(text, func(r rune) bool { return !strings.ContainsRune("0123456789.-", r) })
	if end <= 0 {
		return 0, "", false
	}
	number, err := strconv.ParseFloat(text[:end], 64)
	return number, strings.TrimSpace(text[end:]), err == nil
}

// Key keeps the letters and digits of a name, in lower case, so that its spellings in different versions of a tool compare equal.
func Key(name string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r >= 'A' && r <= 'Z':
			return r - 'A' + 'a'
		case r >= 'a' && r <= 'z', r >= '0' && r <= '9':
			return r
		}
		return -1
	}, name)
}

// Plain wraps a format so that it also reads text with colour codes, no-break spaces or bare carriage returns,
// as copied from a terminal, a web page or an old Mac.
func Plain(format ingest.Format) ingest.Format {
	return ingest.Format{
		Name: format.Name,
		Recognise: func(head []byte) bool {
			plain, _, _ := transform.Bytes(plainText{}, head)
			return format.Recognise(plain)
		},
		Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			return format.Read(transform.NewReader(r, plainText{}), file, sink)
		},
	}
}

// longestCode is more than the length of a colour code.
const longestCode = 32

var colourCode = regexp.MustCompile(`^\x1b\[[0-9;]{0,24}[mK]`)

type plainText struct{ transform.NopResetter }

func (plainText) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	for read < len(src) {
		if written == len(dst) {
			return written, read, transform.ErrShortDst
		}
		c, rest, width := src[read], src[read:], 1
		if c == '\r' || c == '\x1b' || c == "\u00a0"[0] {
			if len(rest) < longestCode && !atEOF {
				return written, read, transform.ErrShortSrc
			}
			switch {
			case c == '\r' && !bytes.HasPrefix(rest, []byte("\r\n")):
				c = '\n'
			case bytes.HasPrefix(rest, []byte("\u00a0")):
				c, width = ' ', len("\u00a0")
			case c == '\x1b' && colourCode.Match(rest):
				read += len(colourCode.Find(rest))
				continue
			}
		}
		dst[written] = c
		written, read = written+1, read+width
	}
	return written, read, nil
}
