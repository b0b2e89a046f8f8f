package follow

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

const (
	maxFiles = 16
	// readBytes is the most that one answer holds, and historyBytes how much of a file's past is read.
	readBytes    = 4 << 20
	historyBytes = 256 << 10
	// backlogBytes is how far a follower may fall behind before it jumps to the end.
	backlogBytes = 28 << 20
	// markBytes before a cursor tell a file that was emptied and has grown again from one that only grew.
	markBytes = 256
	// clockSlack allows for a start time in whole seconds, on another clock than the file system's.
	clockSlack = 2 * time.Second
)

// request asks for what a job's files have gained. Whoever answers keeps no state.
type request struct {
	Job     string            `json:",omitzero"`
	UID     int               `json:",omitzero"`
	Paths   []string          `json:",omitzero"`
	Nodes   []string          `json:",omitzero"`
	Cursors map[string]cursor `json:",omitzero"`
	Started time.Time         `json:",omitzero"`
	// First is the attempt's first look, and Missed are the paths that the last look did not find.
	First  bool     `json:",omitzero"`
	Missed []string `json:",omitzero"`
	// Unseen says that no follower has reported any of this attempt.
	Unseen, Requeued bool `json:",omitzero"`
	// Whole asks for files from their start, because they make no sense from anywhere else.
	Whole bool `json:",omitzero"`
	// Limit, if set, is the most to read of each file. Latest asks for the end of one that has gained more.
	Limit  int64 `json:",omitzero"`
	Latest bool  `json:",omitzero"`
	// Exact says that a * in a path stands for itself.
	Exact bool `json:",omitzero"`
	// Search, if set, asks for no data, but for the names of files.
	Search *search `json:",omitzero"`
	// Dumps are the paths of flight recorder dumps to read.
	Dumps []string `json:",omitzero"`
}

type answer struct {
	Chunks  []chunk  `json:",omitzero"`
	Missing []string `json:",omitzero"`
	Dumps   []dump   `json:",omitzero"`
	// Problem says why a path gave no chunk.
	Problem string   `json:",omitzero"`
	Found   findings `json:",omitzero"`
}

// cursor is a position in a file.
type cursor struct {
	Inode  uint64
	Offset int64
	Mark   uint32
	// Modified is when the file had last been written, in nanoseconds.
	Modified int64
}

type chunk struct {
	Path   string `json:",omitzero"`
	Data   []byte `json:",omitzero"`
	Cursor cursor `json:",omitzero"`
	// History is data that is not news: an earlier run's, or reported before a restart.
	History bool `json:",omitzero"`
	// Own marks history that this attempt has written.
	Own bool `json:",omitzero"`
	// Rewound says that the file was emptied or replaced, and Skipped that Data may start within a line.
	Rewound, Skipped bool `json:",omitzero"`
	More             bool `json:",omitzero"`
}

// serve answers a request with this process's rights.
func serve(q request) (a answer) {
	if s := q.Search; s != nil && s.Watch != nil {
		return answer{Found: q.watch()}
	} else if s != nil {
		return answer{Found: q.find()}
	}
	a.Dumps = q.readDumps()
	var opened []fs.FileInfo
	budget := int64(readBytes)
	for _, pattern := range q.Paths {
		paths, err := q.expand(pattern)
		for _, path := range paths {
			file, info, openErr := openOwned(path, q.UID)
			if openErr != nil {
				err = openErr
				continue
			}
			if !slices.ContainsFunc(opened, func(other fs.FileInfo) bool { return os.SameFile(other, info) }) && len(opened) < maxFiles {
				opened = append(opened, info)
				if c, readErr := q.read(file, info, pattern, budget); readErr != nil {
					err = readErr
				} else {
					a.Chunks, budget = append(a.Chunks, c), budget-int64(len(c.Data))
				}
			}
			file.Close()
		}
		if errors.Is(err, fs.ErrNotExist) {
			a.Missing = append(a.Missing, pattern)
		}
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		if err != nil && a.Problem == "" {
			a.Problem = fmt.Sprintf("%s: %v", pattern, err)
		}
	}
	return a
}

