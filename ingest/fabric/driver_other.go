//go:build !linux

package fabric

import "github.com/jobwatch-hpc/jobwatch/internal/event"

// driverStatistics has nothing to ask outside Linux.
type driverStatistics struct{}

func isSysfs(string) bool { return false }

func (*driverStatistics) read(string, *event.Values) {}
