package procs

import (
	"slices"
	"strings"
)

const (
	// smallCall is the bytes of each read or write that are taken for a heartbeat, a log line or a poll.
	smallCall = 256
	// pageCall is about the most that a read of /proc gives, and that a monitor prints at once.
	pageCall = 4096
)

// ioCounters is /proc/PID/io, which includes the children that the process has waited for.
type ioCounters struct {
	known  bool
	counts [6]int64
}

var ioKeys = [...]string{"rchar:", "wchar:", "syscr:", "syscw:", "read_bytes:", "write_bytes:"}

func parseIO(text string) (c ioCounters) {
	for line := range strings.SplitSeq(text, "\n") {
		key, count, _ := strings.Cut(line, " ")
		if i := slices.Index(ioKeys[:], key); i >= 0 {
			c.counts[i] = number(count)
		}
	}
	c.known = text != ""
	return c
}

func (c ioCounters) minus(earlier ioCounters) ioCounters {
	for i := range c.counts {
		c.counts[i] = max(c.counts[i]-earlier.counts[i], 0)
	}
	return c
}

// moved estimates the bytes of real reading and writing, leaving out so much of each call unless storage confirms it.
// The counts of characters see every file system, and also pipes and /proc.
func (c ioCounters) moved(eachCall int64) int64 {
	readChars, writtenChars, reads, writes := c.counts[0], c.counts[1], c.counts[2], c.counts[3]
	read, written := c.stored()
	return max(readChars-eachCall*reads, read) + max(writtenChars-eachCall*writes, written)
}

// stored is what came from storage and went to it. Those counts see mapped files, and also a whole page for each small write.
func (c ioCounters) stored() (read, written int64) {
	writtenChars, writes, dirtied := c.counts[1], c.counts[3], c.counts[5]
	return c.counts[4], max(min(writtenChars-smallCall*writes, dirtied), dirtied-pageCall*writes, 0)
}
