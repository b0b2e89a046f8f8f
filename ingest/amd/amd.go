// Package amd reads the saved JSON of AMD's rocm-smi and amd-smi.
package amd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var (
	rocmSMI = regexp.MustCompile(`"card\d+"\s*:\s*\{`)
	amdSMI  = regexp.MustCompile(`"(gfx_activity|socket_power|hotspot|hotspot_temperature|used_vram|power_usage|total_correctable_count|slowdown_hotspot_temperature)"`)
	amdGPU  = regexp.MustCompile(`"gpu"\s*:\s*\d`)
	opening = regexp.MustCompile(`(?m)^\s*(\{\s*"|\[\s*\{)`)
)

// Format reads rocm-smi --json, and amd-smi metric, monitor or static --json.
func Format() ingest.Format {
	recognise := func(head []byte) bool {
		return opening.Match(head) && (rocmSMI.Match(head) || amdSMI.Match(head) && amdGPU.Match(head))
	}
	return ingest.Format{Name: "AMD SMI JSON", Recognise: recognise, Read: read}
}

func read(r io.Reader, file ingest.File, sink ingest.Sink) error {
	content, err := ingest.Document(r, file)
	if err != nil {
		return err
	}
	found, offset, line := 0, 0, 1
	// The tools print warnings before their JSON, and a file saved in a loop holds several documents.
	for at := opening.FindSubmatchIndex(content); at != nil; at = opening.FindSubmatchIndex(content[offset:]) {
		start := offset + at[2]
		line += bytes.Count(content[offset:start], []byte("\n"))
		decoder := json.NewDecoder(bytes.NewReader(content[start:]))
		var document any
		if err := decoder.Decode(&document); err != nil {
			broken := len(content)
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				broken = min(broken, start+int(syntax.Offset))
			}
			return file.Errorf(line+bytes.Count(content[start:broken], []byte("\n")), "the JSON is broken: %w", err)
		}
		eachGPU(document, func(source, index string, gpu map[string]any) {
			if e := eventOf(source, index, gpu); len(e.Values) > 0 {
				found++
				readings.Emit(e, file, line, sink)
			}
		})
		offset = start + int(decoder.InputOffset())
		line += bytes.Count(content[start:offset], []byte("\n"))
	}
	if found == 0 {
		return file.Errorf(0, "the JSON holds no GPU readings: save rocm-smi -a --json, or amd-smi metric --json")
	}
	return nil
}

// eachGPU finds each GPU's object, however deep the tool's release nests it.
func eachGPU(value any, each func(source, index string, gpu map[string]any)) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			eachGPU(item, each)
		}
	case map[string]any:
		if index, ok := value["gpu"].(float64); ok {
			each("amd-smi", strconv.Itoa(int(index)), value)
			return
		}
		shortFirst := func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }
		for _, name := range slices.SortedFunc(maps.Keys(value), shortFirst) {
			if gpu, ok := value[name].(map[string]any); ok && strings.HasPrefix(name, "card") {
				each("rocm-smi", strings.TrimPrefix(name, "card"), gpu)
			} else {
				eachGPU(value[name], each)
			}
		}
	}
}

