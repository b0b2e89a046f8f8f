package fabric

import (
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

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
			if readInterfaces(root, pattern, func(string, *event.Values) {}, file, sink) == nil {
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
