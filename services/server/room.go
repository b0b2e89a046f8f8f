package server

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// leastRoom is enough for the store to open and go on for a while.
const leastRoom = 4 << 20

// awaitRoom reports whether the folder took a write before ctx ended. Only a write shows a quota or a failed disk.
func awaitRoom(ctx context.Context, dir string) bool {
	path, content := filepath.Join(dir, "room.test"), make([]byte, leastRoom)
	for ctx.Err() == nil {
		if errors.Join(os.WriteFile(path, content, 0o600), os.Remove(path)) == nil {
			return true
		}
		wait.Sleep(ctx, 2*time.Second)
	}
	return false
}
