package recording

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/stored"
)

// Format 1 stored settings under the Go names of release 9f08be0. These tables describe that release, and never change.
var (
	format1Moves = [][2]string{
		{"detectors.device", "detectors"},
		{"detectors.job", "detectors"},
		{"detectors.all_reduce_slow", "detectors.allreduce_slow"},
		{"detectors.loss_non_finite", "detectors.loss_nonfinite"},
		{"alerting", "."},
	}
	// format1Maps have keys that a site chose.
	format1Maps = []string{"Accounts", "Users", "RunbookLinks"}
	// format1Durations were numbers of nanoseconds.
	format1Durations = []string{
		"After", "Checkpoint", "EscalateAfter", "Eval", "Horizon", "MaxClockOffset", "MaxLatency", "MaxWait", "MinLatency",
		"MinSilence", "MinWait", "ProbeTimeout", "RemindEvery", "Startup", "StormWindow", "Sustain", "Wait", "WaitTick",
	}
)

// migrateSettings puts the settings of format 1 under the keys of a settings file.
func migrateSettings(tree any) (any, error) {
	tree = renameFields(tree, "")
	return tree, stored.Move(tree, format1Moves...)
}

// renameFields converts the value of the field with a Go name.
func renameFields(tree any, name string) any {
	switch v := tree.(type) {
	case int64:
		if slices.Contains(format1Durations, name) {
			return time.Duration(v).String()
		}
	case []any:
		for i := range v {
			v[i] = renameFields(v[i], "")
		}
	case stored.Object:
		renamed := stored.Object{}
		for key, value := range v {
			if slices.Contains(format1Maps, name) {
				renamed[key] = renameFields(value, "")
			} else {
				renamed[stored.SnakeCase(key)] = renameFields(value, key)
			}
		}
		return renamed
	}
	return tree
}
