//go:build !linux

package follow

import (
	"os"
	"time"
)

func executable() (string, error) { return os.Executable() }

func birth(*os.File) (time.Time, bool) { return time.Time{}, false }

func awaitWrites([]string, time.Duration) []string { return nil }
