package bus

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

// auditStore runs before the embedded server starts, and so before anything expires. It writes a report of what
// has gone from the files, and mends them so that all the rest can be read.
func auditStore(dir string, log *zap.Logger) error {
	before, now := readInventory(dir), time.Now()
	names := slices.Collect(maps.Keys(before.Streams))
	folders, _ := os.ReadDir(streamsDir(dir)) // A new directory has none.
	for _, folder := range folders {
		if folder.IsDir() && !strings.HasPrefix(folder.Name(), ".") {
			names = append(names, folder.Name())
		}
	}
	var audits []*audit
	var reading errgroup.Group
	reading.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		a := &audit{dir: dir, stream: name, before: &before, now: now}
		a.was, a.known = before.Streams[name]
		audits = append(audits, a)
		reading.Go(a.read)
	}
	if err := reading.Wait(); err != nil {
		return fmt.Errorf("checking the stored data: %w", err)
	}
	report := newReport(dir, now)
	for _, a := range audits {
		if l, lost := a.judge(); lost {
			report.add(l)
		}
	}
	// The report comes before any evidence is changed.
	err := report.write(log)
	if err == nil {
		err = removeIfThere(filepath.Join(dir, inventoryFile))
	}
	for _, a := range audits {
		if err == nil {
			err = a.mend(report)
		}
	}
	if err != nil {
		return fmt.Errorf("mending the stored data: %w", err)
	}
	return nil
}

// audit compares one stream's files with the inventory.
type audit struct {
	dir, stream string
	before      *inventory
	was         stock
	known       bool
	now         time.Time

	// blocks are those that are there or should be, in order.
	blocks []auditedBlock
	// entries counts as stock.Entries does. A bucket's files may still hold entries that were removed, so it errs high.
	entries uint64
	// first is the lowest number of a message, and last the highest of any record.
	first, last uint64
	// added is the size of what came after the inventory.
	added uint64
}

type auditedBlock struct {
	number int
	flaw   blockFlaw
	// shrunk says that the file is smaller than it was, or gone.
	shrunk bool
	// from is the time of its first message, to that of its last, and intact that of the last before any flaw.
	from, to, intact time.Time
	// reached is the highest number in the stream up to this block's end.
	reached uint64
}

func (a *audit) read() error {
	sizes, err := listBlocks(a.dir, a.stream)
	if err != nil {
		return err
	}
	subjects, seed := map[uint64]bool{}, maphash.MakeSeed()
	numbers := slices.AppendSeq(slices.Collect(maps.Keys(sizes)), maps.Keys(a.was.Blocks))
	for _, number := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
		content, err := os.ReadFile(blockPath(a.dir, a.stream, number))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		b := auditedBlock{number: number, shrunk: int64(len(content)) < a.was.Blocks[number]}
		b.flaw = readBlock(a.stream, strconv.Itoa(number), content, func(r blockRecord, afterFlaw bool) {
			if a.last = max(a.last, r.sequence); r.removed {
				return
			}
			a.first, b.from, b.to = cmp.Or(a.first, r.sequence), cmp.Or(b.from, r.stored), r.stored
			if !afterFlaw {
				b.intact = r.stored
			}
			if r.sequence > a.was.Last {
				a.added += uint64(len(r.raw))
			}
			switch {
			case r.sequence < a.was.First:
			case isKeyed(a.stream):
				subjects[maphash.Bytes(seed, r.subject)] = true
			case r.sequence <= a.was.Last:
				a.entries++
			}
		})
		b.reached, a.entries = a.last, max(a.entries, uint64(len(subjects)))
		a.blocks = append(a.blocks, b)
	}
	return nil
}

