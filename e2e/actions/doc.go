// Package actions has jobwatch requeue, signal and stop jobs, and drain nodes, under real Slurm.
package actions
