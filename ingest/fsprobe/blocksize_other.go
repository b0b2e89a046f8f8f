//go:build !linux

package fsprobe

import "syscall"

func blockSize(stat *syscall.Statfs_t) float64 { return float64(stat.Bsize) }
