package event

import "strings"

// MaxMetricBytes bounds the name of a job's own metric.
const MaxMetricBytes = 64

// MetricName returns a name as rules write it: "Eval/Loss" is eval_loss.
func MetricName(written string) string {
	other := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }
	return strings.Join(strings.FieldsFunc(strings.ToLower(written), other), "_")
}
