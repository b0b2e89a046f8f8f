package server

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// leastDiskSpace is enough for the store to open and go on for a while.
const leastDiskSpace = 4 << 20

// awaitDiskSpace waits until a test file can be written, and reports whether that happened before ctx ended.
// Free-space figures would miss a quota or a failed disk.
func awaitDiskSpace(ctx context.Context, dir string) bool {
	path, content := filepath.Join(dir, "room.test"), make([]byte, leastDiskSpace)
	for ctx.Err() == nil {
		if errors.Join(os.WriteFile(path, content, 0o600), os.Remove(path)) == nil {
			return true
		}
		wait.Sleep(ctx, 2*time.Second)
	}
	return false
}
