//go:build corpus

package sources

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// deviceFile is a corpus file of the GPU or network layer, as read, beside what its manifest expects.
type deviceFile struct {
	*testing.T
	ingest.Collected
	expect string
	checks int
}

func eachDeviceFile(t *testing.T, check func(f *deviceFile, name, format string, err error)) {
	folder := filepath.Join(os.Getenv("JOBWATCH_CORPUS"), "telemetry")
	manifest, err := os.ReadFile(filepath.Join(folder, "manifest.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(manifest)) {
		if cells := strings.Split(line, "\t"); regexp.MustCompile(`^(gpu/|network/|series/(rtx|single|v100))`).MatchString(line) {
			t.Run(cells[0], func(t *testing.T) {
				f := &deviceFile{T: t, expect: cells[len(cells)-1]}
				_, err := ReadPath(Settings{}, ingest.File{Name: filepath.Join(folder, cells[0])}, &f.Collected)
				check(f, cells[0], cells[1], err)
			})
		}
	}
}

// each calls check with the groups of every match in the expectation.
func (f *deviceFile) each(pattern string, check func(m []string)) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(f.expect, -1) {
		f.checks++
		check(m)
	}
}

// value checks one signal. Text that is no number must be absent.
func (f *deviceFile) value(e event.Event, signal event.Signal, text string, scale float64) {
	f.Helper()
	want := "-"
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		want = fmt.Sprint(number * scale)
	}
	ingesttest.WantValues(f.T, []event.Event{e}, e.Device, signal.String()+"="+want)
}

func (f *deviceFile) same(what string, got any, want string) {
	f.Helper()
	want = cmp.Or(want, "0")
	if fmt.Sprint(got) != want {
		f.Errorf("%s: got %v, want %s", what, got, want)
	}
}

func (f *deviceFile) count(signal event.Signal, wanted func(float64) bool) (n int) {
	for _, e := range f.Events {
		if value, ok := e.Values.Get(signal); ok && wanted(value) {
			n++
		}
	}
	return n
}

func (f *deviceFile) of(device string) event.Event {
	found := ingesttest.Of(f.Events, device)
	if len(found) == 0 {
		f.Fatalf("no device %s", device)
	}
	return found[0]
}

func (f *deviceFile) highest(device string, signal event.Signal) (highest float64) {
	for _, e := range f.Events {
		if value, _ := e.Values.Get(signal); device == "" || e.Device == device {
			highest = max(highest, value)
		}
	}
	return highest
}

func TestCorpusGPUAndNetworkValues(t *testing.T) {
	unread := regexp.MustCompile(`compute-apps|nvlink|fabricmanager|ibnetdiscover|netstat|perfquery -E|headerless|no header`)
	eachDeviceFile(t, func(f *deviceFile, name, format string, err error) {
		if unread.MatchString(format) {
			if !regexp.MustCompile(`does not read|none of the port counters`).MatchString(fmt.Sprint(err)) {
				f.Errorf("a format that is not read gave %v", err)
			}
			return
		}
		if err != nil {
			f.Fatal(err)
		}
		if len(f.Problems) > 0 && !strings.Contains(name, "ibpanic") && !strings.Contains(name, "xid-assorted") {
			f.Errorf("problems: %v", f.Problems)
		}
		f.checkKernelLog()
		if len(f.Events) > 0 {
			f.checkGPUs()
			f.checkNetwork()
		}
		if f.checks == 0 {
			f.Errorf("nothing was checked of %q", f.expect)
		}
	})
}

func (f *deviceFile) checkKernelLog() {
	f.each(`no Xid or SXid line`, func([]string) { f.same("events", len(f.Events), "0") })
	f.each(`(S?)Xid (\d+) x(\d+)`, func(m []string) {
		signal := map[string]event.Signal{"": event.GPUXid, "S": event.GPUSXid}[m[1]]
		f.same(m[0], f.count(signal, func(code float64) bool { return fmt.Sprint(code) == m[2] }), m[3])
	})
	f.each(`first device PCI:(\w+:\w+:\w+)\s`, func(m []string) { f.same("device", f.Events[0].Device, m[1]) })
}

