// Package collectives reads AllReduce times out of PyTorch profiler traces and the tables of nccl-tests.
package collectives

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Profiler reads a Chrome trace from torch.profiler. Each profiled step has the sum of the AllReduces that began in it.
func Profiler() ingest.Format {
	return ingest.Format{
		Name: "PyTorch profiler trace",
		Recognise: func(head []byte) bool {
			has := func(key string) bool { return bytes.Contains(head, []byte(`"`+key+`"`)) }
			return bytes.HasPrefix(bytes.TrimSpace(head), []byte("{")) && (has("traceEvents") || has("schemaVersion") && has("deviceProperties"))
		},
		Read: readTrace,
	}
}

// span is a trace event. Its times are in microseconds.
type span struct {
	Name     string  `json:"name"`
	Category string  `json:"cat"`
	Start    float64 `json:"ts"`
	Duration float64 `json:"dur"`
}

type trace struct {
	baseNanoseconds int64
	distributed     struct{ Rank int }
	steps, reduces  []span
}

func readTrace(r io.Reader, file ingest.File, sink ingest.Sink) error {
	var t trace
	limited := &valueLimit{reader: r}
	decoder := json.NewDecoder(limited)
	limited.consumed = decoder.InputOffset
	err := t.decode(decoder)
	t.emit(file, sink)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the trace is cut short")
	}
	if err != nil {
		return file.Errorf(0, "at byte %d: %w", decoder.InputOffset(), err)
	}
	if len(t.steps)+len(t.reduces) == 0 {
		return file.Errorf(0, "the trace has no ProfilerStep and no AllReduce")
	}
	return nil
}

// valueLimit bounds the size of any one JSON value. The trace as a whole may be of any size.
type valueLimit struct {
	reader   io.Reader
	read     int64
	consumed func() int64
}

func (l *valueLimit) Read(p []byte) (int, error) {
	if l.read-l.consumed() > ingest.MaxDocumentBytes {
		return 0, errors.New("one value is over the limit of a whole document")
	}
	n, err := l.reader.Read(p)
	l.read += int64(n)
	return n, err
}

func (t *trace) decode(decoder *json.Decoder) error {
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		var key json.Token
		if key, err = decoder.Token(); err != nil {
			break
		}
		switch key {
		case "traceEvents":
			err = t.decodeEvents(decoder)
		case "baseTimeNanoseconds":
			err = decoder.Decode(&t.baseNanoseconds)
		case "distributedInfo":
			err = decoder.Decode(&t.distributed)
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
	}
	if err == nil {
		_, err = decoder.Token()
	}
	return err
}

func (t *trace) decodeEvents(decoder *json.Decoder) error {
	if open, err := decoder.Token(); err != nil || open != json.Delim('[') {
		return cmp.Or(err, errors.New("traceEvents is not a list"))
	}
	for decoder.More() {
		var s span
		if err := decoder.Decode(&s); err != nil {
			if _, foreign := errors.AsType[*json.UnmarshalTypeError](err); foreign {
				continue
			}
			return err
		}
		// Skip the copies of annotations on the GPU's timeline. For NCCL use the kernel's span: the CPU's covers only the launch.
		switch name := strings.ToLower(s.Name); {
		case strings.HasPrefix(s.Category, "gpu_"):
		case strings.HasPrefix(name, "profilerstep#"):
			t.steps = append(t.steps, s)
		case name == "gloo:all_reduce", strings.EqualFold(s.Category, "kernel") && strings.Contains(name, "ccl") && strings.Contains(name, "allreduce"):
			t.reduces = append(t.reduces, s)
		}
	}
	_, err := decoder.Token()
	return err
}

func (t *trace) emit(file ingest.File, sink ingest.Sink) {
	steps := t.steps
	if len(steps) == 0 && len(t.reduces) > 0 {
		steps = []span{{Start: t.reduces[0].Start}} // a profile without a schedule is one step of unknown length
	}
	slices.SortFunc(steps, func(a, b span) int { return cmp.Compare(a.Start, b.Start) })
	values := make([]event.Values, len(steps))
	for _, reduce := range t.reduces {
		if i := sort.Search(len(steps), func(i int) bool { return steps[i].Start > reduce.Start }) - 1; i >= 0 || len(t.steps) == 0 {
			values[max(i, 0)].Add(event.AllReduceSeconds, reduce.Duration/1e6)
		}
	}
	for i, step := range steps {
		e := event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: file.Job, Rank: min(max(t.distributed.Rank, 0), event.MaxRank), Values: values[i]}
		_, digits, _ := strings.Cut(step.Name, "#")
		if number, err := strconv.ParseUint(digits, 10, 63); err == nil {
			e.Step = int64(number)
			e.Values.Set(event.StepSeconds, step.Duration/1e6)
		}
		// Some versions count from boot, so only a time between 2001 and 2096 is taken as a date.
		if micros := float64(t.baseNanoseconds/1e3) + step.Start + step.Duration; micros > 1e15 && micros < 4e15 {
			e.Time = time.UnixMicro(int64(micros)).UTC()
		}
		e.Values = e.Values.Possible()
		sink.Emit(e)
	}
}
