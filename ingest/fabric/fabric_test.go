package fabric_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/fabric"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

func poll(t testing.TB, source ingest.Source) ingest.Collected {
	t.Helper()
	var got ingest.Collected
	if err := source.Poll(t.Context(), time.Time{}, &got); err != nil {
		t.Fatal(err)
	}
	return got
}

func writePort(t testing.TB, adapters, adapter string, changes map[string]string) {
	files := map[string]string{
		"state": "4: ACTIVE\n", "rate": "400 Gb/sec (4X NDR)\n",
		"counters/port_xmit_data": "1000\n", "counters/port_rcv_data": "2000\n", "counters/port_xmit_packets": "50\n",
		"counters/port_rcv_packets": "60\n", "counters/port_xmit_wait": "70\n", "counters/port_xmit_discards": "0\n",
		"counters/symbol_error": "1\n", "counters/port_rcv_errors": "0\n", "counters/link_downed": "0\n", "counters/link_error_recovery": "0\n",
		"hw_counters/local_ack_timeout_err": "1\n", "hw_counters/packet_seq_err": "20\n", "hw_counters/roce_adp_retrans": "300\n",
		"hw_counters/out_of_sequence": "4000\n",
	}
	maps.Copy(files, changes)
	ingesttest.WriteTree(t, filepath.Join(adapters, adapter, "ports/1"), files)
}

func TestAPortIsReadFromAnyLevelOfACopy(t *testing.T) {
	root := t.TempDir()
	writePort(t, filepath.Join(root, "sys/class/infiniband"), "mlx5_0", nil)
	for level := filepath.Join(root, "sys/class/infiniband/mlx5_0/ports/1"); len(level) >= len(root); level = filepath.Dir(level) {
		var got ingest.Collected
		if err := fabric.InfiniBandTree().Read(os.DirFS(level), ingest.File{Name: level}, &got); err != nil {
			t.Fatal(level, err)
		}
		ingesttest.WantValues(t, got.Events, "mlx5_0/1", "net_link_up=1 net_link_rate_gbps=400 net_transmit_bytes_total=4000 "+
			"net_retransmits_total=321 net_counters_saturated=0")
	}
}

func TestAPinnedCounterIsUnknownUntilItIsReset(t *testing.T) {
	folder := t.TempDir()
	source := fabric.InfiniBand(folder)
	writePort(t, folder, "mlx5_0", map[string]string{
		"counters/port_xmit_wait": "4294967295\n", "counters/symbol_error": "65535\n", "counters/link_downed": "255\n",
		"counters/port_xmit_data": "4294967295\n", "counters_ext/port_xmit_data_64": "5000000000\n",
		"counters/port_rcv_data": "18446744073709551615\n", "counters/port_xmit_packets": "65535\n",
	})
	ingesttest.WantValues(t, poll(t, source).Events, "mlx5_0/1", "net_counters_saturated=1 net_transmit_wait_ticks_total=- net_symbol_errors_total=- "+
		"net_link_downed_total=- net_receive_bytes_total=- net_transmit_bytes_total=2e10 net_transmit_packets_total=65535")
	writePort(t, folder, "mlx5_0", map[string]string{"counters/port_xmit_wait": "0\n"})
	ingesttest.WantValues(t, poll(t, source).Events, "mlx5_0/1", "net_counters_saturated=0 net_transmit_wait_ticks_total=0")
}

func TestASumWithAnUnreadablePartIsLeftOut(t *testing.T) {
	folder := t.TempDir()
	source := fabric.InfiniBand(folder)
	writePort(t, folder, "mlx5_0", map[string]string{
		"state": "1: DOWN\n", "hw_counters/packet_seq_err": "garbage\n", "counters/link_downed": "N/A (no PMA)\n",
	})
	got := poll(t, source)
	ingesttest.WantProblems(t, got.Problems, "mlx5_0/ports/1: hw_counters/packet_seq_err")
	ingesttest.WantValues(t, got.Events, "mlx5_0/1", "net_link_up=0 net_retransmits_total=- net_link_downed_total=- net_symbol_errors_total=1")
}

func TestOnlyPhysicalInterfacesAreRead(t *testing.T) {
	root := t.TempDir()
	ingesttest.WriteTree(t, root, map[string]string{
		"eno1/device/vendor": "", "eno1/type": "1\n", "eno1/operstate": "up\n", "eno1/speed": "25000\n", "eno1/statistics/tx_bytes": "77\n",
		"eno2/device/vendor": "", "eno2/operstate": "down\n", "eno2/speed": "-1\n", "eno2/statistics/tx_bytes": "0\n",
		"ib0/device/vendor": "", "ib0/type": "32\n", "ib0/statistics/tx_bytes": "5\n",
		"veth1/type": "1\n", "veth1/statistics/tx_bytes": "5\n",
	})
	got := poll(t, fabric.Ethernet(root))
	ingesttest.WantValues(t, got.Events, "eno1", "net_link_up=1 net_link_rate_gbps=25 net_transmit_bytes_total=77")
	ingesttest.WantValues(t, got.Events, "eno2", "net_link_up=0 net_link_rate_gbps=-")
	if len(got.Events) != 2 {
		t.Errorf("got %+v", got.Events)
	}
}

