package procs

import (
	"sync"
	"syscall"
)

// maxOpen is how many files are kept open.
const maxOpen = 512

// openFiles keeps one short file of each process open, since opening it costs more than reading it.
type openFiles struct {
	mu sync.Mutex
	// idle lacks a file while it is being read, so that it is not closed meanwhile.
	idle map[int]int
}

func (o *openFiles) read(pid int, path string) string {
	o.mu.Lock()
	fd, open := o.idle[pid]
	delete(o.idle, pid)
	o.mu.Unlock()
	var err error
	if !open {
		if fd, err = syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0); err != nil {
			return ""
		}
	}
	var content [512]byte
	n, err := syscall.Pread(fd, content[:], 0)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.idle == nil {
		o.idle = map[int]int{}
	}
	if err == nil && len(o.idle) < maxOpen {
		o.idle[pid] = fd
	} else {
		syscall.Close(fd)
	}
	return string(content[:max(n, 0)])
}

// keep closes the files of all other processes.
func (o *openFiles) keep(wanted func(pid int) bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for pid, fd := range o.idle {
		if !wanted(pid) {
			syscall.Close(fd)
			delete(o.idle, pid)
		}
	}
}
