package scalars

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// A W&B file is a header and then LevelDB's log: blocks of chunks, of which one or more make a record.
// A chunk is a checksum (4 bytes), its data's length (2), its kind (1) and the data.
const (
	// wandbMagic is followed by one byte, the version.
	wandbMagic       = ":W&B\xe1\xbe"
	blockBytes       = 32 << 10
	chunkHeaderBytes = 7
	maxWandBRecord   = 4 << 20
)

// The kinds of chunk.
const (
	chunkWhole = iota + 1
	chunkFirst
	chunkMiddle
	chunkLast
)

func isWandB(head []byte) bool { return bytes.HasPrefix(head, []byte(wandbMagic)) }

// wandbLog is written a file's bytes, cut anywhere, and puts its records together.
type wandbLog struct {
	// each takes a record, which is valid until it returns.
	each    func(record []byte) error
	problem func(error)

	// unread is less than one chunk between writes, and begins at offset.
	unread []byte
	offset int64
	// skip is what remains of a block that has no more to read.
	skip int
	// record holds the chunks since start, while it is open.
	record []byte
	start  int64
	open   bool
	// lost says that a record has been given up, so that its further chunks are expected.
	lost bool
}

func atByte(offset int64, cause error) error { return fmt.Errorf("at byte %d: %w", offset, cause) }

// Write fails only on a header that makes the whole file unreadable.
func (l *wandbLog) Write(data []byte) (int, error) {
	l.unread = append(l.unread, data...)
	if l.offset == 0 {
		switch {
		case len(l.unread) <= len(wandbMagic):
			return len(data), nil
		case !isWandB(l.unread):
			return 0, atByte(0, errors.New("the header is not that of a W&B file"))
		case l.unread[len(wandbMagic)] != 0:
			return 0, atByte(int64(len(wandbMagic)), fmt.Errorf("the format's version is %d, and jobwatch reads only 0", l.unread[len(wandbMagic)]))
		}
		l.skip = len(wandbMagic) + 1
	}
	rest := l.unread
	for used := l.next(rest); used > 0; used = l.next(rest) {
		rest, l.offset = rest[used:], l.offset+int64(used)
	}
	l.unread = bytes.Clone(rest)
	return len(data), nil
}

// next reads a chunk or passes over padding, and returns how many bytes that took: none if it needs more.
func (l *wandbLog) next(data []byte) int {
	room := blockBytes - int(l.offset%blockBytes)
	if room < chunkHeaderBytes {
		l.skip = room
	}
	if l.skip > 0 {
		skipped := min(l.skip, len(data))
		l.skip -= skipped
		return skipped
	}
	if len(data) < chunkHeaderBytes {
		return 0
	}
	size, cause := chunkHeaderBytes+int(binary.LittleEndian.Uint16(data[4:])), ""
	switch {
	case size > room:
		cause = "the length is damaged"
	case size > len(data):
		return 0
	case crc32.ChecksumIEEE(data[6:size]) != binary.LittleEndian.Uint32(data):
		cause = "the checksum is wrong"
	default:
		l.takeChunk(data[6], data[chunkHeaderBytes:size])
		return size
	}
	// Only the start of a block is sure to be the start of a chunk.
	l.giveUp(l.offset, fmt.Errorf("%s, so nothing is read until byte %d", cause, l.offset+int64(room)))
	l.skip = room - chunkHeaderBytes
	return chunkHeaderBytes
}

func (l *wandbLog) takeChunk(kind byte, data []byte) {
	switch {
	case kind == chunkWhole || kind == chunkFirst:
		if l.open {
			l.problem(atByte(l.start, errors.New("the record has no end")))
		}
		l.record, l.start, l.open, l.lost = l.record[:0], l.offset, true, false
	case kind != chunkMiddle && kind != chunkLast:
		l.giveUp(l.offset, fmt.Errorf("the chunk is of an unknown kind, %d", kind))
	case !l.open && !l.lost:
		l.giveUp(l.offset, errors.New("the record has no start"))
	case l.open && len(l.record)+len(data) > maxWandBRecord:
		l.giveUp(l.start, fmt.Errorf("the record is over the limit of %d MiB", maxWandBRecord>>20))
	}
	if !l.open {
		return
	}
	l.record = append(l.record, data...)
	if kind == chunkWhole || kind == chunkLast {
		l.open = false
		if err := l.each(l.record); err != nil {
			l.problem(atByte(l.start, err))
		}
	}
}

func (l *wandbLog) giveUp(offset int64, cause error) {
	l.open, l.lost = false, true
	l.problem(atByte(offset, cause))
}

// end says whether the file has stopped within a record.
func (l *wandbLog) end() error {
	cut := errors.New("the file is cut short, as when its run is killed or still going")
	switch {
	case l.open:
		return atByte(l.start, cut)
	case len(l.unread) > 0:
		return atByte(l.offset, cut)
	}
	return nil
}
