// Package nvidia reads nvidia-smi: live, and its saved query CSV, XML, -q text and dmon output, and a bug report.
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
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

const sourceName = "nvidia-smi"

// field is one reading, under each name that nvidia-smi's outputs and versions give it. The fields of one signal are summed.
type field struct {
	signal event.Signal
	// unit is what a bare number is in.
	unit string
	// query lists the names for --query-gpu, best first.
	query string
	// others are dmon's columns, the paths in XML and -q text, and the columns of common NVML scripts.
	others string
	// bit is the throttle reason for which the field says Active or Not Active.
	bit float64
}

var fields = append([]field{
	{event.GPUUtilization, "%", "utilization.gpu", "sm utilization/gpu_util utilization/gpu util_gpu_percent gpu_util gpu_utilization", 0},
	{event.GPUMemoryBandwidth, "%", "utilization.memory", "mem utilization/memory_util utilization/memory util_mem_percent", 0},
	{event.GPUMemoryUsed, "MiB", "memory.used", "fb fb_memory_usage/used shared_fb_memory_usage/used mem_used_mb", 0},
	{event.GPUTemperature, "C", "temperature.gpu", "gtemp temp temperature/gpu_temp temperature/gpu_current_temp temperature_c", 0},
	{event.GPUMemoryTemperature, "C", "temperature.memory", "mtemp temperature/memory_temp temperature/memory_current_temp", 0},
	{event.GPUMaxTemperature, "C", "", under("temperature", "gpu_temp_max_gpu_threshold gpu_max_operating_temp"), 0},
	{event.GPUSlowdownTemperature, "C", "", under("temperature", "gpu_temp_slow_threshold gpu_slowdown_temp"), 0},
	{event.GPUTargetTemperature, "C", "", "temperature/gpu_target_temperature", 0},
	{event.GPUTemperatureMargin, "C", "temperature.gpu.tlimit", under("temperature", "gpu_temp_tlimit gpu_t.limit_temp"), 0},
	{event.GPUMaxMemoryTemperature, "C", "", under("temperature", "gpu_temp_max_mem_threshold memory_max_operating_temp"), 0},
	{event.GPUPower, "W", "power.draw power.draw.average power.draw.instant", "pwr power_draw_w " +
		under("gpu_power_readings power_readings", "power_draw average_power_draw instant_power_draw instantaneous_power_draw"), 0},
	{event.GPUPowerLimit, "W", "enforced.power.limit power.limit",
		under("gpu_power_readings power_readings", "current_power_limit gpu_ceiling_power_limit/current_power_limit enforced_power_limit power_limit"), 0},
	{event.GPUEnergy, "mJ", "", "total_energy_mj", 0},
	{event.GPUSMClock, "MHz", "clocks.current.sm clocks.sm clocks.current.graphics clocks.gr", "pclk clocks/sm_clock clocks/sm clock_sm_mhz", 0},
	{event.GPUMaxSMClock, "MHz", "clocks.max.sm clocks.max.graphics clocks.max.gr", "max_clocks/sm_clock max_clocks/sm clock_max_sm", 0},
	{event.GPUMemoryClock, "MHz", "clocks.current.memory clocks.mem", "mclk clocks/mem_clock clocks/memory clock_mem_mhz", 0},
	{event.GPUThrottleReasons, "", "clocks_event_reasons.active clocks_throttle_reasons.active", "", 0},
	{event.GPUThermalViolation, "us", "clocks_event_reasons_counters.sw_thermal_slowdown",
		under("clocks_event_reasons_counters", "clocks_event_reasons_counters_sw_therm_slowdown sw_thermal_slowdown"), 0},
	{event.GPUECCCorrected, "", "ecc.errors.corrected.volatile.total",
		"ecc_volatile_corrected " + under("ecc_errors/volatile", "single_bit/total dram_correctable"), 0},
	{event.GPUECCCorrected, "", "", "ecc_errors/volatile/sram_correctable", 0},
	{event.GPUECCUncorrected, "", "ecc.errors.uncorrected.volatile.total",
		"ecc_volatile_uncorrected " + under("ecc_errors/volatile", "double_bit/total dram_uncorrectable"), 0},
	{event.GPUECCUncorrected, "", "", under("ecc_errors/volatile", "sram_uncorrectable sram_uncorrectable_parity"), 0},
	{event.GPUECCUncorrected, "", "", "ecc_errors/volatile/sram_uncorrectable_secded", 0},
	{event.GPURemappedCorrectable, "", "remapped_rows.correctable", under("remapped_rows", "remapped_row_corr correctable_error"), 0},
	{event.GPURemappedUncorrectable, "", "remapped_rows.uncorrectable", under("remapped_rows", "remapped_row_unc uncorrectable_error"), 0},
	{event.GPURemapPending, "", "remapped_rows.pending", "remapped_rows/remapped_row_pending", 0},
	// Cards before Ampere retire pages instead.
	{event.GPURemapPending, "", "retired_pages.pending", under("retired_pages", "pending_blacklist pending_retirement pending_page_blacklist"), 0},
	{event.GPURecoveryAction, "", "gpu_recovery_action", "", 0},
	{event.GPURequiresReset, "", "reset_status.reset_required", "gpu_reset_status/reset_required", 0},
	{event.GPURemapFailed, "", "remapped_rows.failure", under("remapped_rows", "remapped_row_failure remapping_failure_occurred"), 0},
	{event.GPUPCIeThroughput, "MB/s", "", "rxpci pci/rx_util pci/rx_throughput", 0},
	{event.GPUPCIeThroughput, "MB/s", "", "txpci pci/tx_util pci/tx_throughput", 0},
	{event.GPUPCIeReplays, "", "", "pci/replay_counter pci/replays_since_reset", 0},
	{event.GPUPCIeWidth, "", "pcie.link.width.current", "pci/pci_gpu_link_info/link_widths/current_link_width pci/gpu_link_info/link_width/current", 0},
	{event.GPUPCIeMaxWidth, "", "pcie.link.width.max", "pci/pci_gpu_link_info/link_widths/max_link_width pci/gpu_link_info/link_width/max", 0},
	{event.GPUPCIeGeneration, "", "pcie.link.gen.gpucurrent pcie.link.gen.current",
		"pci/pci_gpu_link_info/pcie_gen/current_link_gen pci/gpu_link_info/pcie_generation/current", 0},
	{event.GPUMinor, "", "", "minor_number", 0},
}, throttleFields()...)

