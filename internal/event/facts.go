package event

import (
	"reflect"
	"time"
)

// Facts are what a finding knows beyond its fixed fields, by names that its kind chooses. Each is a number,
// a string or a bool. An absent fact reads as zero. They are not changed once the finding is reported.
type Facts map[string]any

// Number returns a numeric fact. A length of time is in seconds.
func (fs Facts) Number(name string) float64 {
	v, _ := fs[name].(float64)
	return v
}

// Int returns a numeric fact that is a count.
func (fs Facts) Int(name string) int { return int(fs.Number(name)) }

// Text returns a fact that is a name.
func (fs Facts) Text(name string) string {
	v, _ := fs[name].(string)
	return v
}

// Is returns a fact that is true or false.
func (fs Facts) Is(name string) bool { return fs[name] == true }

// Plain returns the facts in the three types that are stored, without those that are zero.
func (fs Facts) Plain() Facts {
	plain := Facts{}
	for name, fact := range fs {
		switch v := reflect.ValueOf(fact); {
		case v.IsZero():
		case v.Type() == reflect.TypeFor[time.Duration]():
			plain[name] = time.Duration(v.Int()).Seconds()
		case v.Kind() == reflect.String:
			plain[name] = v.String()
		case v.Kind() == reflect.Bool:
			plain[name] = true
		default:
			plain[name] = v.Convert(reflect.TypeFor[float64]()).Float()
		}
	}
	if len(plain) == 0 {
		return nil
	}
	return plain
}
