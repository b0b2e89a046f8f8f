package chart

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// scene is a simulated cluster with an engine that watches it.
type scene struct {
	*sim.Cluster
	engine *engine.Engine
	// The states of jobs come before the samples, as in a recording.
	jobs, samples []event.Event
	incidents     map[string]incident.Incident
}

const tick = 5 * time.Second

func smallCluster(seed uint64) *sim.Cluster {
	return sim.New(sim.Config{
		Seed: seed, Start: at(0), Nodes: 5, GPUs: 2, Sensors: true, Processes: true, Quirks: true,
		Shapes: []sim.Shape{{Nodes: 1, GPUs: 1}, {Nodes: 1, GPUs: 2}, {Nodes: 2, GPUs: 2}},
		Follow: func(emit func(event.Event)) sim.Log {
			return trainlog.New(trainlog.Settings{}, trainlog.Options{Now: func() time.Time { return time.Time{} }}, emit)
		},
	})
}

// play runs a fault on the first cluster, from a seed on, that has a victim for it within two hours.
func play(s sim.Scenario, seed uint64) *scene {
	const calm, patience, longest = 15 * time.Minute, 2 * time.Hour, 45 * time.Minute
	inject := func(c *sim.Cluster) *sim.Fault {
		if c.Now().Sub(at(0)) < calm {
			return nil
		}
		fault, _ := c.Inject(s.Name, (s.Least+s.Most)/2, 0)
		return fault
	}
	for ; ; seed++ {
		sc := &scene{Cluster: smallCluster(seed), engine: engine.New(engine.DefaultSettings()), incidents: map[string]incident.Incident{}}
		var fault *sim.Fault
		for ; fault == nil && sc.Now().Sub(at(0)) < patience; fault = inject(sc.Cluster) {
			sc.advance()
		}
		if fault == nil {
			continue
		}
		for sc.advance(); sc.Now().Before(fault.End) && sc.Now().Sub(fault.Onset) < longest; {
			sc.advance()
		}
		return sc
	}
}

func (sc *scene) advance() {
	events := append(sc.Advance(tick), event.Event{Type: event.TypeTick, Time: sc.Now()})
	for _, e := range events {
		if e.Values = slices.Clone(e.Values); e.Type == event.TypeJob {
			sc.jobs = append(sc.jobs, e)
		} else if len(e.Values) > 0 {
			sc.samples = append(sc.samples, e)
		}
	}
	out := sc.engine.Apply(events)
	for _, inc := range out.Incidents {
		sc.incidents[inc.ID] = inc
	}
	for _, look := range out.Looks {
		sc.Look(look.Job)
	}
}

// reports says whether a finding's signal is in the samples. Some logs give step numbers and no step times.
func (sc *scene) reports(f *event.Finding) bool {
	return slices.ContainsFunc(sc.samples, func(e event.Event) bool {
		_, has := e.Values.Get(f.Signal)
		return has && (f.Signal.Family() != event.FamilyModel || e.Job == f.Job)
	})
}

// phrases are how summaries give a present value P and a usual one U, by the title of the chart that shows them.
var phrases = map[string][]string{
	"SM clock":                {`The SM clock is P MHz, \d+% under \D+ U MHz`},
	"GPU power":               {`fully used at P W, against a working U W`},
	"GPU memory temperature":  {`Its memory is at P °C`},
	"PCIe lanes in use":       {`a link of xP, where \D+ xU`},
	"PCIe replays":            {`replays P packets a minute`},
	"NVLink errors":           {`growing by P a second`},
	"Corrected memory errors": {`corrects P errors a minute\. Results`},
	"Corrected RAM errors":    {`corrects P errors a minute, where`},
	"Inlet temperature":       {`reads P °C`},
	"Retransmits":             {`P% of packets are sent again \(.*\), against a usual U%`},
	"Link rate":               {`trained to P Gb/s, where \D+ U Gb/s`},
	"Symbol errors":           {`Symbol errors: P a minute`},
	"Time paused":             {`spends P% of its time paused`},
	"Metadata latency":        {`A metadata operation takes P, against a usual U`},
	"Probe time":              {`A probe takes P, against a usual U`},
	"Read latency":            {`A read takes P, against a usual U`},
	"Data read":               {`reads P MB/s from it, against a usual U MB/s`},
	"Step time":               {`A step takes P, against \D+ U`},
	"Compute time":            {`computes for P a step, against \D+ U`},
	"AllReduce latency":       {`AllReduce of any rank takes P, against the usual U`},
	"Loss":                    {`loss (?:\(.*\) )?reached P, against a recent level of U`, `smoothed loss (?:\(.*\) )?was P, \d+% over its best of U`},
	"Gradient norm":           {`norm was (?:P|\D+), and .* usual level is U`},
}

