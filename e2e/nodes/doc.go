// Package nodes tests, under real Slurm and with real mail, what is said of nodes that break, die and are drained.
package nodes