// expand lists the files for a path. Of a pattern's matches it takes only those that name the job or one of its nodes.
func (q request) expand(pattern string) ([]string, error) {
	if !filepath.IsAbs(pattern) {
		return nil, errors.New("the path is not absolute")
	}
	if q.Exact || !strings.Contains(pattern, "*") {
		return []string{pattern}, nil
	}
	// A * in a folder's name could send the search through a whole file system.
	if strings.Count(filepath.Dir(pattern), "*") > 1 {
		return nil, errors.New("too many parts of the path are unknown")
	}
	matches, _ := filepath.Glob(strings.NewReplacer(`\`, `\\`, "[", `\[`, "?", `\?`).Replace(pattern))
	matches = slices.DeleteFunc(matches, func(path string) bool {
		named := len(q.Nodes) == 0 || slices.ContainsFunc(q.Nodes, func(node string) bool { return strings.Contains(path, hostlist.Short(node)) })
		return !named && !strings.Contains(path, q.Job) || q.Whole && q.outdated(path)
	})
	if len(matches) == 0 {
		return nil, syscall.ENOENT
	}
	return matches[:min(len(matches), maxFiles)], nil
}

// outdated reports whether only earlier runs have written the file.
func (q request) outdated(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.ModTime().Before(q.Started.Add(-clockSlack))
}

// openOwned opens a regular file that uid owns. Opening it anew for each read makes NFS ask for its size.
func openOwned(path string, uid int) (*os.File, fs.FileInfo, error) {
	check := func(info fs.FileInfo, err error) error {
		switch {
		case err != nil:
			return err
		case !info.Mode().IsRegular():
			return errors.New("not a regular file")
		case int(info.Sys().(*syscall.Stat_t).Uid) != uid:
			return errors.New("the file is not the job's user's own")
		}
		return nil
	}
	// Merely opening a device can act on it. The second check is of the file that was really opened.
	if err := check(os.Stat(path)); err != nil {
		return nil, nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err := check(info, err); err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func (q request) read(file *os.File, info fs.FileInfo, pattern string, budget int64) (chunk, error) {
	c := chunk{Path: file.Name()}
	size, inode := info.Size(), info.Sys().(*syscall.Stat_t).Ino
	before := func(t time.Time) bool { return t.Before(q.Started.Add(-clockSlack)) }
	from, known := q.Cursors[c.Path]
	if known {
		mark, err := markAt(file, from.Offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return c, err
		}
		// An attempt that crashes as the last did may have written the very same log before its first look.
		again := q.First && q.Requeued && size == from.Offset && info.ModTime().UnixNano() != from.Modified && !before(info.ModTime())
		// A file that was copied into place, or remounted, has a new inode and the same past.
		c.Rewound = again || err != nil || mark != from.Mark || inode != from.Inode && from.Offset < markBytes
		if c.Rewound {
			from.Offset = 0
		}
	}
	appeared := slices.Contains(q.Missed, pattern)
	switch {
	case q.Whole:
		born, ok := birth(file)
		c.History = before(info.ModTime()) || ok && before(born) || q.First && !q.Unseen
	case (q.First || !known) && !appeared && before(info.ModTime()):
		from.Offset = size // all of it is an earlier run's
	case known:
		c.History = c.Rewound && !q.First && size > readBytes
	case !appeared:
		born, ok := birth(file)
		c.Own = ok && !before(born) || !ok && !q.Requeued
		c.History = !q.Unseen || !c.Own
	}
	if behind := size - from.Offset; behind > historyBytes && !q.Whole && (c.History || behind > backlogBytes) {
		from.Offset, c.Skipped = size-historyBytes, true
	}
	if q.Latest && !q.Whole && !c.History && size-from.Offset > q.Limit {
		from.Offset, c.Skipped = size-q.Limit, true
	}
	want := size - from.Offset
	if !c.History || q.Whole {
		want = min(want, max(budget, 0), cmp.Or(q.Limit, readBytes))
	}
	c.Data = make([]byte, max(want, 0))
	n, err := file.ReadAt(c.Data, from.Offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return c, err
	}
	c.Data, c.More = c.Data[:n], from.Offset+want < size
	if !c.More {
		// NFS can show zeros in place of data that is still on its way.
		c.Data = bytes.TrimRight(c.Data, "\x00")
	}
	c.Cursor = cursor{Inode: inode, Offset: from.Offset + int64(len(c.Data)), Modified: info.ModTime().UnixNano()}
	if c.Cursor.Mark, err = markAt(file, c.Cursor.Offset); errors.Is(err, io.EOF) {
		err = nil // emptied just now, which the next read finds
	}
	return c, err
}

func markAt(file *os.File, offset int64) (uint32, error) {
	before := make([]byte, min(max(offset, 0), markBytes))
	_, err := file.ReadAt(before, offset-int64(len(before)))
	return crc32.ChecksumIEEE(before), err
}
