// Package fabric reads the network's counters: RDMA ports and Ethernet interfaces in sysfs, TCP in /proc,
// and the saved output of ibstat, perfquery and ethtool.
package fabric

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Counter is one counter of an RDMA port, under the name that each tool gives it.
type Counter struct {
	Signal event.Signal
	// Exporter is node_exporter's name, between "node_infiniband_" and "_total". It is already scaled.
	Exporter string

	file, perfquery string
	// bits is the counter's width if it stops at its maximum, and zero if it wraps around.
	bits  int
	scale float64
}

// wordBytes is the unit of the data counters.
const wordBytes = 4

// Counters lists a port's counters. Those that share a signal are summed.
func Counters() []Counter {
	return []Counter{
		{event.NetTransmitBytes, "port_data_transmitted_bytes", "counters/port_xmit_data", "XmitData", 32, wordBytes},
		{event.NetReceiveBytes, "port_data_received_bytes", "counters/port_rcv_data", "RcvData", 32, wordBytes},
		{event.NetTransmitPackets, "port_packets_transmitted", "counters/port_xmit_packets", "XmitPkts", 32, 1},
		{event.NetReceivePackets, "port_packets_received", "counters/port_rcv_packets", "RcvPkts", 32, 1},
		{event.NetTransmitWait, "port_transmit_wait", "counters/port_xmit_wait", "XmitWait", 32, 1},
		{event.NetTransmitDiscards, "port_discards_transmitted", "counters/port_xmit_discards", "XmitDiscards", 16, 1},
		{event.NetSymbolErrors, "symbol_error", "counters/symbol_error", "SymbolError", 16, 1},
		{event.NetReceiveErrors, "port_errors_received", "counters/port_rcv_errors", "RcvErrors", 16, 1},
		{event.NetLinkRecoveries, "link_error_recovery", "counters/link_error_recovery", "LinkErrorRecovery", 8, 1},
		{event.NetLinkDowned, "link_downed", "counters/link_downed", "LinkDowned", 8, 1},
		{event.NetECNMarked, "np_ecn_marked_roce_packets_received", "hw_counters/np_ecn_marked_roce_packets", "", 0, 1},
		// Only the sender's counters are used. The receiver's would count the same losses again, on another port.
		{event.NetRetransmits, "local_ack_timeout_errors", "hw_counters/local_ack_timeout_err", "", 0, 1},
		{event.NetRetransmits, "packet_sequence_errors", "hw_counters/packet_seq_err", "", 0, 1},
		{event.NetRetransmits, "implied_nak_seq_errors", "hw_counters/implied_nak_seq_err", "", 0, 1},
		{event.NetRetransmits, "roce_adp_retransmits", "hw_counters/roce_adp_retrans", "", 0, 1},
		// Omni-Path counts the resends themselves, so its timeouts and NAKs would count them twice.
		{event.NetRetransmits, "", "hw_counters/RcResend", "", 0, 1},
		// iWARP, AWS's EFA, Broadcom's RoCE and soft-RoCE, whose retries include those for rcvd_seq_err.
		{event.NetRetransmits, "", "hw_counters/tcpRetransSegs", "", 0, 1},
		{event.NetRetransmits, "", "hw_counters/retrans_pkts", "", 0, 1},
		{event.NetRetransmits, "", "hw_counters/to_retransmits", "", 0, 1},
		{event.NetRetransmits, "", "hw_counters/seq_err_naks_rcvd", "", 0, 1},
		{event.NetRetransmits, "", "hw_counters/completer_retry_err", "", 0, 1},
		{event.NetPeerFailures, "", "hw_counters/unresponsive_remote_events", "", 0, 1},
		{event.NetPeerFailures, "", "hw_counters/impaired_remote_conn_events", "", 0, 1},
		{event.NetPeerFailures, "", "hw_counters/retry_exceeded_err", "", 0, 1},
	}
}