// fields lists each signal's JSON paths in order of preference, flattened by readings.Key: rocm-smi's, then amd-smi's.
var fields = []struct {
	signal      event.Signal
	times, over float64
	keys        string
}{
	{event.GPUUtilization, 1, 100, "gpuuse usagegfxactivity usagegfxusage gfx gfxutil"},
	{event.GPUMemoryBandwidth, 1, 100, "gpumemoryreadwriteactivity gpumemoryuse usageumcactivity usagememusage mem memutil"},
	{event.GPUMemoryUsed, 1, 1, "vramtotalusedmemoryb"},
	{event.GPUMemoryUsed, 1 << 20, 1, "memusageusedvram fbusageusedvram"},
	{event.GPUTemperature, 1, 1, "temperaturesensoredgec temperaturesensorjunctionc temperatureedge temperaturehotspot hotspottemperature"},
	{event.GPUMemoryTemperature, 1, 1, "temperaturesensormemoryc temperaturemem memorytemperature"},
	// The limit is that of the sensor which is read: a card without an edge sensor gives no limit for one.
	{event.GPUMaxTemperature, 1, 1, "limitslowdownedgetemperature limitslowdownhotspottemperature"},
	{event.GPUMaxMemoryTemperature, 1, 1, "limitslowdownvramtemperature"},
	{event.GPUPower, 1, 1, "averagegraphicspackagepowerw currentsocketgraphicspackagepowerw powersocketpower poweraveragesocketpower powercurrentpower powerusage"},
	{event.GPUPowerLimit, 1, 1, "maxgraphicspackagepowerw powerpowerlimit maxpower limitsocketpower limitppt0socketpowerlimit"},
	{event.GPUEnergy, 1, 1e6, "accumulatedenergyuj"},
	{event.GPUEnergy, 1, 1, "energytotalenergyconsumption"},
	{event.GPUSMClock, 1, 1, "sclkclockspeed clockgfx0clk clockgfxclk clockgfxcurclk gfxclk gfxclock"},
	{event.GPUMaxSMClock, 1, 1, "clockgfx0maxclk clockgfxmaxclk"},
	{event.GPUMemoryClock, 1, 1, "mclkclockspeed clockmem0clk clockmemclk clockmemcurclk memclock"},
	{event.GPUECCCorrected, 1, 1, "ecctotalcorrectablecount ecccorrectable singlebitecc"},
	{event.GPUECCUncorrected, 1, 1, "ecctotaluncorrectablecount eccuncorrectable doublebitecc"},
	{event.GPUPCIeReplays, 1, 1, "pciereplaycount pciereplay"},
	{event.GPUPCIeWidth, 1, 1, "pciewidth pciecurrentlanes"},
	{event.GPUPCIeMaxWidth, 1, 1, "busmaxpciewidth busmaxpcielanes"},
}

// violations map the limits of an MI300 to NVML's throttle reasons.
var violations = map[string]int{
	"ppt": event.ThrottlePowerCap, "prochot": event.ThrottleHardwareThermal, "socketthermal": event.ThrottleSoftwareThermal,
	"vrthermal": event.ThrottleSoftwareThermal, "hbmthermal": event.ThrottleSoftwareThermal,
}

func eventOf(source, index string, gpu map[string]any) event.Event {
	texts := map[string]string{}
	flatten("", gpu, texts)
	e := event.Event{Source: source, Device: index, Model: cmp.Or(texts["cardseries"], texts["asicmarketname"])}
	if seconds, _, ok := readings.Quantity(texts["timestamp"]); ok && seconds > 1e9 && seconds < 5e9 {
		e.Time = time.Unix(int64(seconds), 0).UTC()
	}
	for _, f := range fields {
		for key := range strings.FieldsSeq(f.keys) {
			number, _, ok := readings.Quantity(strings.Trim(texts[key], "()"))
			if _, taken := e.Values.Get(f.signal); ok && !taken {
				e.Values.Set(f.signal, number*f.times/f.over)
			}
		}
	}
	for limit, bit := range violations {
		if status, ok := texts["throttle"+limit+"violationstatus"]; ok {
			mask, _ := e.Values.Get(event.GPUThrottleReasons)
			if status == "ACTIVE" {
				mask = float64(int(mask) | bit)
			}
			e.Values.Set(event.GPUThrottleReasons, mask)
		}
	}
	return e
}

// maxKey is longer than any path that is read, and bounds the work on deep nesting.
const maxKey = 80

// flatten puts every value under its path. A {"value", "unit"} pair is one value, and N/A is none.
func flatten(key string, value any, into map[string]string) {
	switch value := value.(type) {
	case float64:
		into[key] = strconv.FormatFloat(value, 'f', -1, 64)
	case string:
		if value != "N/A" {
			into[key] = value
		}
	case map[string]any:
		if inner, ok := value["value"]; ok {
			flatten(key, inner, into)
			return
		}
		for name, inner := range value {
			if path := key + readings.Key(name); len(path) <= maxKey {
				flatten(path, inner, into)
			}
		}
	}
}
