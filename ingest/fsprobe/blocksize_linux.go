package fsprobe

import (
	"cmp"
	"syscall"
)

// blockSize is the unit of the block counts. Bsize is only the best size for a transfer.
func blockSize(stat *syscall.Statfs_t) float64 { return float64(cmp.Or(stat.Frsize, stat.Bsize)) }
