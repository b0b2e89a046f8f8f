package procs

import (
	"context"
	"os"
	"strconv"
	"strings"
)

// maxDescriptors bounds how many of a process's open files are looked at.
const maxDescriptors = 4096

// connection is what a TCP socket has moved in both directions. /proc/PID/io lacks what send and recv move.
type connection struct{ bytes, segments int64 }

// readSockets finds the ranks' sockets. One that a fork has inherited stays its parent's.
func (j *job) readSockets(ctx context.Context, t *Table, now *scan) {
	var holders []*process
	for _, p := range j.members {
		if p.mark != nil && p.role == roleWork {
			holders = append(holders, p)
		}
	}
	held, seen := each(ctx, &t.guard, "fd", pidsOf(holders), t.proc.sockets), map[uint32]bool{}
	for _, p := range holders {
		for _, inode := range held[p.pid] {
			if !seen[inode] {
				p.sockets, seen[inode] = append(p.sockets, inode), true
			}
		}
	}
	if now.tcp == nil {
		now.tcp = t.connections()
	}
}

func (root procFS) sockets(pid int) (inodes []uint32) {
	descriptors, _ := numbered(root.path(pid, "fd")) // A process that has ended has none.
	for _, fd := range descriptors[:min(len(descriptors), maxDescriptors)] {
		target, _ := os.Readlink(root.path(pid, "fd/"+strconv.Itoa(fd))) // It may have been closed since.
		if inode, ok := strings.CutPrefix(target, "socket:["); ok {
			inodes = append(inodes, uint32(number(strings.TrimSuffix(inode, "]"))))
		}
	}
	return inodes
}

// traffic is the data that a process's open connections have moved since the earlier scan, and whether they moved anything at all.
// Small segments are left out, since a store that thousands of waiting ranks poll moves many.
func (s *scan) traffic(before *scan, p *process) (data int64, anything bool) {
	if before.tcp == nil {
		return 0, false
	}
	for _, inode := range p.sockets {
		now, then := s.tcp[inode], before.tcp[inode]
		if bytes := now.bytes - then.bytes; bytes > 0 {
			data, anything = data+max(bytes-smallCall*max(now.segments-then.segments, 0), 0), true
		}
	}
	return data, anything
}
