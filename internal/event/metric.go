package event

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The limits of a job's own metrics: how many one event holds, and the length of a name.
const (
	MaxMetrics     = 32
	MaxMetricBytes = 64
)

// Metric is a value that a job has named itself, for its own rules. It may be NaN or infinite.
type Metric struct {
	Name   string
	Number float64
}

// Metrics are an event's, each under its MetricName.
type Metrics []Metric

// MetricName returns a name as rules write it: "Eval/Loss" is eval_loss.
func MetricName(written string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(written), notInName), "_")
}

func notInName(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }

// Get returns a metric's value, if there is one.
func (ms Metrics) Get(name string) (float64, bool) {
	if i := slices.IndexFunc(ms, func(m Metric) bool { return m.Name == name }); i >= 0 {
		return ms[i].Number, true
	}
	return 0, false
}

// MarshalJSON writes an object, with NaN and the infinities as strings.
func (ms Metrics) MarshalJSON() ([]byte, error) {
	named := make(map[string]any, len(ms))
	for _, m := range ms {
		if named[m.Name] = m.Number; math.IsNaN(m.Number) || math.IsInf(m.Number, 0) {
			named[m.Name] = fmt.Sprint(m.Number)
		}
	}
	return json.Marshal(named)
}

// UnmarshalJSON reads such an object. A null is a missing value.
func (ms *Metrics) UnmarshalJSON(text []byte) error {
	var named map[string]json.RawMessage
	if json.Unmarshal(text, &named) != nil {
		return errors.New(`"metrics" must be an object of names and numbers`)
	}
	*ms = nil
	for _, name := range slices.Sorted(maps.Keys(named)) {
		written := strings.Trim(string(named[name]), `"`)
		if number, err := strconv.ParseFloat(written, 64); err == nil {
			*ms = append(*ms, Metric{MetricName(name), number})
		} else if written != "null" {
			return fmt.Errorf("the metric %.70q is %.40s, which is not a number", name, named[name])
		}
	}
	return nil
}

func (e *Event) validateMetrics() error {
	if len(e.Metrics) > MaxMetrics {
		return fmt.Errorf(`"metrics" has more than %d names`, MaxMetrics)
	}
	if len(e.Metrics) > 0 && e.Type != TypeStep && e.Type != TypeMetrics {
		return fmt.Errorf(`a %.40s event takes no "metrics"`, e.Type)
	}
	for _, m := range e.Metrics {
		if m.Name == "" || len(m.Name) > MaxMetricBytes || strings.ContainsFunc(m.Name, func(r rune) bool { return r != '_' && notInName(r) }) {
			return fmt.Errorf("the name of a metric has from 1 to %d letters, digits and underscores, unlike %.70q", MaxMetricBytes, m.Name)
		}
	}
	return nil
}
