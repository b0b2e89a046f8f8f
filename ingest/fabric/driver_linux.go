package fabric

import (
	"encoding/binary"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The layout of the kernel's answers to SIOCETHTOOL.
const (
	statisticsSet   = 1 // ETH_SS_STATS
	nameBytes       = 32
	namesHeader     = 12
	countsHeader    = 8
	maxDriverCounts = 1 << 16
)

// driverStatistics asks drivers for what ethtool -S prints, with the same ioctl and no privilege.
type driverStatistics struct{ layouts map[string]layout }

// layout holds the positions of the wanted counters among a driver's thousands.
type layout struct {
	count  int
	wanted map[int]Statistic
}

func isSysfs(folder string) bool {
	var info unix.Statfs_t
	return unix.Statfs(folder, &info) == nil && info.Type == unix.SYSFS_MAGIC
}

// read adds the interface's counters to values. It adds nothing if the driver does not answer.
func (d *driverStatistics) read(name string, values *event.Values) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(socket)
	info, err := unix.IoctlGetEthtoolDrvinfo(socket, name)
	if err != nil || info.N_stats == 0 || info.N_stats > maxDriverCounts {
		return
	}
	count := int(info.N_stats)
	if d.layouts[name].count != count {
		d.learn(socket, name, count)
	}
	wanted := d.layouts[name].wanted
	if len(wanted) == 0 {
		return
	}
	askDriver(socket, name, []uint32{unix.ETHTOOL_GSTATS, info.N_stats}, countsHeader+8*count, func(answer []byte) {
		for i, s := range wanted {
			s.addTo(values, binary.NativeEndian.Uint64(answer[countsHeader+8*i:]))
		}
	})
}

func (d *driverStatistics) learn(socket int, name string, count int) {
	if d.layouts == nil {
		d.layouts = map[string]layout{}
	}
	delete(d.layouts, name)
	askDriver(socket, name, []uint32{unix.ETHTOOL_GSTRINGS, statisticsSet, uint32(count)}, namesHeader+nameBytes*count, func(answer []byte) {
		known, wanted := statisticsByName(), map[int]Statistic{}
		for i := range count {
			if s, ok := known[unix.ByteSliceToString(answer[namesHeader+nameBytes*i:][:nameBytes])]; ok {
				wanted[i] = s
			}
		}
		d.layouts[name] = layout{count, wanted}
	})
}

// askDriver makes one request, whose header ends with the number of counters, and calls use if that number still holds.
func askDriver(socket int, name string, header []uint32, size int, use func(answer []byte)) {
	// The kernel writes as many counters as the driver has now, and ignores the size that the request states.
	// An inaccessible guard page after the buffer turns an overrun into an error.
	page := os.Getpagesize()
	room := (size/page + 1) * page
	answer, err := unix.Mmap(-1, 0, room+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return
	}
	defer unix.Munmap(answer) //nolint:errcheck // It fails only for an address that Mmap did not give.
	if unix.Mprotect(answer[room:], unix.PROT_NONE) != nil {
		return
	}
	for i, word := range header {
		binary.NativeEndian.PutUint32(answer[4*i:], word)
	}
	request := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(&answer[0])}
	copy(request.name[:unix.IFNAMSIZ-1], name)
	_, _, failure := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	if last := len(header) - 1; failure == 0 && binary.NativeEndian.Uint32(answer[4*last:]) == header[last] {
		use(answer)
	}
}
