package event

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// line is an event as one line of JSON.
type line struct {
	Type    Type      `json:"type"`
	Time    time.Time `json:"time,omitzero"`
	Cluster string    `json:"cluster,omitempty"`
	Source  string    `json:"source,omitempty"`
	Job     jobID     `json:"job,omitempty"`
	Attempt int       `json:"attempt,omitempty"`
	Rank    *int      `json:"rank,omitempty"`
	Node    string    `json:"node,omitempty"`
	Device  name      `json:"device,omitempty"`
	UUID    string    `json:"uuid,omitempty"`
	Model   string    `json:"model,omitempty"`
	*JobSpec
	Nodes        map[string][]name `json:"nodes,omitempty"`
	Step         *int64            `json:"step,omitempty"`
	PlannedSteps int64             `json:"planned_steps,omitempty"`
	Phase        Phase             `json:"phase,omitempty"`
	Stage        Stage             `json:"stage,omitzero"`
	Checkpoint   string            `json:"checkpoint,omitempty"`
	Values       namedValues       `json:"values,omitzero"`
	Class        ErrorClass        `json:"class,omitempty"`
	Bearing      Bearing           `json:"bearing,omitempty"`
	Status       Status            `json:"status,omitempty"`
	Text         string            `json:"text,omitempty"`
	GPUs         []name            `json:"gpus,omitempty"`
	Command      *Command          `json:"command,omitempty"`
	Processes    *Processes        `json:"processes,omitempty"`
	Collective   *Collective       `json:"collective,omitempty"`
	Metrics      Metrics           `json:"metrics,omitempty"`
	Alert        *Alert            `json:"alert,omitempty"`
	// A node's state and reason have the keys of a job's, so they pass through JobSpec.
	By           string    `json:"by,omitempty"`
	Since        time.Time `json:"since,omitzero"`
	Booted       time.Time `json:"booted,omitzero"`
	Unresponsive bool      `json:"unresponsive,omitempty"`
	Off          bool      `json:"off,omitempty"`
}

// UnknownSignalsError names values that are not in the catalogue. The rest of the event was read.
type UnknownSignalsError struct{ Names []string }

func (e *UnknownSignalsError) Error() string {
	return fmt.Sprintf("values left out, because they are not signals: %.200q", e.Names)
}

// MarshalLine writes the event as an event line, without the newline.
func (e *Event) MarshalLine() ([]byte, error) {
	l := line{
		Type: e.Type, Time: e.Time.UTC(), Cluster: e.Cluster, Source: e.Source, Job: jobID(e.Job), Attempt: e.Attempt,
		Node: e.Node, Device: name(e.Device), UUID: e.UUID, Model: e.Model, JobSpec: e.Spec,
		PlannedSteps: e.PlannedSteps, Phase: e.Phase, Values: namedValues{known: e.Values},
		Class: e.Class, Bearing: e.Bearing, Status: e.Status, Text: e.Text, GPUs: convert[name](e.GPUs), Command: e.Command,
		Stage: e.Stage, Checkpoint: e.Checkpoint, Processes: e.Processes, Collective: e.Collective, Metrics: e.Metrics, Alert: e.Alert,
	}
	if e.Type == TypeStep || e.Type == TypeCollective || e.Rank != 0 {
		l.Rank = &e.Rank
	}
	if e.Type == TypeStep || e.Step != 0 {
		l.Step = &e.Step
	}
	if e.Spec != nil {
		l.Nodes = convertNodes[name](e.Spec.Nodes)
	}
	if s := e.NodeStatus; s != nil {
		l.JobSpec = &JobSpec{State: State(s.State), Reason: s.Reason}
		l.By, l.Since, l.Booted, l.Unresponsive, l.Off = s.By, s.Since.UTC(), s.Booted.UTC(), s.Unresponsive, s.Off
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(l)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

// ParseLine reads and validates an event line. With an *UnknownSignalsError the event is still good.
func ParseLine(text []byte) (Event, error) {
	var l line
	if err := json.Unmarshal(text, &l); err != nil {
		return Event{}, explain(err)
	}
	e := Event{
		Type: Type(strings.ToLower(string(l.Type))), Time: l.Time, Cluster: l.Cluster, Source: l.Source,
		Job: string(l.Job), Attempt: l.Attempt, Node: l.Node, Device: string(l.Device), UUID: l.UUID, Model: l.Model,
		PlannedSteps: l.PlannedSteps, Phase: Phase(strings.ToLower(string(l.Phase))), Values: l.Values.known,
		Class: l.Class, Bearing: l.Bearing, Status: l.Status, Text: l.Text, GPUs: convert[string](l.GPUs), Command: l.Command,
		Stage: l.Stage, Checkpoint: l.Checkpoint, Processes: l.Processes, Collective: l.Collective, Metrics: l.Metrics, Alert: l.Alert,
	}
	if l.Rank != nil {
		e.Rank = *l.Rank
	}
	if l.Step != nil {
		e.Step = *l.Step
	} else if e.Type == TypeStep {
		return Event{}, errors.New(`a step event needs "step"`)
	}
	if e.Type == TypeJob && l.JobSpec != nil {
		e.Spec = l.JobSpec
		e.Spec.State = State(strings.ToLower(string(e.Spec.State)))
		e.Spec.Nodes = convertNodes[string](l.Nodes)
	}
	if e.Processes != nil && l.JobSpec != nil {
		e.Spec = &JobSpec{UID: l.UID, User: l.User} // whose processes they are
	}
	if e.Type == TypeNode && l.JobSpec != nil {
		e.NodeStatus = &NodeStatus{NodeState(strings.ToLower(string(l.State))), l.Reason, l.By, l.Since, l.Booted, l.Unresponsive, l.Off}
	}
	if e.Source == "" && (e.Type == TypeStep || e.Type == TypeHeartbeat || e.Type == TypeError || e.Type == TypeMetrics) {
		e.Source = SourceSDK
	}
	if err := e.Validate(); err != nil {
		return Event{}, err
	}
	if len(l.Values.unknown) > 0 {
		return e, &UnknownSignalsError{l.Values.unknown}
	}
	return e, nil
}

// explain puts the JSON decoder's errors in the words of an event line.
func explain(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return fmt.Errorf("an event is a JSON object, not a JSON %s", wrong.Value)
		}
		return fmt.Errorf("%q cannot be a JSON %.40s", strings.TrimPrefix(wrong.Field, "JobSpec."), wrong.Value)
	}
	if wrong, ok := errors.AsType[*time.ParseError](err); ok {
		return fmt.Errorf("time %.40q is not RFC 3339, such as 2026-03-02T10:00:00Z", wrong.Value)
	}
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON: %w", err)
	}
	return err
}