// driverCounters stand in for InfiniBand's own on ports that lack those: EFA, Broadcom's RoCE, iWARP and soft-RoCE.
var driverCounters = []struct {
	file   string
	signal event.Signal
}{
	{"tx_bytes", event.NetTransmitBytes}, {"rx_bytes", event.NetReceiveBytes},
	{"tx_pkts", event.NetTransmitPackets}, {"rx_pkts", event.NetReceivePackets},
	{"sent_pkts", event.NetTransmitPackets}, {"rcvd_pkts", event.NetReceivePackets},
	{"tcpOutSegs", event.NetTransmitPackets}, {"tcpInSegs", event.NetReceivePackets},
	{"link_downed", event.NetLinkDowned},
}

// Pinned reports whether the counter has saturated: it is at its maximum, and stays there until someone resets it.
func (c Counter) Pinned(scaled float64) bool {
	raw := scaled / c.scale
	return raw >= math.MaxUint64 || c.bits > 0 && raw == float64(uint64(1)<<c.bits-1)
}

// port sums one port's counters. A signal is left out if any counter that it sums is unknown.
type port struct {
	values  event.Values
	unknown []event.Signal
}

func (p *port) add(c Counter, raw uint64) {
	scaled := float64(raw) * c.scale
	if c.Pinned(scaled) {
		p.unknown = append(p.unknown, c.Signal)
		p.values.Set(event.NetSaturated, 1)
		return
	}
	p.values.Add(c.Signal, scaled)
	p.values.Add(event.NetSaturated, 0)
}

func (p *port) known() event.Values {
	return slices.DeleteFunc(p.values, func(v event.Value) bool { return slices.Contains(p.unknown, v.Signal) })
}

// Statistic is a family of a network driver's own counters, which ethtool -S shows.
type Statistic struct {
	Signal event.Signal
	// Names are the driver's.
	Names []string
	Scale float64
	// Largest keeps the largest counter instead of the sum. Priorities are paused at once, so their times do not add up.
	Largest bool
}

// Statistics lists the counters of flow control and ECN, as mlx5, bnxt, ice and i40e name them.
// Only received pauses count: they are what holds this port's sending back.
func Statistics() []Statistic {
	return []Statistic{
		{event.NetPause, perPriority("rx_prio#_pause_duration", "rx_global_pause_duration"), 1e-6, true},
		{event.NetPauseFrames, perPriority("rx_prio#_pause", "rx_global_pause", "rx_pfc_ena_frames_pri#",
			"rx_priority_#_xoff.nic", "port.rx_priority_#_xoff_rx", "rx_pause_frames"), 1, false},
		{event.NetECNMarked, perPriority("rx_prio#_marked", "rx_ecn_mark"), 1, false},
		{event.NetSymbolErrors, []string{"rx_symbol_err_phy", "rx_pcs_symbol_err_phy"}, 1, false},
		{event.NetLinkDowned, []string{"link_down_events_phy"}, 1, false},
	}
}

func perPriority(patterns ...string) []string {
	var names []string
	for _, pattern := range patterns {
		for _, priority := range "01234567" {
			names = append(names, strings.Replace(pattern, "#", string(priority), 1))
		}
	}
	return slices.Compact(names)
}

func (s Statistic) addTo(values *event.Values, raw uint64) {
	if sofar, _ := values.Get(s.Signal); s.Largest {
		values.Set(s.Signal, max(sofar, float64(raw)*s.Scale))
		return
	}
	values.Add(s.Signal, float64(raw)*s.Scale)
}

func statisticsByName() map[string]Statistic {
	byName := map[string]Statistic{}
	for _, s := range Statistics() {
		for _, name := range s.Names {
			byName[name] = s
		}
	}
	return byName
}

var physicalName = regexp.MustCompile(`^(eth|en|em|hsn|p\d+p|rdma|roce)[\w-]*$`)

// LooksPhysical guesses from an interface's name whether it is hardware, for sources that cannot look in sysfs.
func LooksPhysical(name string) bool { return physicalName.MatchString(name) }