func TestAHostWithoutTheHardwareIsNoFailure(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "none")
	for _, source := range []ingest.Source{fabric.InfiniBand(missing), fabric.Ethernet(missing), fabric.TCP(missing)} {
		if err := source.Poll(t.Context(), time.Time{}, &ingest.Collected{}); !errors.Is(err, ingest.ErrAbsent) {
			t.Errorf("%s: %v", source.Name(), err)
		}
	}
}

const (
	snmp   = "Tcp: MaxConn InSegs OutSegs RetransSegs\r\nTcp: -1 10\r\nTcp: -1 10 2000 7\r\nUdp: InDatagrams\r\nUdp: 4\r\n"
	ibstat = "$ ibstat\nCA 'mlx4_0'\n\tCA type: MT4099\n\tPort 1:\n\t\tState: Active\n\t\tPhysical state: LinkUp\n\t\tRate: 56\n" +
		"\tPort 2:\n\t\tState: Initializing\n\t\tRate: 10\nibpanic: [7] main: stat of IB device 'mlx4_1' failed\n"
	ibstatus  = "Infiniband device 'mlx5_2' port 1 status:\n\tstate:\t\t 4: ACTIVE\n\tphys state:\t 5: LinkUp\n\trate:\t\t 200 Gb/sec (4X HDR)\n"
	perfquery = "# Port counters: Lid 9 port 1 (CapMask: 0x00)\nSymbolErrorCounter:..............12\nPortXmitData:....................4294967295\n" +
		"PortRcvData:.....................25\nPortUnicastXmitPkts:.............8\n"
	ethtool = "[root@n01 ~]# ethtool -S ens1f0\nNIC statistics:\n     tx_bytes: 10\n     tx_bytes_phy: 9000\n     rx_prio3_pause: 40\n" +
		"     rx_prio4_pause: 2\n     tx_prio3_pause: 900\n     rx_prio3_pause_duration: 1500000\n     rx_prio4_pause_duration: 70\n     rx_prio3_marked: 6\n"
)

func TestSavedOutput(t *testing.T) {
	for _, c := range []struct {
		format               ingest.Format
		text, device, values string
		problems             []string
	}{
		{fabric.SNMPFormat(), snmp, "tcp", "net_retransmits_total=7 net_transmit_packets_total=2000", []string{"in:2: 2 TCP counters under 4"}},
		{fabric.IbstatFormat(), ibstat, "mlx4_0/1", "net_link_up=1 net_link_rate_gbps=56", []string{"in:11: ibstat failed"}},
		{fabric.IbstatFormat(), ibstat, "mlx4_0/2", "net_link_up=0", []string{"ibstat failed"}},
		{fabric.IbstatFormat(), ibstatus, "mlx5_2/1", "net_link_up=1 net_link_rate_gbps=200", nil},
		{fabric.PerfqueryFormat(), perfquery, "lid9/1",
			"net_symbol_errors_total=12 net_transmit_bytes_total=- net_receive_bytes_total=100 net_transmit_packets_total=- net_counters_saturated=1", nil},
		{fabric.EthtoolFormat(), ethtool, "ens1f0",
			"net_transmit_bytes_total=9000 net_pause_frames_total=42 net_pause_seconds_total=1.5 net_ecn_marked_packets_total=6", nil},
	} {
		t.Run(c.device, func(t *testing.T) {
			got := ingesttest.ReadWhole(t, c.format, c.text)
			ingesttest.WantProblems(t, got.Problems, c.problems...)
			ingesttest.WantValues(t, got.Events, c.device, c.values)
		})
	}
}

func FuzzSavedOutput(f *testing.F) {
	ingesttest.FuzzValid(f, []string{snmp, ibstat, ibstatus, perfquery, ethtool},
		fabric.SNMPFormat(), fabric.IbstatFormat(), fabric.PerfqueryFormat(), fabric.EthtoolFormat())
}

func BenchmarkEightPorts(b *testing.B) {
	folder := b.TempDir()
	source := fabric.InfiniBand(folder)
	for i := range 8 {
		writePort(b, folder, fmt.Sprint("mlx5_", i), nil)
	}
	for b.Loop() {
		poll(b, source)
	}
}