func throttleFields() []field {
	var all []field
	for names, bit := range map[string]float64{
		"gpu_idle idle": event.ThrottleIdle, "applications_clocks_setting": event.ThrottleApplicationClocks,
		"sw_power_cap": event.ThrottlePowerCap, "hw_slowdown": event.ThrottleHardwareSlowdown,
		"sync_boost": event.ThrottleSyncBoost, "sw_thermal_slowdown": event.ThrottleSoftwareThermal,
		"hw_thermal_slowdown": event.ThrottleHardwareThermal, "hw_power_brake_slowdown": event.ThrottlePowerBrake,
	} {
		const parents = "clocks_event_reasons clocks_throttle_reasons " +
			"clocks_event_reasons/clocks_event_reason clocks_throttle_reasons/clocks_throttle_reason"
		all = append(all, field{signal: event.GPUThrottleReasons, others: under(parents, names), bit: bit})
	}
	return all
}

// under puts each of the names under each of the parents.
func under(parents, names string) string {
	var paths []string
	for name := range strings.FieldsSeq(names) {
		for parent := range strings.FieldsSeq(parents) {
			paths = append(paths, parent+"/"+name)
		}
	}
	return strings.Join(paths, " ")
}

// alias is one of a field's names. Where an output has several, the lowest rank wins.
type alias struct {
	*field
	rank int
}

// aliases finds a field by the readings.Key of any of its names.
var aliases = func() map[string]alias {
	all := map[string]alias{}
	for i := range fields {
		for rank, name := range strings.Fields(fields[i].query + " " + fields[i].others) {
			all[readings.Key(name)] = alias{&fields[i], rank}
		}
	}
	return all
}()

// units give the catalogue's unit as a fraction, so that 57% is exactly 0.57.
var units = map[string]struct{ times, over float64 }{
	"%": {1, 100}, "kib": {1 << 10, 1}, "mib": {1 << 20, 1}, "gib": {1 << 30, 1}, "mb": {1 << 20, 1},
	"kb/s": {1e3, 1}, "mb/s": {1e6, 1}, "us": {1, 1e6}, "mj": {1, 1e3}, "mw": {1, 1e3},
	"ghz": {1e3, 1}, "ratio": {1, 1}, "b": {1, 1}, "": {1, 1}, "w": {1, 1}, "c": {1, 1}, "°c": {1, 1}, "mhz": {1, 1}, "x": {1, 1},
}

