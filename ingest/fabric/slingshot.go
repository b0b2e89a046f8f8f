package fabric

import (
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// slingshotCounters are in the telemetry of HPE's Cassini adapter. They count RDMA too, which its interface's own leave out.
// Only timeouts stand for lost packets: the adapter's other retries are for resources that a busy receiver lacks.
var slingshotCounters = []struct {
	signal event.Signal
	files  []string
}{
	{event.NetRetransmits, []string{"pct_spt_timeouts"}},
	{event.NetTransmitPackets, perPriority("hni_pkts_sent_by_tc_#")},
	{event.NetReceivePackets, perPriority("hni_pkts_recv_by_tc_#")},
	{event.NetTransmitBytes, []string{"hni_sts_tx_ok_octets"}},
	{event.NetReceiveBytes, []string{"hni_sts_rx_ok_octets"}},
}

// readSlingshot replaces an interface's counters with its adapter's, if that is a Cassini. One that cannot be read is left out.
func readSlingshot(root fs.FS, folder string, values *event.Values) {
	telemetry := path.Join(folder, "device/telemetry")
	if !exists(root, telemetry, slingshotCounters[0].files[0]) {
		return
	}
	p := port{values: *values}
	for _, c := range slingshotCounters {
		p.values.Set(c.signal, 0)
		for _, name := range c.files {
			text, _ := readText(root, telemetry, name)
			digits, _, _ := strings.Cut(text, "@") // The time of the reading follows.
			count, err := strconv.ParseUint(digits, 10, 64)
			if err != nil {
				p.unknown = append(p.unknown, c.signal)
			}
			p.values.Add(c.signal, float64(count))
		}
	}
	*values = p.known()
}
