// Package scenes makes the simulated events of the example files, which tests also use.
package scenes

import (
	"bytes"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// HotGPULength is how long the scene HotGPU lasts.
const HotGPULength = 42 * time.Minute

// HotGPU is half an hour of job 4242, of u1001 in account vision, on GPUs 0 and 1 of n01. GPU 1 overheats
// from minute 20 to minute 26, and slows the job. At minute 34 both GPUs pass to job 4300, of u2002 in account speech.
func HotGPU(start time.Time) []event.Event {
	noise := rand.New(rand.NewPCG(1, 2))
	about := func(value, spread, unit float64) float64 {
		return math.Round((value+spread*(2*noise.Float64()-1))/unit) / (1 / unit)
	}
	job := func(at time.Duration, id string, state event.State, name, user, account string) event.Event {
		spec := &event.JobSpec{State: state, Name: name, User: user, Account: account, Nodes: map[string][]string{"n01": {"0", "1"}}}
		return event.Event{Type: event.TypeJob, Time: start.Add(at), Job: id, Spec: spec}
	}
	const handover = 34 * time.Minute
	events := []event.Event{job(0, "4242", event.StateRunning, "pretrain", "u1001", "vision")}
	step, took, due := int64(0), 5*time.Second, 5*time.Second
	for at := time.Second; at <= HotGPULength; at += time.Second {
		hot := at >= 20*time.Minute && at < 26*time.Minute
		if at == due && at < handover {
			step++
			events = append(events, event.Event{Type: event.TypeStep, Time: start.Add(at), Job: "4242", Step: step, Values: event.Values{
				{Signal: event.Loss, Number: about(2+400/float64(step+200), 0.02, 0.001)},
				{Signal: event.StepSeconds, Number: about(took.Seconds(), 0.05, 0.01)},
			}})
			took = 5 * time.Second
			if hot {
				took = 7 * time.Second
			}
			due += took
		}
		if at == handover {
			events = append(events, job(at, "4242", event.StateCompleted, "pretrain", "u1001", "vision"),
				job(at, "4300", event.StateRunning, "transcribe", "u2002", "speech"))
		}
		for gpu := 0; gpu < 2 && at%(10*time.Second) == 0; gpu++ {
			celsius, mhz, watts, reasons := 68.0, 1980.0, 620.0, 0.0
			if hot && gpu == 1 {
				celsius, mhz, watts, reasons = 89, 1200, 430, 0x20
			}
			events = append(events, event.Event{Type: event.TypeDevice, Time: start.Add(at), Node: "n01", Device: strconv.Itoa(gpu), Values: event.Values{
				{Signal: event.GPUUtilization, Number: about(0.97, 0.02, 0.01)}, {Signal: event.GPUTemperature, Number: about(celsius, 1.5, 1)},
				{Signal: event.GPUSMClock, Number: mhz}, {Signal: event.GPUPower, Number: about(watts, 20, 1)}, {Signal: event.GPUThrottleReasons, Number: reasons},
			}})
		}
	}
	return events
}

// Lines writes events as event lines.
func Lines(events []event.Event) ([]byte, error) {
	var out bytes.Buffer
	for i := range events {
		line, err := events[i].MarshalLine()
		if err != nil {
			return nil, err
		}
		out.Write(append(line, '\n'))
	}
	return out.Bytes(), nil
}
