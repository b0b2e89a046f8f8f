// Package beegfs reads the counts that BeeGFS 7's servers keep of each client. They have no latency, which the probe supplies.
package beegfs

import (
	"cmp"
	"context"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	name = "beegfs"
	// interval is long because every call fetches the counts of all clients.
	interval = time.Minute
)

var (
	clientLine = regexp.MustCompile(`(?m)^\s*\S+\s+[\d.e+]+ \[sum\]`)
	pair       = regexp.MustCompile(`(\S+) \[([^\]]+)\]`)
	banner     = regexp.MustCompile(`^=+ \d+ s =+`)
	// onStorage matches a storage server's line, whose [sum] does not count metadata operations.
	onStorage = regexp.MustCompile(`\[(\w+-(rd|wr)|fsync|getFSize|storInf)`)
	transfer  = regexp.MustCompile(`^(ops|B|[KMG]iB)-(rd|wr)$`)
)

// Format reads a saved beegfs-ctl --clientstats --interval=0.
func Format() ingest.Format {
	return ingest.Format{Name: "beegfs-ctl --clientstats", Recognise: clientLine.Match, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
		return read(r, file, sink, func(client string, values event.Values) {
			sink.Emit(event.Event{Type: event.TypeDevice, Source: name, Node: client, Device: name, Values: values})
		})
	}}
}

func read(r io.Reader, file ingest.File, sink ingest.Sink, each func(client string, values event.Values)) error {
	rates := 0
	err := ingest.Lines(r, file, sink, func(number int, raw []byte) {
		line := strings.TrimSpace(string(raw))
		if banner.MatchString(line) {
			rates = cmp.Or(rates, number)
		}
		if rates > 0 || !strings.Contains(line, "[sum]") || strings.HasPrefix(line, "Sum:") {
			return
		}
		values, err := counts(line)
		if err != nil {
			sink.Problem(file.Errorf(number, "a count is not a number"))
		} else if len(values) > 0 {
			each(strings.Fields(line)[0], values)
		}
	})
	if rates > 0 {
		return file.Errorf(rates, "these are rates, not totals: save them with --interval=0")
	}
	return err
}

func counts(line string) (event.Values, error) {
	var values event.Values
	for _, match := range pair.FindAllStringSubmatch(line, -1) {
		n, err := strconv.ParseFloat(match[1], 64)
		if err != nil {
			return nil, err
		}
		if match[2] == "sum" && len(values) == 0 {
			values.Set(event.FSMetadataOps, n)
		}
		if kind := transfer.FindStringSubmatch(match[2]); kind != nil {
			ops, bytes := event.FSReadOps, event.FSReadBytes
			if kind[2] == "wr" {
				ops, bytes = event.FSWriteOps, event.FSWriteBytes
			}
			if kind[1] == "ops" {
				values.Set(ops, n)
			} else {
				values.Set(bytes, n*float64(int64(1)<<(10*strings.IndexByte("BKMG", kind[1][0]))))
			}
		}
	}
	if len(values) > 0 && values[0].Signal == event.FSMetadataOps && onStorage.MatchString(line) {
		values = values[1:]
	}
	return values.Possible(), nil
}

// Settings turn on the live source, which is off by default because it loads the servers.
type Settings struct {
	// Disabled turns the source off.
	Disabled bool `yaml:"disabled"`
	// Mounts are the mount points to read the counters of.
	Mounts []string `yaml:"mounts"`
	// Path is the program, by default beegfs-ctl in PATH.
	Path string `yaml:"path"`
}

// Source reads this host's share of the counts, once a minute, and emits one event for each mount.
func Source(s Settings) ingest.Source {
	return tool.Source(name, interval, func(ctx context.Context, sink ingest.Sink) error {
		own, err := ownAddresses()
		if err != nil {
			return err
		}
		for _, mount := range s.Mounts {
			var sum event.Values
			add := func(client string, values event.Values) {
				for _, v := range values {
					if own[client] {
						sum.Add(v.Signal, v.Number)
					}
				}
			}
			for _, servers := range []string{"meta", "storage"} {
				command := tool.Command{Path: cmp.Or(s.Path, "beegfs-ctl"), Args: []string{
					"--clientstats", "--nodetype=" + servers, "--interval=0", "--maxlines=100000", "--mount=" + mount,
				}}
				if _, err := command.Stream(ctx, func(r io.Reader) error { return read(r, ingest.File{Name: "beegfs-ctl"}, sink, add) }); err != nil {
					return err
				}
			}
			readings.EmitPossible(event.Event{Device: mount, Values: sum}, sink)
		}
		return nil
	})
}

func ownAddresses() (map[string]bool, error) {
	addresses, err := net.InterfaceAddrs()
	own := map[string]bool{}
	for _, address := range addresses {
		ip, _, _ := strings.Cut(address.String(), "/")
		own[ip] = true
	}
	return own, err
}
