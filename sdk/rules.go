package sdk

import (
	"time"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// Metric is one of the job's own, for its rules. A name such as "eval/loss" is read as eval_loss.
// The service takes 32 at once, with names of at most 64 bytes.
func Metric(name string, number float64) Value { return Value{clip(name), number} }

// Metrics reports values made by [Metric] between steps, such as a validation's. It counts as no step.
func (r *Run) Metrics(values ...Value) {
	numbers := make(map[string]float64, len(values))
	for _, v := range values {
		numbers[v.name] = v.number
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(time.Now(), &v1.Progress{What: &v1.Progress_Metrics{Metrics: &v1.Metrics{Values: numbers}}})
}
