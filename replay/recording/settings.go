package recording

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"

	"go.yaml.in/yaml/v3"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/detectors/rule"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/stored"
)

// settings are an engine's, under the keys of a settings file, which never change.
type settings struct {
	Cluster   string             `yaml:"cluster"`
	Detectors detectors.Settings `yaml:"detectors"`
	Alerting  route.Settings     `yaml:",inline"`
	Site      route.Site         `yaml:"site"`
	Diagnoses diagnosis.Rows     `yaml:"diagnoses,omitempty"`
	Actions   action.Settings    `yaml:"actions,omitempty"`
	Rules     rule.List          `yaml:"rules,omitempty"`
}

// MarshalJSON writes the header in the current format.
func (h Header) MarshalJSON() ([]byte, error) { return new(Packer).header(h) }

func storedSettings(s engine.Settings) (json.RawMessage, error) {
	s.Actions.Drain.Command = nil // A replay runs nothing, and its arguments may hold a secret.
	text, err := yaml.Marshal(settings{s.Cluster, s.Detectors, s.Alerting, s.Alerting.Site, s.Detectors.TrainingCrashed.Diagnoses, s.Actions, rule.Among(s.Detectors.Extra)})
	var tree any
	if err := errors.Join(err, yaml.Unmarshal(text, &tree)); err != nil {
		return nil, err
	}
	return json.Marshal(emptyAsNull(tree))
}

func (h Header) withSettings(stored json.RawMessage) ([]byte, error) {
	type fields Header
	return json.Marshal(struct {
		fields
		Settings json.RawMessage `json:"settings"`
	}{fields(h), stored})
}

// emptyAsNull undoes YAML's writing of nil lists and maps as empty ones.
func emptyAsNull(tree any) any {
	if v := reflect.ValueOf(tree); (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0 {
		return nil
	}
	object, _ := tree.(stored.Object)
	for key, value := range object {
		object[key] = emptyAsNull(value)
	}
	return tree
}

// readSettings reads a header's settings over the defaults.
func readSettings(header []byte, version int) (engine.Settings, error) {
	s := engine.DefaultSettings()
	var tree any
	var part struct{ Settings json.RawMessage }
	err := json.Unmarshal(header, &part)
	if err == nil && part.Settings != nil {
		tree, err = stored.ReadJSON(part.Settings)
	}
	if err == nil && version == 1 {
		tree, err = migrateSettings(tree)
	}
	if err != nil {
		return s, err
	}
	text, err := yaml.Marshal(tree)
	if err != nil {
		return s, err
	}
	read := settings{s.Cluster, s.Detectors, s.Alerting, s.Alerting.Site, s.Detectors.TrainingCrashed.Diagnoses, s.Actions, nil}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&read); err != nil {
		return s, fmt.Errorf("a later version of jobwatch may have written them: %w", err)
	}
	s.Cluster, s.Detectors, s.Alerting, s.Actions = read.Cluster, read.Detectors, read.Alerting, read.Actions
	s.Alerting.Site, s.Detectors.TrainingCrashed.Diagnoses = read.Site, read.Diagnoses
	if err := read.Rules.Check(s.Detectors.Catalog().Names()); err != nil {
		return s, fmt.Errorf("rules: %w", err)
	}
	s.Detectors.Extra = read.Rules.Definitions()
	return s, nil
}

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
