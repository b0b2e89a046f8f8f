package fabric

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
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
	return p.known()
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
