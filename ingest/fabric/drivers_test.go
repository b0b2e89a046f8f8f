package fabric_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest/fabric"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

func TestPortsWithOnlyTheirDriversCounters(t *testing.T) {
	for adapter, c := range map[string]struct {
		counts map[string]int
		others map[string]string
		want   string
	}{
		"rdmap79s0": {
			counts: map[string]int{
				"tx_pkts": 900, "tx_bytes": 7000, "rx_pkts": 800, "rx_bytes": 6000, "rx_drops": 3, "retrans_pkts": 40, "retrans_bytes": 500,
				"retrans_timeout_events": 9, "unresponsive_remote_events": 1, "impaired_remote_conn_events": 2,
			},
			want: "net_transmit_packets_total=900 net_transmit_bytes_total=7000 net_receive_packets_total=800 net_retransmits_total=40 net_peer_failures_total=3",
		},
		"rxe0": {
			counts: map[string]int{"sent_pkts": 900, "rcvd_pkts": 800, "completer_retry_err": 40, "rcvd_seq_err": 30, "link_downed": 2},
			want:   "net_transmit_packets_total=900 net_retransmits_total=40 net_link_downed_total=2",
		},
		"i40iw0": {
			counts: map[string]int{"tcpOutSegs": 900, "tcpRetransSegs": 40},
			others: map[string]string{"counters/port_xmit_packets": "N/A (no PMA)\n"},
			want:   "net_transmit_packets_total=900 net_retransmits_total=40",
		},
		"bnxt_re0": {
			counts: map[string]int{"tx_pkts": 900, "to_retransmits": 30, "seq_err_naks_rcvd": 10},
			others: map[string]string{"counters/port_xmit_packets": "901\n"},
			want:   "net_transmit_packets_total=901 net_retransmits_total=40",
		},
	} {
		folder, files := t.TempDir(), map[string]string{"state": "4: ACTIVE\n"}
		maps.Copy(files, c.others)
		for name, count := range c.counts {
			files["hw_counters/"+name] = fmt.Sprintln(count)
		}
		ingesttest.WriteTree(t, filepath.Join(folder, adapter, "ports/1"), files)
		ingesttest.WantValues(t, poll(t, fabric.InfiniBand(folder)).Events, adapter+"/1", c.want)
	}
}

func TestARoCEPortAndItsInterfaceHaveOneIndex(t *testing.T) {
	class := ingesttest.Folder(t, map[string]string{"net/ens1/ifindex": "7\n", "net/ens1/device/x": "", "net/ens1/statistics/tx_bytes": "1\n"})
	writePort(t, filepath.Join(class, "infiniband"), "mlx5_0", map[string]string{"gid_attrs/ndevs/0": "ens1\n"})
	writePort(t, filepath.Join(class, "infiniband"), "mlx5_1", nil)
	ports := poll(t, fabric.InfiniBand(filepath.Join(class, "infiniband"))).Events
	ingesttest.WantValues(t, ports, "mlx5_0/1", "net_interface_index=7")
	ingesttest.WantValues(t, ports, "mlx5_1/1", "net_interface_index=-")
	ingesttest.WantValues(t, poll(t, fabric.Ethernet(filepath.Join(class, "net"))).Events, "ens1", "net_interface_index=7")
}

func TestSlingshotsCountersReplaceItsInterfaces(t *testing.T) {
	files := map[string]string{
		"hsn0/statistics/tx_packets": "5\n", "hsn0/statistics/rx_packets": "5\n", "hsn0/device/telemetry/pct_spt_timeouts": "40@1772445600.000000123\n",
	}
	for class := range 8 {
		files[fmt.Sprint("hsn0/device/telemetry/hni_pkts_sent_by_tc_", class)] = "100@1772445600.000000123\n"
	}
	ingesttest.WantValues(t, poll(t, fabric.Ethernet(ingesttest.Folder(t, files))).Events, "hsn0",
		"net_retransmits_total=40 net_transmit_packets_total=800 net_receive_packets_total=-")
}
