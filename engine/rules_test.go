package engine

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/rule"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func siteRule(when string, lasting time.Duration) rule.Rule {
	return rule.Rule{Rule: event.Rule{Name: "mine", When: when, For: lasting}}
}

func withRules(t testing.TB, rules ...rule.Rule) Settings {
	s := siteSettings()
	if err := rule.List(rules).Check(s.Detectors.Catalog().Names()); err != nil {
		t.Fatal(err)
	}
	s.Detectors.Extra = rule.List(rules).Definitions()
	return s
}

// samples reads one signal of a device every 10 s. NaN stands for no sample.
func samples(node, device string, signal event.Signal, value func(second int) float64) actor {
	return every(10, 0, forever, func(second int, add func(event.Event)) {
		if v := value(second); !math.IsNaN(v) {
			add(event.Event{Type: event.TypeDevice, Source: "test", Node: node, Device: device, Values: event.Values{{Signal: signal, Number: v}}})
		}
	})
}

func between(from, to int, inside, outside float64) func(int) float64 {
	return func(second int) float64 {
		if second >= from && second < to {
			return inside
		}
		return outside
	}
}

// grows is a counter that gains so much a second between two times.
func grows(from, to int, rate float64) func(int) float64 {
	return func(second int) float64 { return 5000 + rate*float64(min(max(second, from), to)-from) }
}

func memoryAt(value func(int) float64) actor {
	return samples("n01", "0", event.GPUMemoryTemperature, value)
}

// found lists the findings of a kind as "onset-detected-ended", in seconds.
func (o *outcome) found(kind event.Kind) string {
	var all []string
	for _, inc := range o.whole() {
		for _, f := range inc.Findings {
			if f.Kind != kind {
				continue
			}
			times := f.Onset.Sub(start).String() + "-" + f.Detected.Sub(start).String() + "-"
			if f.Closed {
				times += f.Ended.Sub(start).String()
			}
			all = append(all, times)
		}
	}
	return strings.Join(all, " ")
}

const hotHBM = "gpu_memory_temperature_celsius > 90"

func TestASitesRuleFindsWhatItSaysAndNothingElse(t *testing.T) {
	missing := math.NaN()
	selecting := func(nodes, devices string) rule.Rule {
		r := siteRule("net_link_rate_gbps < 200", 0)
		r.Nodes, r.Devices = rule.Names{nodes}, rule.Names{devices}
		return r
	}
	slowPort := samples("n01.cluster", "mlx5_0/1", event.NetLinkRate, between(0, forever, 100, 0))
	retries := func(value func(int) float64) actor { return samples("n01", "0", event.GPUPCIeReplays, value) }
	waits := func(rank int, value func(int) float64) actor {
		return every(10, 0, forever, func(second int, add func(event.Event)) {
			add(event.Event{Type: event.TypeStep, Source: event.SourceSDK, Job: "1", Rank: rank, Step: int64(second), Values: event.Values{{Signal: event.DataWaitSeconds, Number: value(second)}}})
		})
	}
	for name, c := range map[string]struct {
		rule   rule.Rule
		actors []actor
		want   string
	}{
		"held for long enough": {siteRule(hotHBM, 2*time.Minute), []actor{memoryAt(between(60, 300, 93, 70))}, "1m0s-3m0s-5m0s"},
		"too brief":            {siteRule(hotHBM, 2*time.Minute), []actor{memoryAt(between(60, 170, 93, 70))}, ""},
		"broken each minute":   {siteRule(hotHBM, 2*time.Minute), []actor{memoryAt(func(s int) float64 { return 70 + float64(min(s%60, 1)*25) })}, ""},
		"hovering is one":      {siteRule(hotHBM, 0), []actor{memoryAt(func(s int) float64 { return 92 - float64(s/60%2*3) })}, "0s-0s-"},
		"missing ends nothing": {siteRule(hotHBM, 0), []actor{memoryAt(between(0, 60, 93, missing)), healthyGPU("0", forever)}, "0s-0s-"},
		"missing is not zero":  {siteRule("gpu_memory_temperature_celsius < 20", 0), []actor{memoryAt(between(0, 60, 70, 0)), healthyGPU("0", forever)}, ""},
		"an outage is no proof": {
			siteRule(hotHBM, 2*time.Minute), []actor{memoryAt(func(s int) float64 { return between(60, 600, missing, between(0, 630, 93, 70)(s))(s) })}, "",
		},
		"signals of two sources": {siteRule(hotHBM+" and gpu_power_watts > 500", 0), []actor{healthyGPU("0", forever), memoryAt(between(60, 300, 93, 70))}, "1m0s-1m0s-5m0s"},
		"one of them stale":      {siteRule(hotHBM+" and gpu_power_watts > 500", 0), []actor{healthyGPU("0", 60), memoryAt(between(400, 500, 93, 70))}, ""},
		"selected":               {selecting("n[01-04]", "mlx5_*"), []actor{slowPort}, "0s-0s-"},
		"another node":           {selecting("gpu*", "mlx5_*"), []actor{slowPort}, ""},
		"another device":         {selecting("n*", "eth*"), []actor{slowPort}, ""},
		"a rate":                 {siteRule("rate(gpu_pcie_replays_total) > 1.5", 0), []actor{retries(grows(120, 300, 2))}, "2m50s-2m50s-5m20s"},
		"an old total":           {siteRule("increase(gpu_pcie_replays_total) > 0", 0), []actor{retries(grows(0, 0, 0))}, ""},
		"a counter's reset":      {siteRule("increase(gpu_pcie_replays_total) != 0", 0), []actor{retries(between(0, 400, 5000, 7))}, ""},
		"an early increase":      {siteRule(`increase(gpu_pcie_replays_total, "1h") >= 20`, 0), []actor{retries(grows(0, 20, 1))}, "20s-20s-"},
		"too early to be still":  {siteRule(`increase(gpu_pcie_replays_total, "10m") == 0`, 0), []actor{retries(grows(0, 0, 0))}, "10m0s-10m0s-"},
		"an Xid":                 {siteRule("gpu_xid in [13, 31]", 0), []actor{healthyGPU("0", forever), gpuSays(60, event.GPUXid, 13)}, "1m0s-1m0s-1m0s"},
		"another Xid":            {siteRule("gpu_xid in [13, 31]", 0), []actor{healthyGPU("0", forever), gpuSays(60, event.GPUXid, 43)}, ""},
		"a file system":          {siteRule("fs_free_inodes < 1000", 0), []actor{samples("n01", "/scratch", event.FSFreeInodes, between(60, 300, 5, 1e6))}, "1m0s-1m0s-5m0s"},
		"a node":                 {siteRule("node_power_watts > 9000", 0), []actor{samples("n01", "host", event.NodePower, between(60, 300, 9500, 10))}, "1m0s-1m0s-5m0s"},
		"a partition": {
			siteRule("queue_pending_jobs > 100", time.Minute),
			[]actor{samples("", "gpu", event.QueuePending, between(60, 300, 500, 3)), samples("", "cpu", event.QueuePending, between(0, 0, 0, 3))}, "1m0s-2m0s-5m0s",
		},
		"one rank of two": {siteRule("data_wait_seconds > 5", time.Minute), []actor{waits(0, between(0, 0, 0, 1)), waits(1, between(60, 300, 9, 1))}, "1m0s-2m0s-5m0s"},
	} {
		t.Run(name, func(t *testing.T) {
			s, events := withRules(t, c.rule), scene(900, append(c.actors, jobState(0, "1", event.StateRunning, "0"))...)
			whole := playWith(s, events)
			var restarted outcome
			for e, second := New(s), 0; len(events) > 0; second += 70 {
				var part []event.Event
				part, events = cut(events, second)
				restarted.take(e.Apply(part))
				e = restart(t, e, s)
			}
			if whole.found("mine") != c.want || restarted.found("mine") != c.want {
				t.Errorf("got %q, and with restarts %q, want %q", whole.found("mine"), restarted.found("mine"), c.want)
			}
		})
	}
}