func (f *deviceFile) checkGPUs() {
	cards := slices.DeleteFunc(slices.Clone(f.Events), func(e event.Event) bool { return e.Family() != event.FamilyGPU || strings.Contains(e.Device, ".") })
	if len(cards) == 0 {
		return
	}
	first, last := cards[0], cards[len(cards)-1]
	for _, c := range []struct {
		pattern string
		event   event.Event
		signal  event.Signal
		scale   float64
	}{
		{`POWER_USAGE, last \{.*\} = (\S+)`, last, event.GPUPower, 1},
		{`package_power, last = (\S+)`, last, event.GPUPower, 1},
		{`edge\) \(C\)" = "([\d.]+)`, first, event.GPUTemperature, 1},
		{`Power \(W\)" = "([\d.]+)`, first, event.GPUPower, 1},
		{`utilization.gpu \[%\] = ([^ ;]+)`, first, event.GPUUtilization, 0.01},
		{`temperature.gpu = (\d+)`, first, event.GPUTemperature, 1},
		{`power.draw \[W\] = (\S+)`, first, event.GPUPower, 1},
		{`first row: pwr (\d+)`, first, event.GPUPower, 1},
		{`, gtemp (\d+)`, first, event.GPUTemperature, 1},
		{`\d, mtemp (\d+)`, first, event.GPUMemoryTemperature, 1},
		{`, sm (\S+)`, first, event.GPUUtilization, 0.01},
		{`gpu_temp (\d+)`, last, event.GPUTemperature, 1},
		{`power_draw=([^ ,]+)`, last, event.GPUPower, 1},
		{`rows; (\d+) C to`, first, event.GPUTemperature, 1},
		{`last SM clock (\d+)`, last, event.GPUSMClock, 1},
	} {
		f.each(c.pattern, func(m []string) { f.value(c.event, c.signal, m[1], c.scale) })
	}
	// The manifest names this file's data clock, which is no signal. These are its system and memory clocks.
	f.each(`first: gpu_clock = 22`, func([]string) {
		ingesttest.WantValues(f.T, f.Events, "0", "gpu_sm_clock_mhz=132 gpu_memory_clock_mhz=900")
	})
	f.each(`(\d+) (?:card\(s\)|row\(s\)|data rows|rows|gpu element)|Attached GPUs (\d+)`, func(m []string) { f.same("GPUs", len(cards), m[1]+m[2]) })
	f.each(`(\d+) MIG devices`, func(m []string) { f.same("instances", len(f.Events)-len(cards), m[1]) })
	f.each(`GPU_I_ID="(\d+)"`, func(m []string) { f.of("0." + m[1]) })
	f.each(`last: ([^,]+), gpu_temp`, func(m []string) { f.same("model", last.Model, m[1]) })
	f.each(`reasons.active = (\w+)`, func(m []string) { f.value(first, event.GPUThrottleReasons, m[1]+"p0", 1) })
	f.each(`C to (\d+) C`, func(m []string) { f.value(last, event.GPUTemperature, m[1], 1) })
	f.each(`GPU 1 max gtemp (\d+), max mtemp (\d+)`, func(m []string) {
		f.same("highest", [2]float64{f.highest("1", event.GPUTemperature), f.highest("1", event.GPUMemoryTemperature)}, "["+m[1]+" "+m[2]+"]")
	})
	for pattern, signal := range map[string]event.Signal{`Current Temp ([\d C,]+)`: event.GPUTemperature, `minor_number order ([\d,]+)`: event.GPUMinor} {
		f.each(pattern, func(m []string) {
			for i, text := range regexp.MustCompile(`\d+`).FindAllString(m[1], -1) {
				f.value(f.of(strconv.Itoa(i)), signal, text, 1)
			}
		})
	}
	f.each(`active reasons: (\w+)`, func(m []string) {
		mask, _ := last.Values.Get(event.GPUThrottleReasons)
		f.same("reasons", mask, map[string]string{"gpu_idle": "1", "sw_power_cap": "4"}[m[1]])
	})
	f.each(`read Active \(count\): (.*)`, func(m []string) {
		for name, bit := range map[string]int{"Idle": 0x1, "SW Power Cap": 0x4, "HW Slowdown": 0x8, "SW Thermal Slowdown": 0x20, "HW Power Brake Slowdown": 0x80} {
			_, rest, _ := strings.Cut(m[1], name+" (")
			want, _, _ := strings.Cut(rest, ")")
			f.same(name, f.count(event.GPUThrottleReasons, func(mask float64) bool { return int(mask)&bit != 0 }), want)
		}
	})
}