// name is an id, which people write with or without quotes.
type name string

func (n *name) UnmarshalJSON(text []byte) error {
	if text[0] >= '0' && text[0] <= '9' {
		*n = name(text)
		return nil
	}
	return json.Unmarshal(text, (*string)(n))
}

// jobID is a job's id, which a table with gaps turns from 4201 into the number 4201.0.
type jobID string

func (j *jobID) UnmarshalJSON(text []byte) error {
	return (*name)(j).UnmarshalJSON(bytes.TrimSuffix(text, []byte(".0")))
}

func convert[To, From ~string](from []From) []To {
	var to []To
	for _, s := range from {
		to = append(to, To(s))
	}
	return to
}

func convertNodes[To, From ~string](from map[string][]From) map[string][]To {
	if from == nil {
		return nil
	}
	to := make(map[string][]To, len(from))
	for node, gpus := range from {
		to[node] = append([]To{}, convert[To](gpus)...)
	}
	return to
}

// namedValues is Values as a JSON object. A null is a missing value.
type namedValues struct {
	known   Values
	unknown []string
}

func (n namedValues) IsZero() bool { return len(n.known) == 0 }

func (n namedValues) MarshalJSON() ([]byte, error) {
	out := []byte{'{'}
	for i, v := range n.known {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(strconv.AppendQuote(out, v.Signal.String()), ':')
		switch size := math.Abs(v.Number); {
		case math.IsNaN(size):
			out = append(out, `"NaN"`...)
		case math.IsInf(v.Number, 1):
			out = append(out, `"Infinity"`...)
		case math.IsInf(v.Number, -1):
			out = append(out, `"-Infinity"`...)
		case size != 0 && (size < 1e-6 || size >= 1e21):
			out = strconv.AppendFloat(out, v.Number, 'e', -1, 64)
		default:
			out = strconv.AppendFloat(out, v.Number, 'f', -1, 64)
		}
	}
	return append(out, '}'), nil
}

func (n *namedValues) UnmarshalJSON(text []byte) error {
	var raw map[string]json.RawMessage
	if json.Unmarshal(text, &raw) != nil {
		return errors.New(`"values" must be an object of signals and numbers`)
	}
	*n = namedValues{}
	for key, value := range raw {
		signal, ok := LookupSignal(key)
		if !ok {
			n.unknown = append(n.unknown, key)
			continue
		}
		written := string(bytes.Trim(value, `"`))
		if written == "null" || written == "" {
			continue
		}
		number, err := strconv.ParseFloat(written, 64)
		if err != nil {
			return fmt.Errorf("%s is %.40s, which is not a number", key, value)
		}
		n.known = append(n.known, Value{signal, number})
	}
	slices.SortFunc(n.known, func(a, b Value) int { return int(a.Signal) - int(b.Signal) })
	slices.Sort(n.unknown)
	return nil
}
