package procs

import (
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// tcpConnections asks the kernel as ss does, which takes no privilege. It sees this network namespace alone, and is nil on failure.
func tcpConnections() map[uint32]connection {
	all := map[uint32]connection{}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, err := netlink.SocketDiagTCPInfo(family)
		if err != nil && family == unix.AF_INET { // A kernel may lack IPv6.
			return nil
		}
		for _, s := range sockets {
			if info := s.TCPInfo; info != nil && s.InetDiagMsg.INode != 0 {
				all[s.InetDiagMsg.INode] = connection{int64(info.Bytes_acked + info.Bytes_received), int64(info.Data_segs_in) + int64(info.Data_segs_out)}
			}
		}
	}
	return all
}