func (f *deviceFile) checkNetwork() {
	first := f.Events[0]
	f.each(`tx_packets: (\d+)|OutSegs (\d+)`, func(m []string) { f.value(first, event.NetTransmitPackets, m[1]+m[2], 1) })
	f.each(`RetransSegs (\d+)`, func(m []string) { f.value(first, event.NetRetransmits, m[1], 1) })
	f.each(`(\d+) CAs`, func(m []string) { f.same("ports", len(f.Events), m[1]) })
	f.each(`contains an ibpanic`, func([]string) { ingesttest.WantProblems(f.T, f.Problems, "ibstat failed") })
	ports := map[string]int{}
	f.each(`(Active|Down)/\w+/(\d+) x(\d+)`, func(m []string) {
		n, _ := strconv.Atoi(m[3])
		ports[fmt.Sprintf("[{net_link_up %v} {net_link_rate_gbps %s}]", ingest.Flag(m[1] == "Active"), m[2])] += n
	})
	for values, want := range ports {
		others := slices.DeleteFunc(slices.Clone(f.Events), func(e event.Event) bool { return fmt.Sprint(e.Values) == values })
		f.same(values, len(f.Events)-len(others), strconv.Itoa(want))
	}
	f.each(`(\d+) port block\(s\); first: PortXmitData (\d+), PortXmitWait (\d+)`, func(m []string) {
		f.same("ports", len(f.Events), m[1])
		f.value(first, event.NetTransmitBytes, m[2], 4)
		f.value(first, event.NetTransmitWait, m[3], 1)
	})
	f.each(`transmitted_bytes_total, last \{device="(\w+)",port="(\d)"\} = (\S+)`, func(m []string) {
		f.value(f.of(m[1]+"/"+m[2]), event.NetTransmitBytes, m[3], 1)
	})
	f.each(`(\w+)/ports/(\d): state "4: ACTIVE", rate "(\d+)[^"]*", link_downed ([^,]+), port_xmit_wait (\w+)`, func(m []string) {
		port := f.of(m[1] + "/" + m[2])
		f.value(port, event.NetLinkUp, "1", 1)
		f.value(port, event.NetLinkRate, m[3], 1)
		for signal, text := range map[event.Signal]string{event.NetLinkDowned: m[4], event.NetTransmitWait: m[5]} {
			if text == "255" || text == "4294967295" {
				f.value(port, event.NetSaturated, "1", 1)
				text = "pinned"
			}
			f.value(port, signal, text, 1)
		}
	})
}

// headerless holds the first line that each kind of series without one needs, from the manifest's account of it.
var headerless = map[string]string{
	"headerless": "timestamp, index, power.draw, temperature.gpu, clocks.sm, utilization.gpu\n",
	"no header":  "timestamp, utilization.gpu, utilization.memory, memory.used, memory.free, temperature.gpu, power.draw\n",
}

func TestCorpusHealthyAndPowerCappedSeriesRaiseNothing(t *testing.T) {
	eachDeviceFile(t, func(f *deviceFile, name, format string, err error) {
		if !strings.HasPrefix(name, "series/") {
			return
		}
		for mark, header := range headerless {
			if content, _ := os.ReadFile(filepath.Join(os.Getenv("JOBWATCH_CORPUS"), "telemetry", name)); strings.Contains(format, mark) {
				_, err = Read(Settings{}, strings.NewReader(header+string(content)), ingest.File{Name: name}, &f.Collected)
			}
		}
		if err != nil || len(f.Problems) > 0 || len(f.Events) < 60 {
			f.Fatalf("%d events: %v %v", len(f.Events), err, f.Problems)
		}
		f.each(`max (\d+) C`, func(m []string) { f.same("highest temperature", f.highest("", event.GPUTemperature), m[1]) })
		var w deviceWatch
		for i, e := range f.Events {
			// Rows without a time are spread over two minutes, to be judged at all.
			w.observe(cmp.Or(e.Time, time.Unix(1772445600+int64(120*i/len(f.Events)), 0)), []event.Event{e})
		}
		for _, finding := range w.findings {
			if finding.Severity != event.Info {
				f.Errorf("%s: %s %s", finding.Kind, finding.Headline, finding.Summary)
			}
		}
	})
}

func TestCorpusSeriesOfOtherFormatsGiveNothing(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(os.Getenv("JOBWATCH_CORPUS"), "telemetry", "series", "*"))
	paths = slices.DeleteFunc(paths, func(path string) bool { return !regexp.MustCompile(`^(cpu|pai)-`).MatchString(filepath.Base(path)) })
	if len(paths) == 0 {
		t.Fatal("the corpus has no such series")
	}
	for _, path := range paths {
		var got ingest.Collected
		_, err := ReadPath(Settings{}, ingest.File{Name: path}, &got)
		if err != nil || len(got.Events) > 0 {
			t.Errorf("%s gave %d events and %v", path, len(got.Events), err)
		}
	}
}
