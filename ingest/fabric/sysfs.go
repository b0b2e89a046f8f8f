package fabric

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const infiniBandName = "infiniband"

// InfiniBand is the source of the InfiniBand, RoCE and Omni-Path ports under a folder like /sys/class/infiniband.
func InfiniBand(folder string) ingest.Source {
	return portTree("*/ports/*").Live(infiniBandName, folder)
}

// InfiniBandTree reads a copy of sysfs that starts at any level from / down to one port's folder.
func InfiniBandTree() ingest.Tree {
	return portTree("sys/class/infiniband/*/ports/*", "class/infiniband/*/ports/*", "infiniband/*/ports/*", "*/ports/*", "ports/*", "[0-9]*", ".")
}

func portTree(patterns ...string) ingest.Tree {
	return ingest.Tree{Name: "InfiniBand sysfs", Read: func(root fs.FS, file ingest.File, sink ingest.Sink) error {
		return readPorts(root, patterns, file, sink)
	}}
}

// portFiles tell a port's folder from any other.
var portFiles = []string{"rate", "phys_state", "counters", "hw_counters"}

// readPorts reads the ports under the first pattern that matches any.
func readPorts(root fs.FS, patterns []string, file ingest.File, sink ingest.Sink) error {
	base, err := filepath.Abs(file.Name)
	if err != nil {
		return file.Errorf(0, "%w", err)
	}
	counters := Counters()
	for _, pattern := range patterns {
		folders, _ := fs.Glob(root, pattern)
		found := false
		for _, folder := range folders {
			if !slices.ContainsFunc(portFiles, func(name string) bool { return exists(root, folder, name) }) {
				continue
			}
			found = true
			full := filepath.Join(base, folder)
			adapter := filepath.Base(filepath.Dir(filepath.Dir(full)))
			portFile := ingest.File{Name: filepath.Join(file.Name, folder)}
			e := event.Event{Source: infiniBandName, Device: adapter + "/" + filepath.Base(full)}
			e.Model, _ = readText(root, path.Dir(path.Dir(folder)), "hca_type")
			e.Values = readPort(root, folder, counters, portFile, sink)
			if index, ok := interfaceOf(root, folder, full); ok {
				e.Values.Set(event.NetInterface, index)
			}
			readings.Emit(e, portFile, 0, sink)
		}
		if found {
			return nil
		}
	}
	return ingest.ErrAbsent
}