// gpu gathers what an output says of one GPU.
type gpu struct {
	gpus.Card
	when     time.Time
	node     string
	readings []reading
	lost     bool
	// broken is set when a value is replaced by the words "GPU requires reset".
	broken bool
	mig    bool
}

type reading struct {
	alias
	value float64
}

// numberedGPU matches an index as scripts and data frames write it: "GPU 2", "cuda:2" or "2.0".
var numberedGPU = regexp.MustCompile(`(?i)^(?:gpu|cuda)?[ :_]?(\d+)(?:\.0)?$`)

// identify keeps the text if the key is one that names or describes the GPU.
func (g *gpu) identify(key, text string) {
	if blank(text) {
		g.broken, text = g.broken || strings.Contains(text, requiresReset), ""
	}
	switch key {
	case "index", "gpu", "gpuindex":
		if strings.HasPrefix(text, "GPU-") {
			g.UUID = text
		} else if m := numberedGPU.FindStringSubmatch(text); m != nil {
			g.Index = m[1]
		} else {
			g.Index = text
		}
	case "uuid", "gpuuuid":
		g.UUID = text
	case "name", "gpuname", "productname":
		g.Model = text
	case "pcibusid", "gpubusid", "pcipcibusid":
		g.PCI = cmp.Or(gpus.PCI(text), g.PCI)
	case "host", "hostname", "node":
		g.node = hostlist.Short(text)
	case "migmodecurrent":
		g.mig = strings.EqualFold(text, "Enabled")
	}
}

const requiresReset = "requires reset"

// blank reports whether text is one of nvidia-smi's ways to say "no value".
func blank(text string) bool {
	lower := strings.ToLower(text)
	return text == "" || text == "-" || text[0] == '[' || lower == "n/a" || lower == "err!" || lower == "nan" ||
		slices.ContainsFunc([]string{"not supported", "deprecated", "unknown error", "permission", requiresReset, "is lost"},
			func(phrase string) bool { return strings.Contains(lower, phrase) })
}

// grouped matches a whole number to which a spreadsheet has added a thousands separator, such as 1,980.
var grouped = regexp.MustCompile(`^[1-9]\d?[., ]\d{3}$`)

func parseFloat(text string) (float64, error) { return strconv.ParseFloat(text, 64) }

// set takes a field's text. The unit, if the text has none, is the column's or else the field's own.
func (g *gpu) set(s alias, text, unit string, parse func(string) (float64, error)) error {
	if blank(text) {
		g.lost = g.lost || strings.Contains(text, "is lost")
		g.broken = g.broken || strings.Contains(text, requiresReset)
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

// recoveryActions are nvidia-smi's words for NVML's numbers.
var recoveryActions = []string{"none", "reset", "reboot", "drain p2p", "drain and reset", "recover imex domain"}

func (f *field) parse(text, unit string, parse func(string) (float64, error)) (float64, error) {
	switch action := slices.Index(recoveryActions, text); {
	case f.signal == event.GPURecoveryAction && action >= 0:
		return float64(action), nil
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
	if pending, _ := e.Values.Get(event.GPURemapPending); pending == 2 {
		e.Values.Set(event.GPURemapPending, 1) // A remap and a retirement are both pending.
	}
	if g.lost {
		e.Values.Set(event.GPUMissing, 1)
	}
	if g.broken {
		e.Values.Set(event.GPURequiresReset, 1)
	}
	readings.Emit(e, file, line, sink)
}

// timeLayouts are nvidia-smi's own, and what scripts and spreadsheets make of them. A fraction of a second may follow.
var timeLayouts = []string{
	"2006/1/2 15:04:05", "2006-01-02 15:04:05", time.RFC3339, "2006-01-02T15:04:05", "2006-01-02 15:04:05Z07:00",
	"Mon Jan _2 15:04:05 2006", "20060102 15:04:05", "2.1.2006 15:04:05", "2006-01-02_15:04:05", "2006-01-02_15-04-05", "20060102_150405",
	"2 Jan 2006 15:04:05",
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