func TestARulesFindingGoesToTheHolderAndToThoseAtFault(t *testing.T) {
	events := scene(300, jobState(0, "1", event.StateRunning, "0"), jobState(0, "2", event.StateRunning, "1"), memoryAt(between(60, forever, 93, 70)))
	r := siteRule(hotHBM, 2*time.Minute)
	r.Summary, r.Severity = "The memory is at {value} °C", event.Critical
	o := playWith(withRules(t, r), events)
	o.expect(t, "u1 opened mine", "oncall opened mine")
	inc := o.deliveries[0].Incident
	const summary = "The memory is at 93 °C. The rule is gpu_memory_temperature_celsius > 90 for 2 min, and gpu_memory_temperature_celsius is 93."
	if inc.Title != "Job 1: GPU 0 on n01 trips the rule mine" || inc.Findings[0].Summary != summary || inc.Severity != event.Critical {
		t.Errorf("it is %+v", inc)
	}
	r.Blame = event.BlameJob
	o = playWith(withRules(t, r), events)
	o.expect(t, "u1 opened mine")
}

func TestAReloadEndsTheFindingsOfRulesThatChangedOrWent(t *testing.T) {
	reworded := siteRule(" gpu_memory_temperature_celsius>90", 0)
	reworded.Summary = "Hot"
	const opened, closed = "u1 opened mine", "u1 resolved mine unknown"
	for name, c := range map[string]struct {
		rules []rule.Rule
		mails []string
	}{
		"reworded":          {[]rule.Rule{reworded}, []string{opened}},
		"removed":           {nil, []string{opened, closed}},
		"raised":            {[]rule.Rule{siteRule("gpu_memory_temperature_celsius > 99", 0)}, []string{opened, closed}},
		"still met":         {[]rule.Rule{siteRule("gpu_memory_temperature_celsius > 80", time.Minute)}, []string{opened, closed, opened}},
		"now about a port":  {[]rule.Rule{siteRule("net_link_up == 0", 0)}, []string{opened, closed}},
		"now about a queue": {[]rule.Rule{siteRule("queue_pending_jobs > 1", 0)}, []string{opened, closed}},
	} {
		for _, how := range []string{"reload", "restart"} {
			t.Run(name+"/"+how, func(t *testing.T) {
				hot := between(0, forever, 93, 0)
				before, after := cut(scene(900, jobState(0, "1", event.StateRunning, "0", "1"), memoryAt(hot), samples("n01", "1", event.GPUMemoryTemperature, hot)), 300)
				var o outcome
				e := New(withRules(t, siteRule(hotHBM, 0)))
				o.take(e.Apply(before))
				if s := withRules(t, c.rules...); how == "reload" {
					e.Reconfigure(s)
				} else {
					e = restart(t, e, s)
				}
				o.take(e.Apply(after))
				o.to("u1").expect(t, c.mails...)
				for _, inc := range o.whole() {
					if want := "Job 1: GPU 0 on n01 trips the rule mine, like 1 more GPU there"; inc.Title != want {
						t.Errorf("the title is %q, want %q", inc.Title, want)
					}
				}
			})
		}
	}
}
