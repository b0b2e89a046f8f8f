package engine

import (
	"fmt"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// hotMemory is a kind that a site might add: all that the engine knows of it is in this file.
type hotMemory struct {
	detect.Switch
	Celsius float64
}

func (s *hotMemory) SetDefaults() { s.Celsius = 90 }

func (s *hotMemory) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{
		Name: "hot_memory", Explains: []kind.Link{{Effects: kind.Effects(event.SlowSteps)}},
		Words: func(f *event.Finding) kind.Words {
			return kind.Words{Subject: "GPU " + f.Device, Predicate: fmt.Sprintf("has memory at %.0f °C", f.Value)}
		},
	}, []detect.Maker{detect.On(detect.GPUs, func(d *memoryHeat) { d.limit = s.Celsius })}
}

type memoryHeat struct {
	limit float64
	Peak  float64 `cbor:"peak"`
}

func (d *memoryHeat) Observe(c *detect.Check) {
	if celsius, ok := c.Event.Values.Get(event.GPUMemoryTemperature); ok {
		d.Peak = max(d.Peak, celsius)
		c.Judge("", detect.BadIf(celsius > d.limit), c.AtOnce(), detect.Sustained(time.Minute), func() event.Finding { return event.Finding{Value: d.Peak} })
	}
}

func TestAKindThatASiteAddsIsStoredAttributedWordedAndEnded(t *testing.T) {
	memory := every(10, 0, forever, func(second int, add func(event.Event)) {
		celsius := 92.0
		if second == 100 {
			celsius = 94 // The peak comes before a restart.
		} else if second < 100 {
			celsius = 70
		}
		add(event.Event{Type: event.TypeDevice, Source: "gpu", Node: "n01", Device: "0", Values: event.Values{{Signal: event.GPUMemoryTemperature, Number: celsius}}})
	})
	first, rest := cut(scene(600, jobState(0, "1", event.StateRunning, "0"), memory), 140)
	second, third := cut(rest, 400)
	s := siteSettings()
	s.Detectors.Extra = []detect.Definition{&hotMemory{Celsius: 90}}
	var o outcome
	e := New(s)
	o.take(e.Apply(first))
	e = restart(t, e, s)
	o.take(e.Apply(second))
	o.take(restart(t, e, siteSettings()).Apply(third))
	o.to("u1").expect(t, "u1 opened hot_memory", "u1 resolved hot_memory unknown")
	if got, want := o.deliveries[0].Incident.Title, "Job 1: GPU 0 on n01 has memory at 94 °C"; got != want {
		t.Errorf("the title is %q, want %q", got, want)
	}
}

func TestTurningADeviceDetectorOffEndsItsIncident(t *testing.T) {
	before, after := cut(scene(900, jobState(0, "1", event.StateRunning, "0"), hotGPU("0", 300)), 600)
	var o outcome
	s := siteSettings()
	e := New(s)
	o.take(e.Apply(before))
	s.Detectors.GPUThrottling.Disabled = true
	e.Reconfigure(s)
	o.take(e.Apply(after))
	o.to("u1").expect(t, "u1 opened gpu_throttling", "u1 resolved gpu_throttling unknown")
	if last := o.deliveries[len(o.deliveries)-1].Incident; !last.TurnedOff() || last.Resolved.Before(at(580)) {
		t.Errorf("it ended as %+v", last)
	}
}