func readPort(root fs.FS, folder string, counters []Counter, file ingest.File, sink ingest.Sink) event.Values {
	var p port
	if state, err := readText(root, folder, "state"); err == nil && state != "" {
		p.values.Set(event.NetLinkUp, ingest.Flag(strings.Contains(strings.ToUpper(state), "ACTIVE")))
	}
	rate, _ := readText(root, folder, "rate")
	if gbps, _, ok := readings.Quantity(rate); ok {
		p.values.Set(event.NetLinkRate, gbps)
	}
	for _, c := range counters {
		text, err := readText(root, folder, c.file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		raw, notNumber := strconv.ParseUint(text, 10, 64)
		if notNumber == nil && c.bits == 32 && c.Pinned(float64(raw)*c.scale) {
			// Older drivers keep the wide counters in a folder of their own.
			if wide, err := readText(root, folder, "counters_ext/"+path.Base(c.file)+"_64"); err == nil {
				raw, notNumber = strconv.ParseUint(wide, 10, 64)
			}
		}
		if notNumber == nil {
			p.add(c, raw)
			continue
		}
		// A driver that lacks the counter fails the read, or says N/A.
		p.unknown = append(p.unknown, c.Signal)
		if err == nil && !strings.HasPrefix(text, "N/A") {
			sink.Problem(file.Errorf(0, "%s holds %.40q, which is not a count", c.file, text))
		}
	}
	values := p.known()
	for _, c := range driverCounters {
		if _, known := values.Get(c.signal); !known {
			if count, ok := readCount(root, folder, "hw_counters/"+c.file); ok {
				values.Set(c.signal, count)
			}
		}
	}
	return values
}

// interfaceOf finds the index of the Ethernet interface that a RoCE port shares its cable with. The port's first address names it.
func interfaceOf(root fs.FS, folder, fullPath string) (float64, bool) {
	name, err := readText(root, folder, "gid_attrs/ndevs/0")
	if err != nil || name == "" {
		return 0, false
	}
	return readCount(os.DirFS(filepath.Join(fullPath, "../../../../net")), name, "ifindex")
}

func exists(root fs.FS, folder, name string) bool {
	_, err := fs.Stat(root, path.Join(folder, name))
	return err == nil
}

// readText reads a sysfs attribute, which is one short line that a single read returns.
func readText(root fs.FS, folder, name string) (string, error) {
	f, err := root.Open(path.Join(folder, name))
	if err != nil {
		return "", err
	}
	defer f.Close()
	var buffer [128]byte
	n, err := f.Read(buffer[:])
	if n == 0 {
		return "", err
	}
	return strings.TrimSpace(strings.TrimPrefix(string(buffer[:n]), "\ufeff")), nil
}

const ethernetName = "ethernet"

// interfaceCounters are an interface's counters in sysfs, and in ethtool -S for the drivers that repeat them.
var interfaceCounters = []struct {
	name   string
	signal event.Signal
}{
	{"tx_bytes", event.NetTransmitBytes}, {"rx_bytes", event.NetReceiveBytes},
	{"tx_packets", event.NetTransmitPackets}, {"rx_packets", event.NetReceivePackets},
	{"rx_errors", event.NetReceiveErrors}, {"tx_dropped", event.NetTransmitDiscards},
}

// Ethernet is the source of the physical interfaces under a folder like /sys/class/net.
// Their drivers are asked for PFC and ECN counters only when the folder is sysfs itself.
func Ethernet(folder string) ingest.Source {
	var driver driverStatistics
	return tool.Source(ethernetName, tool.EveryPoll, func(_ context.Context, sink ingest.Sink) error {
		more := func(string, *event.Values) {}
		if isSysfs(folder) {
			more = driver.read
		}
		return readInterfaces(os.DirFS(folder), "*", more, ingest.File{Name: folder}, sink)
	})
}

// EthernetTree reads a copy of sysfs that starts at any level from / down to one interface's folder.
func EthernetTree() ingest.Tree {
	return ingest.Tree{Name: "Ethernet sysfs", Read: func(root fs.FS, file ingest.File, sink ingest.Sink) error {
		for _, pattern := range []string{"sys/class/net/*", "class/net/*", "net/*", "*", "."} {
			if err := readInterfaces(root, pattern, func(string, *event.Values) {}, file, sink); err == nil {
				return nil
			}
		}
		return ingest.ErrAbsent
	}}
}

func readInterfaces(root fs.FS, pattern string, more func(string, *event.Values), file ingest.File, sink ingest.Sink) error {
	folders, _ := fs.Glob(root, pattern)
	result := ingest.ErrAbsent
	for _, folder := range folders {
		if !physical(root, folder) {
			continue
		}
		result = nil
		e := event.Event{Source: ethernetName, Device: filepath.Base(filepath.Join(file.Name, folder))}
		if state, err := readText(root, folder, "operstate"); err == nil && state != "unknown" {
			e.Values.Set(event.NetLinkUp, ingest.Flag(state == "up"))
		}
		if megabits, ok := readCount(root, folder, "speed"); ok && megabits > 0 && megabits < unknownSpeed {
			e.Values.Set(event.NetLinkRate, megabits/1000)
		}
		for _, c := range interfaceCounters {
			if count, ok := readCount(root, folder, "statistics/"+c.name); ok {
				e.Values.Set(c.signal, count)
			}
		}
		if index, ok := readCount(root, folder, "ifindex"); ok {
			e.Values.Set(event.NetInterface, index)
		}
		readSlingshot(root, folder, &e.Values)
		more(e.Device, &e.Values)
		readings.Emit(e, file, 0, sink)
	}
	return result
}

// unknownSpeed is how older kernels print -1.
const unknownSpeed = 1<<32 - 1

// physical leaves out virtual interfaces, which come and go with containers, and IP over InfiniBand, whose port is read already.
func physical(root fs.FS, folder string) bool {
	if _, err := fs.Lstat(root, path.Join(folder, "device")); err != nil || !exists(root, folder, "statistics") {
		return false
	}
	const ethernetType = 1
	kind, known := readCount(root, folder, "type")
	return !known || kind == ethernetType
}

func readCount(root fs.FS, folder, name string) (float64, bool) {
	text, _ := readText(root, folder, name)
	count, err := strconv.ParseUint(text, 10, 64)
	return float64(count), err == nil
}
