package ingest

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"
)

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