// judge says what was lost. After an orderly stop any change in a file is damage. After a kill it allows for all
// that the server may have done since the inventory.
func (a *audit) judge() (l loss, lost bool) {
	closed := a.before.Closed
	if a.was.Relaxed && !closed && a.before.Boot != bootID() {
		return l, false // The machine went down, and these writes were never synced.
	}
	l = loss{stream: a.stream, of: a.was.Entries, entries: a.was.Entries - min(a.entries, a.was.Entries)}
	// Messages leave from the head by age or for room, and a bucket's marks of deletion from anywhere.
	excused := a.atLimit() && (a.first == 0 && a.mayHaveExpired(a.was.LastTime) || a.first > a.was.First)
	for i, b := range a.blocks {
		if b.flaw == noFlaw && !b.shrunk {
			continue
		}
		from, to := a.gapAt(i)
		l.from, l.to = cmp.Or(l.from, from), to
		// A block of events may have been compressed as the server stopped.
		lost = lost || closed && (b.flaw != noFlaw || b.from.IsZero() || isKeyed(a.stream))
		lost = lost || b.flaw == hole || b.flaw == tornEnd && !a.mayBeTorn(i)
		excused = excused || a.hasMarkers() && a.now.Sub(from) > markerAge && a.before.Taken.Sub(to) < markerAge+time.Minute
	}
	// An object that is being replaced has chunks under two subjects.
	excused = excused || strings.HasPrefix(a.stream, "OBJ_") && l.entries <= 1
	cutShort := a.last < a.was.Last && a.was.Entries > 0 && !a.mayHaveExpired(a.was.LastTime)
	return l, lost || cutShort || l.entries > 0 && !excused
}

func (a *audit) hasMarkers() bool { return strings.HasPrefix(a.stream, "KV_") }

// atLimit reports whether the oldest message may have had to go.
func (a *audit) atLimit() bool {
	return a.mayHaveExpired(a.was.FirstTime) || a.was.MaxBytes > 0 && a.was.Bytes+a.added+maxPayloadBytes > uint64(a.was.MaxBytes)
}

func (a *audit) mayHaveExpired(stored time.Time) bool {
	marker := a.hasMarkers() && a.now.Sub(stored) > markerAge && a.before.Taken.Sub(stored) < markerAge+time.Minute
	return marker || a.was.MaxAge > 0 && a.now.Sub(stored) > a.was.MaxAge
}

// mayBeTorn reports whether the server may have been writing at a block's end when it was stopped.
func (a *audit) mayBeTorn(i int) bool {
	// A relaxed stream may begin a block before it has written out the one before.
	recent := i == len(a.blocks)-1 || i == len(a.blocks)-2 && (a.was.Relaxed || !a.known)
	return recent && a.blocks[i].reached >= a.was.Last
}

// gapAt bounds the times of the messages that a block has lost.
func (a *audit) gapAt(i int) (from, to time.Time) {
	from, to = a.was.FirstTime, a.now
	for _, b := range a.blocks[:i] {
		from = cmp.Or(b.to, from)
	}
	// A block that was compacted or cut at a record's end does not show which of its messages went.
	if a.blocks[i].flaw != noFlaw {
		from = cmp.Or(a.blocks[i].intact, from)
	}
	for _, b := range slices.Backward(a.blocks[i+1:]) {
		to = cmp.Or(b.from, to)
	}
	return from, to
}

// mend leaves only whole records in the blocks. It removes the files that NATS can make again, if they no longer fit.
func (a *audit) mend(r *report) error {
	folder, changed := filepath.Join(streamsDir(a.dir), a.stream), r.names(a.stream)
	for _, b := range a.blocks {
		if changed = changed || b.flaw != noFlaw; b.flaw == noFlaw {
			continue
		}
		path := blockPath(a.dir, a.stream, b.number)
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		var whole []byte
		readBlock(a.stream, strconv.Itoa(b.number), content, func(r blockRecord, _ bool) { whole = append(whole, r.raw...) })
		r.keep(a.stream, filepath.Base(path), content)
		if bytes.HasPrefix(content, whole) {
			err = os.Truncate(path, int64(len(whole))) // It needs no room, and a full disk is what tears most writes.
		} else {
			err = replaceFile(path, whole)
		}
		if err != nil {
			return err
		}
	}
	var stale []error
	if changed {
		stale = append(stale, removeIfThere(filepath.Join(folder, "msgs", "index.db")))
	}
	// NATS skips a stream whose description is damaged. Without one, the stream is made again around its blocks.
	meta, metaSum := filepath.Join(folder, server.JetStreamMetaFile), filepath.Join(folder, server.JetStreamMetaFileSum)
	description, _ := os.ReadFile(meta)
	wanted, _ := os.ReadFile(metaSum)
	key := sha256.Sum256([]byte(a.stream))
	sum, _ := highwayhash.New64(key[:]) // The key has the right length.
	sum.Write(description)
	if hex.EncodeToString(sum.Sum(nil)) != string(wanted) {
		stale = append(stale, removeIfThere(meta), removeIfThere(metaSum))
	}
	return errors.Join(stale...)
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// replaceFile leaves the old content or the new, whenever it is interrupted.
func replaceFile(path string, content []byte) error {
	file, err := os.OpenFile(path+".tmp", os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), path)
}
