package sources

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/fabric"
)

// NetworkSettings configure the network layer. Each is a path, or "off".
type NetworkSettings struct {
	// InfiniBand is the folder of RDMA adapters. The default is /sys/class/infiniband.
	InfiniBand string `yaml:"infiniband"`
	// Ethernet is the folder of network interfaces. The default is /sys/class/net.
	Ethernet string `yaml:"ethernet"`
	// TCP is the file of TCP's counters. The default is /proc/net/snmp.
	TCP string `yaml:"tcp"`
}

func networkFormats(Settings) []ingest.Format {
	return toolOutputs([]ingest.Format{
		fabric.SNMPFormat(), fabric.IbstatFormat(), fabric.PerfqueryFormat(), fabric.EthtoolFormat(),
		knownButUnread("ibnetdiscover output", `(?m)^(vendid=0x|(CA|SW) +\d+ +\d+ 0x[0-9a-f]{16} )`, "save ibstat or perfquery -x"),
		knownButUnread("/proc/net/netstat", `(?m)^TcpExt: Syncookies`, "the retransmits are in /proc/net/snmp"),
	})
}

func networkTrees() []ingest.Tree {
	return []ingest.Tree{fabric.InfiniBandTree(), fabric.EthernetTree(), fabric.SNMPFormat().OfFile("proc/net", "snmp")}
}

func networkSources(s Settings, host ingest.Host) []ingest.Source {
	at := func(setting, usual string, source func(place string) ingest.Source) []ingest.Source {
		place, on := locate(setting, usual)
		return unless(!on, source(place))
	}
	return slices.Concat(
		at(s.Network.InfiniBand, filepath.Join(host.Sys, "class/infiniband"), fabric.InfiniBand),
		at(s.Network.Ethernet, filepath.Join(host.Sys, "class/net"), fabric.Ethernet),
		at(s.Network.TCP, filepath.Join(host.Proc, "net/snmp"), fabric.TCP),
	)
}

// locate reads a setting that is a path or address, "on" or empty for the usual one, or "off".
func locate(setting, usual string) (place string, on bool) {
	switch strings.ToLower(setting) {
	case "off", "false", "no":
		return "", false
	case "", "on", "true", "yes", "auto":
		return usual, true
	}
	return setting, true
}

// knownButUnread recognises a format that people are likely to try, and refuses it with advice.
func knownButUnread(name, pattern, advice string) ingest.Format {
	return ingest.Unread(name, advice, regexp.MustCompile(pattern).Match)
}
