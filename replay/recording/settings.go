package recording

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v3"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/stored"
)

// settings are an engine's, under the keys of a settings file, which never change.
type settings struct {
	Cluster   string             `yaml:"cluster"`
	Detectors detectors.Settings `yaml:"detectors"`
	Alerting  route.Settings     `yaml:",inline"`
	Site      route.Site         `yaml:"site"`
}

// MarshalJSON writes the header in the current format.
func (h Header) MarshalJSON() ([]byte, error) {
	s := h.Settings
	text, err := yaml.Marshal(settings{s.Cluster, s.Detectors, s.Alerting, s.Alerting.Site})
	var tree any
	if err := errors.Join(err, yaml.Unmarshal(text, &tree)); err != nil {
		return nil, err
	}
	type fields Header
	return json.Marshal(struct {
		fields
		Settings any `json:"settings"`
	}{fields(h), emptyAsNull(tree)})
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
	whole, err := stored.ReadJSON(header)
	tree := stored.Take(whole, "settings")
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
	read := settings{s.Cluster, s.Detectors, s.Alerting, s.Alerting.Site}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&read); err != nil {
		return s, fmt.Errorf("a later version of jobwatch may have written them: %w", err)
	}
	s.Cluster, s.Detectors, s.Alerting = read.Cluster, read.Detectors, read.Alerting
	s.Alerting.Site = read.Site
	return s, nil
}