const numberPattern = `\d+(?:\.\d+)?(?:e[-+]\d+)?`

var (
	captionFigures = regexp.MustCompile(`(?:(up|down) to (` + numberPattern + `).*)?usually (` + numberPattern + `)(?:–(` + numberPattern + `))?`)
	// comparison finds the summaries that must have a phrase.
	comparison = regexp.MustCompile(`(usual|working|level|best)( is| of)? \d`)
)

func compile(phrase string) *regexp.Regexp {
	figure := numberPattern + `(?: m?s\b)?`
	return regexp.MustCompile(regexp.MustCompile(`(\b|x)([PU])\b`).ReplaceAllString(phrase, `$1(?P<$2>`+figure+`)`))
}

// inUnit reads a figure of a summary, such as "249 ms", in a panel's unit. It is NaN if there is none.
func inUnit(figure, unit string) float64 {
	number, own, timed := strings.Cut(figure, " ")
	v, err := strconv.ParseFloat(number, 64)
	if err != nil {
		return math.NaN()
	}
	if timed && own == "ms" {
		v /= 1e3
	}
	if timed && unit == "ms" {
		v *= 1e3
	}
	return v
}

// checkPanel holds a panel's caption and lines against the figures of a summary. Comparisons with NaN are false, so a missing figure passes.
func checkPanel(t *testing.T, p *Panel, f *event.Finding, present, usual float64) {
	// Both are rounded, and the text may give a smoothed value.
	const slack = 1.05
	parts := captionFigures.FindStringSubmatch(p.Caption())
	if parts == nil {
		t.Errorf("%s\nbut %s says %q", f.Summary, p.Title, p.Caption())
		return
	}
	reading, low, up := inUnit(parts[2], ""), inUnit(parts[3], ""), inUnit(cmp.Or(parts[4], parts[3]), "")
	switch {
	case usual*slack < low, usual > up*slack,
		present > up*slack && (parts[1] != "up" || present > reading*slack),
		present*slack < low && (parts[1] != "down" || present*slack < reading):
		t.Errorf("%s\nbut %s (%s) says %q", f.Summary, p.Title, p.Unit, p.Caption())
	}
	// A band that only repeats the text would agree with it, so the line must have been there too.
	inBand := func(l line) bool {
		return l.focus && slices.ContainsFunc(l.points, func(p point) bool { return p.x < seconds(f.Onset) && p.y*slack >= low && p.y <= up*slack })
	}
	if strings.Contains(f.Summary, "usual") && !slices.ContainsFunc(p.lines, inBand) {
		t.Errorf("%s\nbut no line of %s was ever in its band: %s", f.Summary, p.Title, p.Caption())
	}
}

func TestTextAndChartsAgreeInEveryScene(t *testing.T) {
	kinds, patterns, met := detectors.DefaultSettings().Catalog(), map[*regexp.Regexp]string{}, map[string]bool{}
	for title, all := range phrases {
		for _, phrase := range all {
			patterns[compile(phrase)] = title
		}
	}
	for i, s := range sim.Scenarios() {
		t.Run(s.Name, func(t *testing.T) {
			sc := play(s, uint64(100+i))
			for _, inc := range sc.incidents {
				c := OfIncident(&inc, kinds)
				_, _ = c.Add(sc.jobs), c.Add(sc.samples)
				panels := c.Figure(100).Panels
				for _, f := range inc.Findings {
					known := false
					for pattern, title := range patterns {
						found := pattern.FindStringSubmatchIndex(f.Summary)
						if found == nil {
							continue
						}
						known, met[title] = true, true
						place := slices.IndexFunc(panels, func(p Panel) bool { return p.Title == title })
						if place < 0 {
							if sc.reports(&f) {
								t.Errorf("no chart shows that %s", f.Summary)
							}
							continue
						}
						figure := func(name string) float64 {
							return inUnit(string(pattern.ExpandString(nil, name, f.Summary, found)), panels[place].Unit)
						}
						checkPanel(t, &panels[place], &f, figure("$P"), figure("$U"))
					}
					if !known && comparison.MatchString(f.Summary) {
						t.Errorf("no phrase reads %q", f.Summary)
					}
				}
			}
		})
	}
	// Which measure of a slow file system tells first is a matter of chance.
	for title := range phrases {
		if !met[title] && title != "Probe time" && title != "Data read" {
			t.Errorf("no scene has a summary for %s", title)
		}
	}
}

