package procs

import (
	"encoding/binary"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// cpuClock is the CPU time of all a process's threads. Anyone may ask, and it takes none of the process's locks that last.
func cpuClock(pid int) time.Duration {
	const schedulerClock = 2
	var used unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|schedulerClock), &used) != nil {
		return 0
	}
	return time.Duration(used.Nano())
}

// sampleAddresses notes where a thread is in its own code after each 2 ms of CPU time, until stop is called.
func sampleAddresses(thread int) (stop func() []uint64, err error) {
	attributes := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Size: unix.PERF_ATTR_SIZE_VER0,
		Sample: uint64(2 * time.Millisecond), Sample_type: unix.PERF_SAMPLE_IP, Bits: unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
	}
	fd, err := unix.PerfEventOpen(&attributes, thread, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd) // the mapping keeps the event alive
	// A page of state, and then the samples. Nothing is taken out, so the kernel stops at the end and never wraps.
	page := os.Getpagesize()
	ring, err := unix.Mmap(fd, 0, 5*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return func() (addresses []uint64) {
		written := atomic.LoadUint64(&(*unix.PerfEventMmapPage)(unsafe.Pointer(&ring[0])).Data_head)
		records := ring[page:][:min(int(written), 4*page)]
		for len(records) >= 16 {
			if binary.NativeEndian.Uint32(records) == unix.PERF_RECORD_SAMPLE {
				addresses = append(addresses, binary.NativeEndian.Uint64(records[8:]))
			}
			records = records[min(max(int(binary.NativeEndian.Uint16(records[6:])), 8), len(records)):]
		}
		_ = unix.Munmap(ring) // It cannot fail for what Mmap gave.
		return addresses
	}, nil
}
