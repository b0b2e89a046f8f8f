package sdk

import (
	"cmp"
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

// Rule is a condition over the job's steps and metrics, such as "isnan(val_loss)". Its findings have its name.
type Rule struct {
	Name, When string
	// For is how long the condition must hold. Without it, one value is enough.
	For time.Duration
	// Severity is info, warning (the default) or critical.
	Severity string
	// Summary is a sentence for the message, in which {NAME} stands for a value.
	Summary string
}

// Rule adds a rule to the job, or replaces the one of that name. The service checks it, and OnError hears of a refusal.
func (r *Run) Rule(rule Rule) {
	key := "rule." + rule.Name
	r.Choose(key+"="+rule.When, key+".for="+rule.For.String(), key+".severity="+cmp.Or(rule.Severity, "warning"), key+".summary="+rule.Summary)
}
