package scalars

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// The fields of Record, in W&B's wandb_internal.proto, that are read.
const (
	recordHistory     = 2
	recordOutput      = 4
	recordStats       = 7
	recordRawOutput   = 13
	recordRun         = 17
	recordExit        = 18
	recordPreempting  = 23
	recordEnvironment = 26
)

// interrupted is the exit code that W&B gives to a KeyboardInterrupt.
const interrupted = 255

// WandB reads a run's .wandb file: its start and end, its steps, and the readings of its host's GPUs.
func WandB(s trainlog.Settings) ingest.Format {
	return ingest.Format{
		Name:      "W&B run",
		Recognise: isWandB,
		Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			file.Job = cmp.Or(file.Job, "wandb")
			run := &wandbRun{file: file, history: newHistory(s, file, sink.Emit)}
			log := &wandbLog{each: run.takeRecord, problem: func(err error) { sink.Problem(file.Errorf(0, "%w", err)) }}
			_, err := io.Copy(log, r)
			run.finish()
			if run.history.rows > 0 && !run.history.gaveLoss {
				sink.Problem(file.Errorf(0, "%w", errNoLoss))
			}
			if err := cmp.Or(err, log.end()); err != nil {
				return file.Errorf(0, "%w", err)
			}
			return nil
		},
	}
}

// wandbRun turns a run's records into the events of one job.
type wandbRun struct {
	file    ingest.File
	history *history
	gpus    hostGPUs

	host, name string
	// latest is the newest time in any record. It stands for the end, because an exit record has no time.
	started, latest time.Time
	preempting      bool
	exited          bool
	exitCode        int32
}

func (r *wandbRun) takeRecord(record []byte) error {
	var failure error
	err := eachField(record, func(number protowire.Number, _ uint64, message []byte) {
		var err error
		switch number {
		case recordHistory:
			err = r.history.take(message)
			r.saw(r.history.latest)
		case recordStats:
			err = r.takeStats(message)
		case recordRun:
			err = r.takeRun(message)
		case recordEnvironment:
			err = r.gpus.takeEnvironment(message)
		case recordOutput, recordRawOutput:
			r.saw(timeIn(message, 2))
		case recordPreempting:
			r.preempting = true
		case recordExit:
			err = r.takeExit(message)
		}
		failure = cmp.Or(failure, err)
	})
	return cmp.Or(err, failure)
}

func (r *wandbRun) saw(t time.Time) {
	if t.After(r.latest) {
		r.latest = t
	}
}

// takeRun reads RunRecord{8: display_name, 13: host, 17: start_time}. It comes again whenever the run is renamed or tagged.
func (r *wandbRun) takeRun(message []byte) error {
	if !r.started.IsZero() {
		return nil
	}
	err := eachField(message, func(number protowire.Number, _ uint64, data []byte) {
		switch number {
		case 8:
			r.name = nameIn(data)
		case 13:
			r.host = hostlist.Short(nameIn(data))
		}
	})
	r.started = timeIn(message, 17)
	r.saw(r.started)
	r.sendJob(r.started, event.JobSpec{State: event.StateRunning})
	return err
}

// takeStats reads StatsRecord{2: timestamp, 3: StatsItem}.
func (r *wandbRun) takeStats(message []byte) error {
	at := timeIn(message, 2)
	r.saw(at)
	held := r.gpus.held()
	devices, err := r.gpus.takeStats(message)
	if len(devices) > 0 && at.IsZero() {
		return errors.New("the GPU readings have no time")
	}
	if !slices.Equal(held, r.gpus.held()) {
		r.sendJob(at, event.JobSpec{State: event.StateRunning})
	}
	for _, e := range devices {
		e.Time, e.Node = at, r.node()
		r.history.pass(e)
	}
	return err
}

// takeExit reads RunExitRecord{1: exit_code}.
func (r *wandbRun) takeExit(message []byte) error {
	err := eachField(message, func(number protowire.Number, word uint64, _ []byte) {
		if number == 1 {
			r.exitCode = int32(word)
		}
	})
	r.exited = err == nil
	return err
}

// finish sends the job's end last of all, because W&B writes its last step and readings after the exit record.
func (r *wandbRun) finish() {
	if r.exited {
		end := event.JobSpec{State: event.StateFailed, Ended: r.latest, ExitCode: int(r.exitCode)}
		switch {
		case r.exitCode == 0:
			end.State = event.StateCompleted
		case r.preempting:
			end.State = event.StatePreempted
		case r.exitCode == interrupted:
			end.State = event.StateCancelled
		}
		r.sendJob(r.latest, end)
	}
	r.history.flush()
}

func (r *wandbRun) node() string { return cmp.Or(r.host, "unknown") }

func (r *wandbRun) sendJob(at time.Time, spec event.JobSpec) {
	spec.Name, spec.Started, spec.Nodes = r.name, r.started, map[string][]string{r.node(): r.gpus.held()}
	r.history.pass(event.Event{Type: event.TypeJob, Time: at, Source: wandbSource, Job: r.file.Job, Spec: &spec})
}

// eachItem walks a message's HistoryItem or StatsItem{1: key, 2: nested_key, 16: value_json}. Nested keys are joined with dots.
func eachItem(message []byte, field protowire.Number, each func(key string, value []byte)) error {
	var failure error
	err := eachField(message, func(number protowire.Number, _ uint64, item []byte) {
		if number != field {
			return
		}
		var key, value []byte
		err := eachField(item, func(number protowire.Number, _ uint64, data []byte) {
			switch number {
			case 1, 2:
				key = append(append(key, '.'), data...)
			case 16:
				value = data
			}
		})
		if failure = cmp.Or(failure, err); err == nil && len(key) > 0 {
			each(string(key[1:]), value)
		}
	})
	return cmp.Or(err, failure)
}

// timeIn reads a message's Timestamp{1: seconds, 2: nanos}. It is zero if it is missing or impossible.
func timeIn(message []byte, field protowire.Number) time.Time {
	var parts [3]uint64
	_ = eachField(message, func(number protowire.Number, _ uint64, stamp []byte) { // a damaged time is a missing one
		if number != field {
			return
		}
		_ = eachField(stamp, func(number protowire.Number, word uint64, _ []byte) {
			if number == 1 || number == 2 {
				parts[number] = word
			}
		})
	})
	return unixTime(float64(parts[1]) + float64(parts[2])/1e9)
}

func unixTime(seconds float64) time.Time {
	const year2001, year2100 = 1e9, 4.1e9
	if seconds >= year2001 && seconds < year2100 {
		return time.UnixMicro(int64(seconds*1e6 + 0.5)).UTC()
	}
	return time.Time{}
}

// nameIn makes a record's text fit to be a name in an event.
func nameIn(data []byte) string {
	name := event.Printable(string(data[:min(len(data), event.MaxNameBytes)]))
	return strings.ToValidUTF8(strings.Join(strings.Fields(name[:min(len(name), event.MaxNameBytes)]), " "), "")
}

func notANumber(key string, value []byte) error {
	return fmt.Errorf("%.60q: %.40q is not a number", key, value)
}
