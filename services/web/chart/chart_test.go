package chart

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

func at(second int) time.Time { return time.Date(2026, 3, 2, 10, 0, second, 0, time.UTC) }

func sample(second int, node, device string, values ...event.Value) event.Event {
	return event.Event{Type: event.TypeDevice, Time: at(second), Node: node, Device: device, Values: values}
}

func value(signal event.Signal, number float64) event.Value {
	return event.Value{Signal: signal, Number: number}
}

func incidentOf(f event.Finding) *incident.Incident {
	f.Onset, f.Detected = at(100), at(130)
	return &incident.Incident{Opened: f.Detected, Findings: []event.Finding{f}}
}

func TestCounterIsShownAsARatioThroughAReset(t *testing.T) {
	c := OfIncident(incidentOf(event.Finding{Kind: "retransmit_spike", Node: "n01", Device: "eth0", Signal: event.NetRetransmits}), detectors.DefaultSettings().Catalog())
	var resent, sent float64
	for second := 0; second < 200; second += 10 {
		resent, sent = resent+1, sent+1000
		if second >= 100 {
			resent += 49
		} else if second == 50 {
			resent, sent = 0, 0
		}
		_ = c.Add([]event.Event{sample(second, "n01", "eth0", value(event.NetRetransmits, resent), value(event.NetTransmitPackets, sent))})
	}
	if got, want := c.Figure(6).Panels[0].Caption(), "eth0 on n01: up to 5 · usually 0.1 (band)"; got != want {
		t.Errorf("the caption is %q, want %q", got, want)
	}
}

func TestAnIdleLinksTrickleLiesFlat(t *testing.T) {
	c := OfNode("n01", nil, nil, true, nil)
	for second := 0; second < 200; second += 10 {
		_ = c.Add([]event.Event{sample(second, "n01", "eth0", value(event.NetTransmitBytes, float64(1e4*second)))})
	}
	if ticks := c.Figure(6).Panels[0].Ticks; ticks[0].Label != "0" || ticks[1].Label != "0.02" {
		t.Errorf("the ticks are %v", ticks)
	}
}

func TestARuleShowsWhatItReads(t *testing.T) {
	own := event.Finding{Kind: "collapse", OwnRule: true, Job: "1", Reads: []string{"reward", "val_loss", "loss"}}
	for want, f := range map[string]event.Finding{
		"[reward: job 1: down to 2 · usually 8 (band) val_loss: job 1: down to 2 · usually 8 (band) Loss: job 1: down to 2 · usually 8 (band)]": own,
		"[" + event.ProcessCores.Help() + ": job 1 on n01: down to 2 · usually 8 (band)]":                                                       {Kind: "few_cores", Job: "1", Signal: event.ProcessCores},
	} {
		c := OfIncident(incidentOf(f), detectors.DefaultSettings().Catalog())
		for second := 0; second < 200; second += 10 {
			v := float64(8 - second/100*6)
			_ = c.Add([]event.Event{
				{Type: event.TypeStep, Time: at(second), Job: "1", Values: event.Values{value(event.Loss, v)}, Metrics: event.Metrics{{Name: "reward", Number: v}}},
				{Type: event.TypeMetrics, Time: at(second), Job: "1", Metrics: event.Metrics{{Name: "val_loss", Number: v}}},
				{Type: event.TypeMetrics, Time: at(second), Job: "2", Metrics: event.Metrics{{Name: "val_loss", Number: 99}}},
				{Type: event.TypeProcesses, Time: at(second), Job: "1", Node: "n01", Values: event.Values{value(event.ProcessCores, v)}},
			})
		}
		var got []string
		for _, p := range c.Figure(6).Panels {
			got = append(got, p.Title+": "+p.Caption())
		}
		if fmt.Sprint(got) != want {
			t.Errorf("the panels are %s, want %s", got, want)
		}
	}
}

func TestAMetricWithNoClockStandsAtTheLastStep(t *testing.T) {
	f := event.Finding{Kind: "low", OwnRule: true, Job: "1", Reads: []string{"reward"}, DetectedStep: new(int64(20))}
	c := OfIncident(&incident.Incident{Findings: []event.Finding{f}}, detectors.DefaultSettings().Catalog())
	for _, step := range []int64{10, 20} {
		_ = c.Add([]event.Event{
			{Type: event.TypeStep, Job: "1", Step: step}, {Type: event.TypeStep, Job: "2", Step: 900},
			{Type: event.TypeMetrics, Job: "1", Metrics: event.Metrics{{Name: "reward", Number: 1}}},
		})
	}
	if got := fmt.Sprint(c.Figure(6).Panels[0].lines[0].points); got != "[{10 1} {20 1}]" {
		t.Errorf("the points are %s", got)
	}
}

