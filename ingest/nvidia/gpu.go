package nvidia

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// units give the catalogue's unit as a fraction, so that 57% is exactly 0.57.
var units = map[string]struct{ times, over float64 }{
	"%": {1, 100}, "kib": {1 << 10, 1}, "mib": {1 << 20, 1}, "gib": {1 << 30, 1}, "mb": {1 << 20, 1},
	"kb/s": {1e3, 1}, "mb/s": {1e6, 1}, "us": {1, 1e6}, "mj": {1, 1e3}, "mw": {1, 1e3},
	"": {1, 1}, "w": {1, 1}, "c": {1, 1}, "°c": {1, 1}, "mhz": {1, 1}, "x": {1, 1},
}

// gpu gathers what an output says of one GPU.
type gpu struct {
	gpus.Card
	when     time.Time
	node     string
	readings []reading
	lost     bool
	mig      bool
}

type reading struct {
	alias
	value float64
}

// identify keeps the text if the key is one that names or describes the GPU.
func (g *gpu) identify(key, text string) {
	if blank(text) {
		text = ""
	}
	switch key {
	case "index", "gpu", "gpuindex":
		g.Index = text
	case "uuid", "gpuuuid":
		g.UUID = text
	case "name", "gpuname", "productname":
		g.Model = text
	case "pcibusid", "gpubusid", "pcipcibusid":
		g.PCI = cmp.Or(gpus.PCI(text), g.PCI)
	case "host", "hostname", "node":
		g.node = readings.ShortHost(text)
	case "migmodecurrent":
		g.mig = strings.EqualFold(text, "Enabled")
	}
}

// blank reports whether text is one of nvidia-smi's ways to say "no value".
func blank(text string) bool {
	lower := strings.ToLower(text)
	return text == "" || text == "-" || text[0] == '[' || lower == "n/a" || lower == "err!" || lower == "nan" ||
		slices.ContainsFunc([]string{"not supported", "deprecated", "unknown error", "permission", "requires reset", "is lost"},
			func(phrase string) bool { return strings.Contains(lower, phrase) })
}

// grouped matches a whole number to which a spreadsheet has added a thousands separator, such as 1,980.
var grouped = regexp.MustCompile(`^[1-9]\d?[., ]\d{3}$`)

func parseFloat(text string) (float64, error) { return strconv.ParseFloat(text, 64) }

// set takes a field's text. The unit, if the text has none, is the column's or else the field's own.
func (g *gpu) set(s alias, text, unit string, parse func(string) (float64, error)) error {
	if blank(text) {
		g.lost = g.lost || strings.Contains(text, "is lost")
		return nil
	}
	value, err := s.parse(strings.ToLower(text), unit, parse)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(g.readings, func(r reading) bool { return r.field == s.field })
	if i < 0 {
		g.readings = append(g.readings, reading{s, value})
	} else if s.rank < g.readings[i].rank {
		g.readings[i] = reading{s, value}
	}
	return nil
}

func (f *field) parse(text, unit string, parse func(string) (float64, error)) (float64, error) {
	switch {
	case f.bit != 0 && text == "active":
		return f.bit, nil
	case f.bit != 0 && text == "not active", text == "no":
		return 0, nil
	case text == "yes":
		return 1, nil
	case strings.HasPrefix(text, "0x"):
		if mask, err := strconv.ParseUint(text[2:], 16, 64); err == nil {
			return float64(mask), nil
		}
	}
	digits := strings.TrimRightFunc(text, func(r rune) bool { return r < '0' || r > '9' })
	scale, known := units[strings.ToLower(cmp.Or(strings.Trim(text[len(digits):], " ."), unit, f.unit))]
	if digits == "" || !known {
		return 0, fmt.Errorf("%.40q is not a number in a unit that nvidia-smi uses", text)
	}
	if (f.unit == "MHz" || f.unit == "MiB") && scale == units[strings.ToLower(f.unit)] && grouped.MatchString(digits) {
		digits = digits[:len(digits)-4] + digits[len(digits)-3:]
	}
	number, err := parse(digits)
	if number == -1 {
		// Scripts write -1 for "no value". It stays unscaled, so that readings.Emit recognises it.
		return number, err
	}
	return number * scale.times / scale.over, err
}

// take reads a value of a report or of dmon, which may name the GPU, be a reading, or be of no use.
func (g *gpu) take(key, text string) error {
	g.identify(key, text)
	if s, ok := aliases[key]; ok {
		return g.set(s, text, "", parseFloat)
	}
	return nil
}

func (g *gpu) emit(file ingest.File, line int, sink ingest.Sink) {
	e := event.Event{Time: g.when, Source: sourceName, Node: g.node, Device: g.Index, UUID: g.UUID, Model: g.Model}
	for _, r := range g.readings {
		if sofar, _ := e.Values.Get(r.signal); r.signal == event.GPUThrottleReasons && r.value >= 0 {
			e.Values.Set(r.signal, float64(uint64(sofar)|uint64(r.value)))
		} else {
			e.Values.Add(r.signal, r.value)
		}
	}
	if g.lost {
		e.Values.Set(event.GPUMissing, 1)
	}
	readings.Emit(e, file, line, sink)
}

// timeLayouts are nvidia-smi's own, and what scripts and spreadsheets make of them. A fraction of a second may follow.
var timeLayouts = []string{
	"2006/1/2 15:04:05", "2006-01-02 15:04:05", time.RFC3339, "2006-01-02T15:04:05", "2006-01-02 15:04:05Z07:00",
	"Mon Jan _2 15:04:05 2006", "20060102 15:04:05", "2.1.2006 15:04:05",
}

func parseTime(text string, zone *time.Location) (time.Time, error) {
	for _, layout := range timeLayouts {
		if t, err := time.ParseInLocation(layout, text, zone); err == nil {
			return t, nil
		}
	}
	if number, err := parseFloat(text); err == nil {
		for _, perSecond := range []float64{1, 1e3, 1e6, 1e9} {
			if seconds := number / perSecond; seconds >= 1e9 && seconds < 5e9 {
				return time.UnixMilli(int64(math.Round(seconds * 1e3))).UTC(), nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("the time %.40q is not in a form like 2026/03/02 10:00:00", text)
}
