package ingest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits of a reader: of one line, and of a document that must be held whole.
const (
	MaxLineBytes     = 1 << 20
	MaxDocumentBytes = 256 << 20
)

// Decode drops a byte-order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass unchanged.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Lines calls each with every line of r, without its line ending. The bytes are valid until each returns.
// A line over MaxLineBytes is a problem, and is skipped without being held.
func Lines(r io.Reader, file File, sink Sink, each func(number int, line []byte)) error {
	return LinesUpTo(MaxLineBytes, r, file, sink, each)
}

// LinesUpTo is Lines with another limit.
func LinesUpTo(limit int, r io.Reader, file File, sink Sink, each func(number int, line []byte)) error {
	reader := bufio.NewReaderSize(r, 16<<10)
	var long []byte
	for number := 1; ; number++ {
		line, err := reader.ReadSlice('\n')
		for long = long[:0]; errors.Is(err, bufio.ErrBufferFull); line, err = reader.ReadSlice('\n') {
			if len(long) <= limit {
				long = append(long, line...)
			}
		}
		if len(long) > 0 {
			long = append(long, line...)
			line = long
		}
		if len(line) > limit {
			sink.Problem(file.Errorf(number, "the line is over the limit of %d bytes", limit))
		} else if number == 1 && err != nil {
			// A file without a single line feed may end its lines with carriage returns.
			for i, part := range bytes.FieldsFunc(line, func(r rune) bool { return r == '\r' }) {
				each(i+1, part)
			}
		} else if len(line) > 0 {
			each(number, bytes.TrimRight(line, "\r\n"))
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return file.Errorf(number, "%w", err)
		}
	}
}

// Document reads all of r, and refuses more than MaxDocumentBytes.
func Document(r io.Reader, file File) ([]byte, error) {
	return ReadAll(r, file, "document", MaxDocumentBytes)
}

// ReadAll reads all of r, and refuses more than limit bytes. The error calls the content what.
func ReadAll(r io.Reader, file File, what string, limit int) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, file.Errorf(0, "%w", err)
	}
	if len(content) > limit {
		return nil, file.Errorf(0, "the %s is over the limit of %d MiB", what, limit>>20)
	}
	return content, nil
}

// Locate globs for pattern in a copy of any of the folders in above, which is the path that leads to pattern on a live host.
func Locate(root fs.FS, above, pattern string) []string {
	for {
		if found, _ := fs.Glob(root, path.Join(above, pattern)); len(found) > 0 || above == "" {
			return found
		}
		_, above, _ = strings.Cut(above, "/")
	}
}

// ReadIn reads one file of a folder, and names it in errors by its whole path.
func ReadIn(root fs.FS, name string, folder File, read func(io.Reader, File) error) error {
	folder.Name = path.Join(folder.Name, name)
	// Opening a pipe in a copied tree would block.
	if info, err := fs.Stat(root, name); err == nil && !info.Mode().IsRegular() {
		return folder.Errorf(0, "not a regular file")
	}
	f, err := root.Open(name)
	if err != nil {
		return folder.Errorf(0, "%w", err)
	}
	defer f.Close()
	return read(Decode(f), folder)
}

// OfFile is the Tree for a format that is one file of /proc or /sys. The arguments are those of Locate.
func (f Format) OfFile(above, pattern string) Tree {
	return Tree{Name: f.Name, Read: func(root fs.FS, folder File, sink Sink) error {
		found := Locate(root, above, pattern)
		if len(found) == 0 {
			return ErrAbsent
		}
		return ReadIn(root, found[0], folder, func(r io.Reader, file File) error { return f.Read(r, file, sink) })
	}}
}

// Live is the Source that reads the tree from one of a host's own folders.
func (t Tree) Live(name, folder string) Source { return liveTree{t, name, folder} }

type liveTree struct {
	tree         Tree
	name, folder string
}

func (l liveTree) Name() string { return l.name }

func (l liveTree) Poll(_ context.Context, _ time.Time, sink Sink) error {
	return l.tree.Read(os.DirFS(l.folder), File{Name: l.folder}, sink)
}
