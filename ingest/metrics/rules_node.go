package metrics

import (
	"cmp"
	"math"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/fabric"
	"github.com/jobwatch-hpc/jobwatch/ingest/mounts"
	"github.com/jobwatch-hpc/jobwatch/ingest/nfs"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// dividedSignals are those with joinDivisor parts, without which they are unknown.
var dividedSignals = map[event.Signal]bool{event.NodeCPUBusy: true, event.NodeMemoryAvailable: true}

// bytesPerGigabit turns a rate in bytes a second into Gb/s.
const bytesPerGigabit = 1e9 / 8

// adder adds a rule of node_exporter for one kind of device.
type adder func(names string, r rule)

func addNodeExporter(t table) {
	nodeExporter := &exporter{source: "node-exporter"}
	under := func(prefix string, device func(Labels) string) adder {
		return func(names string, r rule) {
			r.exporter, r.place = nodeExporter, func(ls Labels) place { return place{device: device(ls)} }
			t.add(prefix, names, r)
		}
	}
	addInfiniBand(under("node_infiniband_", func(ls Labels) string { return ls.get("device") + "/" + ls.get("port") }))
	addEthernet(under("node_", func(ls Labels) string {
		if name := ls.get("device"); fabric.LooksPhysical(name) {
			return name
		}
		return ""
	}))
	tcp := under("node_netstat_Tcp_", func(Labels) string { return fabric.TCPDevice })
	for name, signal := range fabric.TCPCounters() {
		tcp(name, rule{signal: signal})
	}
	addNFS(under("node_mountstats_nfs_", func(ls Labels) string { return cmp.Or(ls.get("mountpoint"), ls.get("export")) }))
	addFileSystems(under("node_filesystem_", func(ls Labels) string {
		if m := mountOf(ls); m.Disk() || m.Network() {
			return m.Device()
		}
		return ""
	}))
	addHost(under("node_", func(Labels) string { return "host" }))

	edac := under("node_edac_", func(ls Labels) string { return "mc" + ls.get("controller") })
	edac("correctable_errors_total", rule{signal: event.NodeRAMCorrected})
	edac("uncorrectable_errors_total", rule{signal: event.NodeRAMUncorrected})
	raid := under("node_md_", func(ls Labels) string { return ls.get("device") })
	raid("disks_required", rule{signal: event.NodeRAIDDisks})
	raid("disks", rule{signal: event.NodeRAIDActiveDisks, only: labelIn("state", "active")})
}

func addInfiniBand(add adder) {
	for _, c := range fabric.Counters() {
		if c.Exporter != "" {
			add(c.Exporter+"_total", rule{signal: c.Signal, pinned: c.Pinned})
		}
	}
	const active = 4
	add("state_id", rule{signal: event.NetLinkUp, convert: func(state, _ float64) float64 { return ingest.Flag(state == active) }})
	add("rate_bytes_per_second", rule{signal: event.NetLinkRate, scale: 1 / bytesPerGigabit})
}

func addEthernet(add adder) {
	add("network_transmit_bytes_total", rule{signal: event.NetTransmitBytes})
	add("network_receive_bytes_total", rule{signal: event.NetReceiveBytes})
	add("network_transmit_packets_total", rule{signal: event.NetTransmitPackets})
	add("network_receive_packets_total", rule{signal: event.NetReceivePackets})
	add("network_receive_errs_total", rule{signal: event.NetReceiveErrors})
	add("network_transmit_drop_total", rule{signal: event.NetTransmitDiscards})
	// The carrier is preferred, because "up" is also 0 when the driver does not know the link's state.
	add("network_carrier", rule{signal: event.NetLinkUp})
	add("network_up", rule{signal: event.NetLinkUp, rank: 1})
	add("network_speed_bytes", rule{signal: event.NetLinkRate, convert: func(speed, _ float64) float64 {
		if speed <= 0 {
			return math.NaN()
		}
		return speed / bytesPerGigabit
	}})
	exporterSpelling := strings.NewReplacer("rx_", "received_", "_rx", "_received", ".", "_")
	for _, s := range fabric.Statistics() {
		r := rule{signal: s.Signal, scale: s.Scale}
		if s.Largest {
			r.join = joinLargest
		}
		for _, name := range s.Names {
			add("ethtool_"+exporterSpelling.Replace(name), r)
		}
	}
}

func addNFS(add adder) {
	operation := []string{"operation"}
	metadata := labelIn("operation", nfs.MetadataOps()...)
	for _, kind := range []struct {
		only         func(Labels) bool
		ops, seconds event.Signal
	}{
		{metadata, event.FSMetadataOps, event.FSMetadataSeconds},
		{labelIn("operation", "READ"), event.FSReadOps, event.FSReadSeconds},
		{labelIn("operation", "WRITE"), event.FSWriteOps, event.FSWriteSeconds},
	} {
		add("operations_requests_total", rule{signal: kind.ops, by: operation, only: kind.only})
		add("operations_request_time_seconds_total", rule{signal: kind.seconds, by: operation, only: kind.only})
	}
	add("total_read_bytes_total", rule{signal: event.FSReadBytes})
	add("total_write_bytes_total", rule{signal: event.FSWriteBytes})
}

func mountOf(ls Labels) mounts.Mount {
	return mounts.Mount{Point: ls.get("mountpoint"), Type: ls.get("fstype"), Source: ls.get("device")}
}

func addFileSystems(add adder) {
	add("size_bytes", rule{signal: event.FSSize})
	add("avail_bytes", rule{signal: event.FSFree})
	add("files", rule{signal: event.FSInodes})
	add("files_free", rule{signal: event.FSFreeInodes})
	add("readonly", rule{signal: event.FSReadOnly})
	add("size_bytes", rule{signal: event.FSLocal, convert: constant(1), only: func(ls Labels) bool { return mountOf(ls).Disk() }})
	add("size_bytes", rule{signal: event.FSLocal, convert: constant(0), only: func(ls Labels) bool { return mountOf(ls).Network() }})
}

func addHost(add adder) {
	add("pressure_cpu_waiting_seconds_total", rule{signal: event.NodeCPUPressure})
	add("pressure_memory_waiting_seconds_total", rule{signal: event.NodeMemoryPressure})
	add("pressure_io_waiting_seconds_total", rule{signal: event.NodeIOPressure})
	add("boot_time_seconds", rule{signal: event.NodeBootTime})
	add("memory_MemAvailable_bytes", rule{signal: event.NodeMemoryAvailable})
	add("memory_MemTotal_bytes", rule{signal: event.NodeMemoryAvailable, join: joinDivisor})
	add("cpu_seconds_total", rule{
		signal: event.NodeCPUBusy, by: []string{"cpu", "mode"}, only: labelIn("mode", "user", "nice", "system", "irq", "softirq", "steal"),
	})
	// Each CPU has one series of idle time, which serves to count them.
	add("cpu_seconds_total", rule{signal: event.NodeCPUBusy, by: []string{"cpu"}, only: labelIn("mode", "idle"), join: joinDivisor, convert: constant(1)})
}

func constant(value float64) func(_, _ float64) float64 {
	return func(_, _ float64) float64 { return value }
}
