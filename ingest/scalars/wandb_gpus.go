package scalars

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	wandbSource = "wandb"
	maxGPUs     = 256
	// emptyBytes is less memory than any process takes by opening a GPU.
	emptyBytes = 64 << 20
)

// gpuMetrics gives the signal for each NAME of "gpu.INDEX.NAME", and how many of W&B's units make one of the signal's.
var gpuMetrics = map[string]struct {
	signal event.Signal
	per    float64
}{
	"gpu":                     {event.GPUUtilization, 100},
	"memory":                  {event.GPUMemoryBandwidth, 100},
	"memoryAllocatedBytes":    {event.GPUMemoryUsed, 1},
	"temp":                    {event.GPUTemperature, 1},
	"powerWatts":              {event.GPUPower, 1},
	"enforcedPowerLimitWatts": {event.GPUPowerLimit, 1},
	"smClock":                 {event.GPUSMClock, 1},
	"memoryClock":             {event.GPUMemoryClock, 1},
}

// hostGPUs reads W&B's samples, which are of every GPU that the run can see, and works out which are the run's.
type hostGPUs struct {
	// cards are in the order of their indices.
	cards []card
	// used are the GPUs on which W&B has seen the run's process, and busy those that have worked and not been emptied since.
	used, busy []string
}

type card struct{ model, uuid string }

// held lists the run's GPUs. Often, as in a container, W&B cannot see the process on any, and then all the busy ones count.
func (g *hostGPUs) held() []string {
	if len(g.used) > 0 {
		return slices.Sorted(slices.Values(g.used))
	}
	return slices.Sorted(slices.Values(g.busy))
}

// takeEnvironment reads EnvironmentRecord{24: GpuNvidiaInfo{1: name, 5: uuid}}.
func (g *hostGPUs) takeEnvironment(message []byte) error {
	var cards []card
	var failure error
	err := eachField(message, func(number protowire.Number, _ uint64, info []byte) {
		if number != 24 || len(cards) == maxGPUs {
			return
		}
		var c card
		failure = cmp.Or(failure, eachField(info, func(number protowire.Number, _ uint64, data []byte) {
			switch number {
			case 1:
				c.model = nameIn(data)
			case 5:
				c.uuid = nameIn(data)
			}
		}))
		cards = append(cards, c)
	})
	if len(cards) > 0 {
		g.cards = cards
	}
	return cmp.Or(err, failure)
}

// takeStats returns an event for each GPU of a StatsRecord, and the first fault among the readings that it left out.
func (g *hostGPUs) takeStats(message []byte) (devices []event.Event, err error) {
	values := map[int]event.Values{}
	var failure error
	err = eachItem(message, 3, func(key string, value []byte) {
		index, name, ofProcess := splitGPUKey(key)
		metric, known := gpuMetrics[name]
		if !known {
			return
		}
		if ofProcess {
			g.used = including(g.used, index)
			return
		}
		number, ok := numberIn(value)
		switch number /= metric.per; {
		case !ok:
			failure = cmp.Or(failure, notANumber(key, value))
		case metric.signal.Possible(number):
			found := values[index]
			found.Set(metric.signal, number)
			values[index] = found
		case number != 0: // a zero stands for a sensor that the model lacks
			failure = cmp.Or(failure, fmt.Errorf("%.60q cannot be %.40s, and is left out", key, value))
		}
	})
	for _, index := range slices.Sorted(maps.Keys(values)) {
		e := event.Event{Type: event.TypeDevice, Source: wandbSource, Device: strconv.Itoa(index), Values: values[index]}
		slices.SortFunc(e.Values, func(a, b event.Value) int { return cmp.Compare(a.Signal, b.Signal) })
		if index < len(g.cards) {
			e.Model, e.UUID = g.cards[index].model, g.cards[index].uuid
		}
		if memory, known := e.Values.Get(event.GPUMemoryUsed); known && memory < emptyBytes {
			// The run is still going, so it was another program that used this GPU.
			g.busy = slices.DeleteFunc(g.busy, func(gpu string) bool { return gpu == e.Device })
		} else if utilization, _ := e.Values.Get(event.GPUUtilization); utilization > 0 {
			g.busy = including(g.busy, index)
		}
		devices = append(devices, e)
	}
	return devices, cmp.Or(err, failure)
}

// splitGPUKey reads "gpu.0.temp" or "gpu.process.0.temp". Any other key gives no name.
func splitGPUKey(key string) (index int, name string, ofProcess bool) {
	// A run that several hosts share adds the host's label.
	key, _, _ = strings.Cut(key, "/l:")
	key, isGPU := strings.CutPrefix(key, "gpu.")
	if !isGPU {
		return 0, "", false
	}
	key, ofProcess = strings.CutPrefix(key, "process.")
	digits, name, _ := strings.Cut(key, ".")
	index, err := strconv.Atoi(digits)
	if err != nil || index < 0 || index >= maxGPUs {
		return 0, "", false
	}
	return index, name, ofProcess
}

func including(gpus []string, index int) []string {
	if slices.Contains(gpus, strconv.Itoa(index)) {
		return gpus
	}
	return append(gpus, strconv.Itoa(index))
}
