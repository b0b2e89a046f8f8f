// Package detectors turns events into findings, with no I/O and no clock.
//
// There are three scopes: a Node, a Job and the Cluster. Each is plain data whose zero value is
// ready, which encoding/gob saves and restores, and which one goroutine uses at a time. The events
// that they see hold possible values only, have their Arrived time set, and must not be changed or kept.
package detectors

import "github.com/jobwatch-hpc/jobwatch/internal/event"

// Report takes a finding when it opens, changes or ends.
type Report func(event.Finding)

// Settings are the keys under "detectors": one for each kind.
type Settings struct {
	Device DeviceSettings `yaml:",inline"`
	Job    JobSettings    `yaml:",inline"`
}

// DefaultSettings returns the thresholds that hold where a site sets none.
func DefaultSettings() Settings {
	return Settings{Device: defaultDeviceSettings(), Job: defaultJobSettings()}
}
