package event

// The network signals. A counter that is pinned at its maximum is left out, and sets NetSaturated.
// New ones go at the end.
const (
	NetTransmitBytes Signal = iota + 64
	NetReceiveBytes
	NetTransmitPackets
	NetReceivePackets
	NetRetransmits
	NetSymbolErrors
	NetReceiveErrors
	NetLinkRecoveries
	NetLinkDowned
	NetTransmitDiscards
	NetTransmitWait
	NetPause
	NetPauseFrames
	NetECNMarked
	NetLinkUp
	NetLinkRate
	NetSaturated
	NetInterface
	NetPeerFailures
	NetAdapterFault
)

var networkSignals = []definition{
	{NetTransmitBytes, "net_transmit_bytes_total", 0, countMax, "Bytes sent"},
	{NetReceiveBytes, "net_receive_bytes_total", 0, countMax, "Bytes received"},
	{NetTransmitPackets, "net_transmit_packets_total", 0, countMax, "Packets or segments sent"},
	{NetReceivePackets, "net_receive_packets_total", 0, countMax, "Packets or segments received"},
	{NetRetransmits, "net_retransmits_total", 0, countMax, "TCP or RDMA retransmits"},
	{NetSymbolErrors, "net_symbol_errors_total", 0, countMax, "Symbol errors"},
	{NetReceiveErrors, "net_receive_errors_total", 0, countMax, "Packets received with errors"},
	{NetLinkRecoveries, "net_link_recoveries_total", 0, countMax, "Times the link retrained"},
	{NetLinkDowned, "net_link_downed_total", 0, countMax, "Times the link was lost"},
	{NetTransmitDiscards, "net_transmit_discards_total", 0, countMax, "Packets dropped before sending"},
	{NetTransmitWait, "net_transmit_wait_ticks_total", 0, countMax, "Ticks stalled with data queued"},
	{NetPause, "net_pause_seconds_total", 0, countMax, "Time paused by PFC"},
	{NetPauseFrames, "net_pause_frames_total", 0, countMax, "Pause frames received"},
	{NetECNMarked, "net_ecn_marked_packets_total", 0, countMax, "Packets marked by ECN"},
	{NetLinkUp, "net_link_up", 0, 1, "1 while the port is active"},
	{NetLinkRate, "net_link_rate_gbps", 0, 1e5, "The link's rate"},
	{NetSaturated, "net_counters_saturated", 0, 1, "1 while a counter is pinned at its maximum, so its rate is unknown"},
	{NetInterface, "net_interface_index", 1, 1<<31 - 1, "The kernel's number for an interface, which its RDMA port shares"},
	{NetPeerFailures, "net_peer_failures_total", 0, countMax, "Times a remote RDMA port was found unresponsive or impaired"},
	{NetAdapterFault, "net_adapter_fault", AdapterFailed, AdapterStuck, "A fault that the driver logged: 1 failed, 2 too hot, 3 bad cable or module, 4 cannot send"},
}

// The values of NetAdapterFault.
const (
	AdapterFailed = iota + 1
	AdapterHot
	AdapterBadCable
	AdapterStuck
)