// The last rank to enter a collective is the only one that does not also count its wait.
func TestAllReduceIsDrawnAsItsShortestRank(t *testing.T) {
	f := event.Finding{Kind: "allreduce_slow", Job: "1", Signal: event.AllReduceSeconds, Value: 0.9, Usual: 0.2}
	c := OfIncident(incidentOf(f), detectors.DefaultSettings().Catalog())
	for second := 0; second < 200; second += 10 {
		for rank, waits := range []float64{0.5, 0, 0.7} {
			stamp, took := at(second).Add(time.Duration(rank)*300*time.Millisecond), 0.2+0.7*float64(second/100)
			_ = c.Add([]event.Event{{Type: event.TypeStep, Time: stamp, Job: "1", Rank: rank, Values: event.Values{value(event.AllReduceSeconds, took+waits)}}})
		}
	}
	p := c.Figure(6).Panels[0]
	if got, want := p.Caption(), "job 1: up to 0.9 · usually 0.2 (band)"; got != want || finite(p.lines[0].points)[0] != 0.2 {
		t.Errorf("the caption is %q, want %q, of the line %v", got, want, p.lines[0].points)
	}
}

func TestTheBandIsTheDetectorsOwnWhereItWentByOthersAndNeverALimit(t *testing.T) {
	for want, f := range map[string]event.Finding{
		"usually 1980 (band)": {Kind: "gpu_throttling", Signal: event.GPUSMClock, Value: 60, Usual: 1980},
		"usually 60 (band)":   {Kind: "gpu_fault", Variant: "memory_heat", Signal: event.GPUMemoryTemperature, Value: 106, Usual: 95},
	} {
		f.Node, f.Device = "n01", "0"
		c := OfIncident(incidentOf(f), detectors.DefaultSettings().Catalog())
		for second := 0; second < 200; second += 10 {
			_ = c.Add([]event.Event{sample(second, "n01", "0", value(f.Signal, 60))})
		}
		if got := c.Figure(6).Panels[0].Caption(); !strings.HasSuffix(got, want) {
			t.Errorf("the caption is %q, want %q", got, want)
		}
	}
}

func TestHeatBeforeTheOnsetIsNotUsual(t *testing.T) {
	f := event.Finding{Kind: "gpu_throttling", Variant: "thermal", Node: "n01", Device: "0", Signal: event.GPUSMClock}
	c := OfIncident(incidentOf(f), detectors.DefaultSettings().Catalog())
	for second := -300; second < 200; second += 10 {
		_ = c.Add([]event.Event{sample(second, "n01", "0", value(event.GPUTemperature, float64(min(90, max(50, 20+second)))))})
	}
	if got, want := c.Figure(6).Panels[0].Caption(), "GPU 0 on n01: up to 90 · usually 50 (band)"; got != want {
		t.Errorf("the caption is %q, want %q", got, want)
	}
}

func TestAHealthyLossIsNoSymptom(t *testing.T) {
	view := incidentOf(event.Finding{Kind: "gpu_throttling", Node: "n01", Device: "0"})
	view.Findings = append(view.Findings, event.Finding{Kind: "step_slowdown", Job: "1", Signal: event.StepSeconds})
	c := OfIncident(view, detectors.DefaultSettings().Catalog())
	for second := 0; second < 200; second += 10 {
		_ = c.Add([]event.Event{{Type: event.TypeStep, Time: at(second), Job: "1", Values: event.Values{value(event.Loss, float64(300-second))}}})
	}
	if p := c.Figure(6).Panels[0]; p.Title != "Loss" || p.Role != "" || p.Caption() != "job 1" {
		t.Errorf("the panel is %s %s: %s", p.Role, p.Title, p.Caption())
	}
}
