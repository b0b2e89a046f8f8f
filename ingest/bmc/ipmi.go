package bmc

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	ipmiName = "ipmi"
	statuses = `ok|ns|na|[lu]?(?:nc|cr|nr)`
)

var (
	sensorRow = regexp.MustCompile(`(?m)^[^|\n]{1,40}\|[^|\n]*\| *(?:` + statuses + `) *(?:\||\r?$)|` +
		`^[^|\n]{1,40}\|[^|\n]*\| *(?:RPM|degrees C|Volts|Watts|discrete) *\|`)
	// csvRow is what ipmitool -c prints: a reading and its unit, or else a discrete sensor's number.
	csvRow    = regexp.MustCompile(`(?m)^[^,\n]{1,40},(-?[\d.]*,[A-Za-z ]*|[0-9A-F]{2}h),(?:` + statuses + `)(,|\r?$)`)
	dcmiLine  = regexp.MustCompile(`Instantaneous power reading:\s*(\d+) Watts`)
	freeIPMI  = regexp.MustCompile(`(?m)^ID +\| Name +\| Type |^ *[0-9a-f]+ \| \d\d/\d\d/\d+ \| \d\d:`)
	reading   = regexp.MustCompile(`^(-?\d+(?:[.,]\d+)?) (RPM|degrees [CF]|Watts|percent)`)
	fanName   = regexp.MustCompile(`(?i)fan`)
	wholeNode = regexp.MustCompile(`(?i)consum|avg|total|sys|meter|input|node|chassis`)
	// supplyName is a sensor of the "power supply" type, whose states are the standard's.
	supplyName  = regexp.MustCompile(`(?i)^(psu?|power supply)[ _]?\d*([ _]?stat(us)?)?$|^status[ _]psu?\d+$`)
	supplyFault = regexp.MustCompile(`(?i)failure detected|predictive failure(,|$)|AC lost|out-of-range`)
)

// The state bits of a power supply: presence, and then failure, predicted failure and three kinds of lost input.
const supplyPresent, supplyFaults = 0x01, 0x3e

// ipmiRow is a line of ipmitool's sdr, sdr elist or sensor.
type ipmiRow struct {
	name, status, reading string
	// entity is 10.N for power supply N. states is a discrete sensor's first byte of state bits, in hex.
	entity, states string
}

func splitRow(line string) (row ipmiRow, ok bool) {
	cells := strings.Split(line, "|")
	if len(cells) == 1 && csvRow.MatchString(line) {
		cells = strings.SplitN(line, ",", 5)
	}
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	switch len(cells) {
	case 3:
		row = ipmiRow{name: cells[0], reading: cells[1], status: cells[2]}
		// This form shows the raw reading. Only a sensor named for its status has the state bits there.
		if strings.Contains(strings.ToLower(row.name), "stat") {
			row.states = row.reading
		}
	case 4:
		row = ipmiRow{name: cells[0], reading: cells[1] + " " + cells[2], status: cells[3]}
	case 5:
		row = ipmiRow{name: cells[0], status: cells[2], entity: cells[3], reading: cells[4]}
	case 10:
		row = ipmiRow{name: cells[0], reading: cells[1] + " " + cells[2], status: cells[3], states: cells[3]}
	default:
		return row, false
	}
	// Some vendors call every supply just "Status".
	if number, isSupply := strings.CutPrefix(row.entity, "10."); isSupply && row.name == "Status" {
		row.name = "Power Supply " + number
	}
	return row, true
}

