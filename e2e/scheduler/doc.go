// Package scheduler tests the poller and the hooks against a real Slurm.
package scheduler
