package main

import "testing"

func TestEFAKeepsItsPacketCountsInItsDriversCounters(t *testing.T) {
	for _, signal := range []string{"net_transmit_packets_total", "net_retransmits_total"} {
		expect(t, "inspect --json testdata/cases/efa/sys", "", 0, signal, "")
	}
}
