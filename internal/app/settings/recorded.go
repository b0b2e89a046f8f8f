package settings

import (
	"errors"
	"reflect"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
)

// CheckRecorded validates the thresholds in a recording as if they came from a settings file.
func CheckRecorded(s engine.Settings, name string) error {
	c := checker{file: ingest.File{Name: name}}
	c.validate(reflect.ValueOf(&s.Detectors).Elem(), "detectors")
	return errors.Join(c.faults...)
}
