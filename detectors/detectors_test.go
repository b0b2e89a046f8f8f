package detectors

import (
	"reflect"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/detectors/fabric"
	"github.com/jobwatch-hpc/jobwatch/detectors/gpu"
)

type validator interface{ Validate() error }

func TestEveryKindChecksItsSettings(t *testing.T) {
	defaults := DefaultSettings()
	for _, d := range defaults.definitions() {
		if reflect.TypeOf(d).Elem().NumField() == 1 {
			continue // It can only be turned off.
		}
		if err := d.(validator).Validate(); err != nil {
			t.Errorf("%T: %v", d, err)
		}
	}
	bad := []validator{gpu.Expected{Nodes: "gpu[", GPUs: 8}, fabric.Expected{Nodes: "gpu*"}}
	for _, d := range new(Settings).definitions() {
		if s, ok := d.(validator); ok {
			bad = append(bad, s)
		}
	}
	for _, s := range bad {
		if s.Validate() == nil {
			t.Errorf("%#v passed", s)
		}
	}
}

func TestEveryKindHasItsNameAsItsKeyAndHasWords(t *testing.T) {
	for i, spec := range DefaultSettings().Catalog() {
		if key := reflect.TypeFor[Settings]().Field(i).Tag.Get("yaml"); key != string(spec.Name) || spec.Words == nil {
			t.Errorf("%s is listed under %q, or has no words", spec.Name, key)
		}
	}
}