func (r ipmiRow) values() (values event.Values) {
	if r.status == "ns" || r.status == "na" {
		return nil
	}
	if match := reading.FindStringSubmatch(r.reading); match != nil {
		n, _ := strconv.ParseFloat(strings.Replace(match[1], ",", ".", 1), 64)
		working := ingest.Flag(!slices.Contains([]string{"cr", "nr", "lcr", "lnr"}, r.status))
		switch unit := match[2]; {
		case unit == "RPM":
			values = event.Values{{Signal: event.NodeFanSpeed, Number: n}, {Signal: event.NodeFanOK, Number: working}}
		case unit == "percent" && fanName.MatchString(r.name):
			values = event.Values{{Signal: event.NodeFanDuty, Number: n / 100}, {Signal: event.NodeFanOK, Number: working}}
		case unit == "degrees C":
			values.Set(temperature(r.name, false), n)
		case unit == "degrees F":
			values.Set(temperature(r.name, false), (n-32)/1.8)
		case unit == "Watts" && wholeNode.MatchString(r.name) && !partName.MatchString(r.name):
			values.Set(event.NodePower, n)
		}
	}
	if working, known := r.supply(); known {
		values.Set(event.NodePowerSupplyOK, ingest.Flag(working))
	}
	return values
}

// supply judges a power supply by its state bits. The status is no use: ipmitool says "ok" for any discrete sensor it can read.
func (r ipmiRow) supply() (working, known bool) {
	named := supplyName.MatchString(r.name)
	if !named && !strings.HasPrefix(r.entity, "10.") {
		return false, false
	}
	if hex, ok := strings.CutPrefix(r.states, "0x"); ok && len(hex) >= 2 {
		bits, _ := strconv.ParseUint(hex[:2], 16, 8)
		return bits&supplyFaults == 0, bits&supplyPresent != 0
	}
	faulty := supplyFault.MatchString(r.reading)
	return !faulty, faulty || strings.Contains(r.reading, "Presence detected")
}

func readIPMI(r io.Reader, file ingest.File, sink ingest.Sink) error {
	report := newSensors(ipmiName, sink)
	var first string
	var power event.Values
	flushPower := func() {
		newSensors(ipmiName, sink).emit("host", power)
		power = nil
	}
	defer flushPower()
	return ingest.Lines(r, file, sink, func(number int, raw []byte) {
		line := string(raw)
		if match := dcmiLine.FindStringSubmatch(line); match != nil {
			flushPower()
			if watts, _ := strconv.ParseFloat(match[1], 64); watts > 0 {
				power.Set(event.NodePower, watts)
			}
		} else if strings.HasSuffix(strings.TrimSpace(line), " deactivated") {
			power = nil
		} else if row, ok := splitRow(line); ok {
			// When the first sensor comes up again, the file's next report has begun.
			if row.name == first && len(report.seen) > 1 && report.seen[first] == 1 {
				report = newSensors(ipmiName, sink)
			}
			first = cmp.Or(first, row.name)
			report.emit(row.name, row.values())
		} else if strings.Contains(line, "|") && !strings.Contains(line, "ipmitool") {
			sink.Problem(file.Errorf(number, "a sensor's row has 3 to 5 columns, or 10"))
		}
	})
}

// IPMISettings configure the live IPMI source.
type IPMISettings struct {
	// Disabled turns the source off.
	Disabled bool `yaml:"disabled"`
	// Path is the program. By default ipmitool in PATH is used, by root on a node that has a controller.
	Path string `yaml:"path"`
	// Interval is the time between readings, one minute by default.
	Interval time.Duration `yaml:"interval"`
}

// IPMI asks the node's own controller through ipmitool.
func IPMI(s IPMISettings, host ingest.Host) ingest.Source {
	return tool.Source(ipmiName, cmp.Or(s.Interval, defaultInterval), func(ctx context.Context, sink ingest.Sink) error {
		controllers, _ := os.ReadDir(filepath.Join(host.Sys, "class/ipmi"))
		if s.Path == "" && (len(controllers) == 0 || os.Geteuid() != 0) {
			return ingest.ErrAbsent
		}
		path, err := tool.Find(s.Path, "ipmitool")
		if err != nil {
			return err
		}
		read := func(r io.Reader) error { return readIPMI(r, ingest.File{Name: "ipmitool"}, sink) }
		if _, err = (tool.Command{Path: path, Args: []string{"sdr", "elist"}}).Stream(ctx, read); err == nil {
			// Many controllers have no DCMI, so this failure is ignored.
			_, _ = tool.Command{Path: path, Args: []string{"dcmi", "power", "reading"}}.Stream(ctx, read)
		}
		return err
	})
}
