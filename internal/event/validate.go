package event

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
)

// The limits of one event.
const (
	MaxNameBytes = 256
	MaxTextBytes = 16 << 10
	MaxPathBytes = 1 << 10
	MaxRank      = 1<<20 - 1
)

// Validate says what the event lacks for its type, or which limit it is over.
func (e *Event) Validate() error {
	for _, field := range [...]struct{ key, value string }{
		{"cluster", e.Cluster}, {"source", e.Source}, {"node", e.Node}, {"device", e.Device},
		{"uuid", e.UUID}, {"model", e.Model}, {"job", e.Job}, {"class", string(e.Class)}, {"stage.loss", e.Stage.Loss},
	} {
		if len(field.value) > MaxNameBytes || strings.ContainsFunc(field.value, unicode.IsControl) {
			return fmt.Errorf("%q must be at most %d bytes, with no control characters", field.key, MaxNameBytes)
		}
	}
	switch {
	case len(e.Text) > MaxTextBytes:
		return fmt.Errorf(`"text" is over the limit of %d bytes`, MaxTextBytes)
	case len(e.Checkpoint) > MaxPathBytes || strings.ContainsFunc(e.Checkpoint, unicode.IsControl):
		return fmt.Errorf(`"checkpoint" must be at most %d bytes, with no control characters`, MaxPathBytes)
	case e.Stage.Work != "" && !slices.Contains(Works(), e.Stage.Work):
		return fmt.Errorf("unknown work %.40q: use one of %v", e.Stage.Work, Works())
	case e.Rank < 0 || e.Rank > MaxRank:
		return fmt.Errorf(`"rank" must be from 0 to %d`, MaxRank)
	case e.Attempt < 0 || e.Step < 0:
		return errors.New(`"attempt" and "step" cannot be negative`)
	case outOfRange(e.Time):
		return fmt.Errorf(`"time" is in the year %d`, e.Time.Year())
	case e.Spec != nil && outOfRange(e.Spec.Deadline):
		return fmt.Errorf(`"deadline" is in the year %d: leave it out for a job with no limit`, e.Spec.Deadline.Year())
	case e.Phase != "" && !slices.Contains(Phases(), e.Phase):
		return fmt.Errorf("unknown phase %.40q: use one of %v", e.Phase, Phases())
	case e.Bearing != "" && !slices.Contains(Bearings(), e.Bearing):
		return fmt.Errorf("unknown bearing %.40q: use one of %v", e.Bearing, Bearings())
	}
	if err := e.validateMetrics(); err != nil {
		return err
	}
	return e.validateType()
}

func outOfRange(t time.Time) bool {
	year := t.Year()
	return !t.IsZero() && (year < 1969 || year > 2200)
}

func (e *Event) validateType() error {
	needs := func(met bool, what string) error {
		if met {
			return nil
		}
		return fmt.Errorf("a %s event needs %s", e.Type, what)
	}
	switch e.Type {
	case TypeJob:
		if e.Job == "" || e.Spec == nil || !slices.Contains(States(), e.Spec.State) {
			return needs(false, fmt.Sprintf(`"job", and a "state" out of %v`, States()))
		}
		return nil
	case TypeNode:
		return e.validateNode()
	case TypeDevice:
		family := e.Family()
		if slices.ContainsFunc(e.Values, func(v Value) bool { return v.Signal.Family() != family }) {
			return needs(false, "values of one family")
		}
		return needs(e.Device != "" || e.UUID != "", `"device"`)
	case TypeStep, TypeHeartbeat, TypeError:
		return needs(e.Job != "", `"job"`)
	case TypeMetrics:
		return needs(e.Job != "" && len(e.Metrics) > 0, `"job" and "metrics"`)
	case TypeAlert:
		return e.validateAlert()
	case TypeCollective:
		if e.Job == "" || e.Collective == nil {
			return needs(false, `"job" and "collective"`)
		}
		return e.Collective.validate()
	case TypeHolding:
		return needs(e.Job != "" && e.Node != "", `"job" and "node"`)
	case TypeProcesses, TypeStacks:
		if e.Job == "" || e.Node == "" || e.Processes == nil {
			return needs(false, `"job", "node" and "processes"`)
		}
		return e.Processes.validate()
	case TypeHealth:
		known := e.Status == StatusOK || e.Status == StatusFailed || e.Status == StatusStopped
		return needs(e.Source != "" && known, `"source", and a "status" of ok, failed or stopped`)
	case TypeCommand:
		return needs(e.Command != nil, `"command"`)
	case TypeTick:
		return needs(!e.Time.IsZero(), `"time"`)
	}
	return fmt.Errorf(`unknown "type" %.40q: use job, node, device, step, heartbeat or error`, e.Type)
}
