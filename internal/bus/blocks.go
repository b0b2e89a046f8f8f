package bus

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	stdhash "hash"
	"io"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"
)

// NATS keeps a stream in numbered block files, each a row of records with checksums. It does not look at a block until
// it needs it, and then drops all that follows a bad record. So the files are read here first.
//
// A record is its length (4 bytes), sequence number (8), time (8), the subject's length (2), the subject,
// perhaps the headers' length (4), the headers and payload, and the checksum (8).
const (
	recordHead, recordSum = 22, 8
	hasHeadersBit         = 1 << 31
	// removedBits mark a record that only keeps the number of a message that has gone.
	removedBits = 3 << 62
	// maxRecordBytes is well above the largest message.
	maxRecordBytes = 4 * maxPayloadBytes
)

// blockRecord is one record that is whole.
type blockRecord struct {
	raw, subject []byte
	sequence     uint64
	stored       time.Time
	removed      bool
}

// blockFlaw is the worst that was found in a block.
type blockFlaw int

const (
	noFlaw blockFlaw = iota
	// tornEnd is bad bytes with no record after them, as a write that was cut short leaves.
	tornEnd
	// hole is bad bytes that no write was working on.
	hole
)

// readBlock calls each for the records that are whole, and says whether bad bytes came before.
func readBlock(stream, number string, content []byte, each func(r blockRecord, afterFlaw bool)) (flaw blockFlaw) {
	var packed server.CompressionInfo
	if n, _ := packed.UnmarshalMetadata(content); n > 0 {
		// The last checksum is left outside the compressed part. What cannot be unpacked is lost.
		end := max(n, len(content)-recordSum)
		plain := bytes.NewBuffer(make([]byte, 0, min(packed.OriginalSize, 4*maxRecordBytes)+bytes.MinRead))
		_, err := io.Copy(plain, s2.NewReader(bytes.NewReader(content[n:end])))
		plain.Write(content[end:])
		if content = plain.Bytes(); err != nil || uint64(len(content)) != packed.OriginalSize {
			flaw = hole
		}
	}
	key := sha256.Sum256([]byte(stream + "-" + number))
	sum, _ := highwayhash.New64(key[:]) // The key has the right length.
	for skipped := false; len(content) > 0; {
		r, whole := readRecord(content, sum)
		if !whole {
			content, skipped, flaw = content[1:], true, max(flaw, tornEnd)
			continue
		}
		if skipped {
			flaw = hole
		}
		each(r, skipped)
		content = content[len(r.raw):]
	}
	return flaw
}

func readRecord(data []byte, sum stdhash.Hash64) (r blockRecord, whole bool) {
	if len(data) < recordHead+recordSum {
		return r, false
	}
	length, subjectEnd := binary.LittleEndian.Uint32(data), recordHead+int(binary.LittleEndian.Uint16(data[20:]))
	size, body := int(length&^hasHeadersBit), subjectEnd
	if length&hasHeadersBit != 0 {
		body += 4
	}
	sequence := binary.LittleEndian.Uint64(data[4:])
	// No stream gets as far as 2^48. The test spares most checksums in a search for the next record.
	if size > min(len(data), maxRecordBytes) || body+recordSum > size || sequence&^removedBits >= 1<<48 {
		return r, false
	}
	// The checksum leaves out the headers' length.
	if body > subjectEnd && int(binary.LittleEndian.Uint32(data[subjectEnd:])) > size-recordSum-body {
		return r, false
	}
	sum.Reset()
	sum.Write(data[4:20])
	sum.Write(data[recordHead:subjectEnd])
	sum.Write(data[body : size-recordSum])
	return blockRecord{
		raw: data[:size], subject: data[recordHead:subjectEnd], sequence: sequence &^ removedBits, removed: sequence&removedBits != 0,
		stored: time.Unix(0, int64(binary.LittleEndian.Uint64(data[12:]))),
	}, sum.Sum64() == binary.LittleEndian.Uint64(data[size-recordSum:])
}
