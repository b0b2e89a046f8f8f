package fsprobe

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// touch asks a file system two questions, and writes nothing. It blocks for as long as the file system does.
func touch(t target) (event.Values, error) {
	if t.timed {
		// No cache knows a name that was never used, so the server itself must say that there is no such file.
		_, err := os.Lstat(path.Join(t.folder, ".jobwatch-probe-"+rand.Text()))
		if err != nil && !refused(err) {
			return nil, err
		}
	}
	var stat syscall.Statfs_t
	err := syscall.Statfs(t.folder, &stat)
	for errors.Is(err, syscall.EINTR) {
		err = syscall.Statfs(t.folder, &stat)
	}
	if err != nil {
		return nil, err
	}
	var space event.Values
	if stat.Blocks > 0 {
		space.Set(event.FSSize, float64(stat.Blocks)*blockSize(&stat))
		space.Set(event.FSFree, float64(stat.Bavail)*blockSize(&stat))
	}
	// A file system that makes inodes as it goes reports none, or all ones.
	if stat.Files > 0 && stat.Ffree <= stat.Files {
		space.Set(event.FSInodes, float64(stat.Files))
		space.Set(event.FSFreeInodes, float64(stat.Ffree))
	}
	return space.Possible(), nil
}

// refused reports whether an error is an answer of a working file system.
func refused(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, errors.ErrUnsupported)
}
