// Package faults breaks real jobwatch and NATS processes, their network and their disks, and checks
// that the incidents and messages come out as if nothing had happened. It needs root.
package faults