func TestGapsAndNaNBreakTheLine(t *testing.T) {
	var points []point
	for x := range 30 {
		points = append(points, point{float64(x + x/20*100), 1})
	}
	points[10].y = math.NaN()
	if runs := unbroken(points); len(runs) != 3 || len(runs[1]) != 9 {
		t.Errorf("the line is in pieces %v", runs)
	}
}

func TestJobShowsOnlyWhatItHeld(t *testing.T) {
	run := &jobs.Run{Job: "1", Released: map[string]time.Time{"n02": at(10)}, JobSpec: event.JobSpec{
		Started: at(10), Ended: at(100), Nodes: map[string][]string{"n01": {"0"}, "n02": {"0"}},
	}}
	c, own, foreign := OfJob(run, nil), value(event.GPUPower, 100), value(event.GPUPower, 700)
	_ = c.Add([]event.Event{
		sample(20, "n01", "0", own), sample(5, "n01", "0", foreign), sample(110, "n01", "0", foreign), sample(20, "n01", "1", foreign),
		sample(20, "n02", "0", foreign), sample(20, "n03", "0", foreign),
		{Type: event.TypeStep, Time: at(20), Job: "2", Values: event.Values{value(event.Loss, 2)}},
		{Type: event.TypeDevice, Time: at(20), Job: "2", Node: "n01", Values: event.Values{value(event.FSProbe, 2)}},
	})
	if f := c.Figure(20); len(f.Panels) != 1 || f.Panels[0].Subject != "GPU 0 on n01" || f.Panels[0].high > 200 || len(f.Ranks) > 0 {
		t.Errorf("the figure is %+v", f)
	}
}

func TestLongSeriesKeepsItsSpikeInBoundedMemory(t *testing.T) {
	var s series
	for x := range 100_000 {
		y := 2.0
		if x == 54321 {
			y = 90
		}
		s.add(float64(x*7919%100_000), y)
	}
	if values := finite(s.points(peak)); len(values) > maxBuckets || values[len(values)-1] != 90 || values[len(values)-2] != 2 {
		t.Errorf("%d points, up to %v", len(values), values[len(values)-1])
	}
}

func TestAnyValuesCanBeDrawn(t *testing.T) {
	odd := rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{0, 1, math.NaN(), math.Inf(1), 5e-324}))
	rapid.Check(t, func(t *rapid.T) {
		c := OfIncident(incidentOf(event.Finding{Kind: "loss_spike", Job: "1", Signal: event.Loss, Usual: rapid.Float64().Draw(t, "usual")}), detectors.DefaultSettings().Catalog())
		for _, loss := range rapid.SliceOfN(odd, 1, 20).Draw(t, "losses") {
			second := rapid.IntRange(0, 1e6).Draw(t, "second")
			_ = c.Add([]event.Event{{Type: event.TypeStep, Time: at(second), Job: "1", Values: event.Values{value(event.Loss, loss)}}})
		}
		f := c.Figure(6)
		svg, err := f.SVG(0)
		if err != nil || strings.Contains(string(svg), "style=") || strings.Contains(string(svg), " -") {
			t.Fatalf("%v: %s", err, svg)
		}
		for _, tick := range append(f.Ticks, f.Panels[0].Ticks...) {
			if !(tick.At >= 0 && tick.At <= 100) {
				t.Fatalf("a tick is at %v", tick)
			}
		}
	})
}

func TestStepsWithNoTimeOfTheirOwnAreTimedByTheClock(t *testing.T) {
	c := OfIncident(incidentOf(event.Finding{Kind: "step_slowdown", Job: "1", Signal: event.StepSeconds}), detectors.DefaultSettings().Catalog())
	var step int64
	for second := 0; second < 200; second += 10 {
		step += int64(5 - second/100*3)
		if second == 50 {
			step = 0 // It starts again.
		}
		_ = c.Add([]event.Event{
			{Type: event.TypeStep, Time: at(second), Job: "1", Step: step},
			{Type: event.TypeStep, Time: at(second + 1), Job: "1", Step: step, Rank: 1},
			{Type: event.TypeStep, Time: at(second + 2), Job: "1", Step: step, Rank: 1},
			{Type: event.TypeStep, Time: at(second), Job: "2", Step: int64(second)},
		})
	}
	panels := c.Figure(6).Panels
	if want := "Step time: job 1: up to 5 · usually 2 (band)"; len(panels) == 0 || panels[0].Title+": "+panels[0].Caption() != want {
		t.Errorf("the panels are %+v, want %q", panels, want)
	}
}
