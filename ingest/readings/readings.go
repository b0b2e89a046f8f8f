// Package readings holds what the readers of devices share: how a reading becomes an event, and what a node is called.
package readings

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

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

// ShortHost drops a host name's domain, as schedulers do. An address stays whole.
func ShortHost(host string) string {
	if _, err := netip.ParseAddr(host); err == nil {
		return host
	}
	short, _, _ := strings.Cut(host, ".")
	return short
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
