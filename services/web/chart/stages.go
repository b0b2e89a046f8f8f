package chart

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

const (
	// Of a job's stages, maxStages are gathered and shownStages drawn.
	maxStages, shownStages = 32, 4
	// maxMarked is how many findings are marked on a stage.
	maxMarked = 6
	// clearChange is the ratio between a curve's start and end from which its caption gives both.
	clearChange = 1.15
)

// stepSignals are the curves of a stage, in the order shown.
var stepSignals = []event.Signal{event.Loss, event.StepSeconds, event.GradNorm, event.AllReduceSeconds, event.DataWaitSeconds}

// Stages charts all the steps of one job, with a figure for each stage, since their numbers and losses have nothing
// to do with each other. It needs no clock. Its zero value is ready.
type Stages struct {
	all []*stage
	// dropped counts the stages that had to make room.
	dropped int
}

// Stage is the figure of one stage, with a Title that says which.
type Stage struct {
	Title string
	Figure
}

type stage struct {
	event.Stage
	source string
	// Which axis serves is known only at the end, so both are gathered.
	byTime, bySteps *Collector
	// last is the latest step of the rank that is followed, without its values. starts counts how often it began again.
	last                     event.Event
	starts                   int
	lowest, highest, planned int64
	from, to                 time.Time
	firstLoss, lastLoss      float64
	// Of so many records, timed had a later time than the one before, and untimed had none.
	records, timed, untimed int
}

// Add takes the job's next step.
func (s *Stages) Add(e *event.Event) {
	at := slices.IndexFunc(s.all, func(known *stage) bool { return known.takes(e) })
	if at < 0 {
		if len(s.all) == maxStages {
			least := slices.MinFunc(s.all, byWeight)
			s.all, s.dropped = slices.DeleteFunc(s.all, func(known *stage) bool { return known == least }), s.dropped+1
		}
		at, s.all = len(s.all), append(s.all, newStage(e))
	}
	s.all[at].add(*e)
}

// takes is false for another loss too, which may have another scale.
func (s *stage) takes(e *event.Event) bool {
	return s.Number == e.Stage.Number && s.source == e.Source && (s.Loss == e.Stage.Loss || s.Loss == "" || e.Stage.Loss == "")
}

// byWeight orders stages by how much a reader wants them: the training, and then the longest.
func byWeight(a, b *stage) int {
	weight := func(s *stage) int {
		if s.Trains() {
			return math.MaxInt/2 + s.records
		}
		return s.records
	}
	return cmp.Compare(weight(a), weight(b))
}

func newStage(first *event.Event) *stage {
	s := &stage{source: strings.Clone(first.Source), byTime: newCollector(), bySteps: newCollector(), lowest: first.Step, highest: first.Step}
	s.bySteps.bySteps = true
	// Steps that are made again after a restart are a line of their own.
	pick := func(*event.Event) (string, bool, bool) { return strconv.Itoa(s.starts), true, true }
	for _, signal := range stepSignals {
		s.byTime.want(signal, "", "starts", pick)
		s.bySteps.want(signal, "", "starts", pick)
	}
	s.byTime.want(kind.Steps, "", "starts", pick)
	return s
}

func (s *stage) add(e event.Event) {
	s.Number, s.Work, s.Loss = e.Stage.Number, e.Stage.Work, strings.Clone(cmp.Or(e.Stage.Loss, s.Loss))
	s.lowest, s.highest, s.planned = min(s.lowest, e.Step), max(s.highest, e.Step), cmp.Or(e.PlannedSteps, s.planned)
	if s.records == 0 || e.Rank == s.last.Rank || e.Attempt > s.last.Attempt {
		s.follow(&e)
	}
	if loss, ok := e.Values.Get(event.Loss); ok {
		if s.lastLoss = loss; !s.hasLoss() {
			s.firstLoss = loss
		}
	}
	// A loss scaler overflows by design, and then skips the step.
	if skipped, _ := e.Values.Get(event.StepSkipped); skipped > 0 {
		e.Values = slices.DeleteFunc(slices.Clone(e.Values), func(v event.Value) bool { return v.Signal == event.GradNorm })
	}
	_, _ = s.byTime.Add([]event.Event{e}), s.bySteps.Add([]event.Event{e}) // They never fail.
}

// follow notes where the job started again, and how far its clock can be trusted.
func (s *stage) follow(e *event.Event) {
	if s.records > 0 && (e.Step < s.last.Step || e.Attempt != s.last.Attempt) {
		s.starts, s.last = s.starts+1, event.Event{}
	}
	if e.Step == s.last.Step && !s.last.Time.IsZero() {
		e.Time = s.last.Time // The ranks of a pipeline each print the step, and share a point.
	}
	switch {
	case e.Time.IsZero():
		s.untimed++
	case e.Time.After(s.to):
		s.timed, s.from, s.to = s.timed+1, cmp.Or(s.from, e.Time), e.Time
	}
	s.records, s.last = s.records+1, event.Event{Time: e.Time, Step: e.Step, Rank: e.Rank, Attempt: e.Attempt}
}

// hasClock is false for steps with no time, and for those whose times are too coarse to tell them apart.
func (s *stage) hasClock() bool { return s.untimed <= s.records/100 && s.timed > max(1, s.records/20) }

// Figures lays out the stages that matter most, the latest first and with the findings marked, and counts those left out.
func (s *Stages) Figures(findings []event.Finding) (shown []Stage, more int) {
	marked := map[*stage][]event.Finding{}
	for _, f := range findings {
		if in := s.stageOf(&f); in != nil && len(marked[in]) < maxMarked {
			marked[in] = append(marked[in], f)
		}
	}
	figures := map[*stage]Figure{}
	for _, stage := range s.all {
		if f := stage.figure(marked[stage]); len(f.Panels) > 0 {
			figures[stage] = f
		}
	}
	wanted := slices.SortedFunc(maps.Keys(figures), func(a, b *stage) int {
		return cmp.Or(min(len(marked[b]), 1)-min(len(marked[a]), 1), byWeight(b, a), slices.Index(s.all, b)-slices.Index(s.all, a))
	})
	for _, stage := range slices.Backward(s.all) {
		if slices.Contains(wanted[:min(len(wanted), shownStages)], stage) {
			shown = append(shown, Stage{stage.title(len(s.all) > 1), figures[stage]})
		}
	}
	return shown, len(figures) - len(shown) + s.dropped
}

// stageOf finds where a finding was made. With no clock it goes by steps, and gives nil where several stages would fit.
func (s *Stages) stageOf(f *event.Finding) *stage {
	var fitting []*stage
	for _, stage := range s.all {
		byTime := !f.Detected.IsZero() && !stage.from.IsZero()
		if step := f.DetectedStep; step != nil && (*step < stage.lowest || *step > stage.highest) || byTime && f.Detected.Before(stage.from) {
			continue
		}
		if byTime {
			fitting = fitting[:0]
		}
		if (byTime || f.DetectedStep != nil) && (f.Signal != event.Loss || stage.hasLoss()) {
			fitting = append(fitting, stage)
		}
	}
	if len(fitting) == 0 || len(fitting) > 1 && f.Closed && f.Effect != event.Crashed {
		return nil
	}
	return fitting[len(fitting)-1]
}

func (s *stage) hasLoss() bool { return len(s.bySteps.panels[0].series) > 0 }

// WorkName says what a stage does.
func WorkName(work event.Work) string {
	return cmp.Or(map[event.Work]string{event.WorkCompute: "Computing", event.WorkPrepare: "Preparing data"}[work], "Training")
}

func (s *stage) title(numbered bool) string {
	title := WorkName(s.Work)
	if numbered && s.Number > 0 {
		title = fmt.Sprintf("Stage %d: %s", s.Number, strings.ToLower(title))
	}
	if s.lowest == s.highest {
		title += fmt.Sprintf(", step %d", s.highest)
	} else {
		title += fmt.Sprintf(", steps %d to %d", s.lowest, s.highest)
	}
	if s.planned > 0 {
		title += fmt.Sprintf(" of %d", s.planned)
	}
	if s.starts > 0 {
		title += fmt.Sprintf(", in %d starts", s.starts+1)
	}
	return title
}

func (s *stage) figure(findings []event.Finding) Figure {
	c := s.bySteps
	if s.hasClock() {
		c = s.byTime
	}
	marks := s.marks(findings, c.bySteps)
	for _, m := range marks {
		if !(m.x <= c.detected) {
			c.detected = m.x // The axis reaches this far, since a crash may come long after the last step.
		}
	}
	for _, g := range c.panels {
		// On an axis of steps the starts lie over one another, and the last is the one that counts.
		for name, line := range g.series {
			line.focus = !c.bySteps || name == strconv.Itoa(s.starts)
		}
	}
	f := c.Figure(len(c.panels))
	f.Marks = marks
	for i := range f.Panels {
		p := &f.Panels[i]
		p.Subject, p.Reading = "", ""
		// On an axis of time, slow steps would count for more than quick ones.
		if at := slices.IndexFunc(s.bySteps.panels, func(g *gatherer) bool { return g.measure.title == p.Title }); at >= 0 {
			p.Reading = s.reading(s.bySteps.panels[at])
		}
		if p.Others != "" {
			p.Others = "before it last started again"
		}
	}
	return f
}

// reading sums a curve up in words. It does not go by the points drawn, which are the peaks of a long one.
func (s *stage) reading(g *gatherer) string {
	if g.signal == event.Loss {
		reading := fmt.Sprintf("from %s to %s", Number(s.firstLoss), Number(s.lastLoss))
		if Number(s.firstLoss) == Number(s.lastLoss) {
			reading = Number(s.lastLoss)
		}
		if !strings.EqualFold(s.Loss, "loss") {
			return joined(": ", s.Loss, reading)
		}
		return reading
	}
	var means []point
	for start := range s.starts + 1 {
		if line := g.series[strconv.Itoa(start)]; line != nil {
			means = append(means, line.points(mean)...)
		}
	}
	median := func(points []point) float64 { return quantile(finite(points), 0.5) }
	// A level that has changed for good has no typical value. The first few steps are a warm-up, and decide nothing.
	if n := len(means); n >= 30 {
		if early, late := median(means[:n/4]), median(means[n-n/10:]); min(early, late) > 0 && max(early, late) > clearChange*min(early, late) {
			return fmt.Sprintf("from %s to %s", Number(early), Number(late))
		}
	}
	if len(finite(means)) == 0 {
		return ""
	}
	return "typically " + Number(median(means))
}

// marks marks where each finding began and where it was detected.
func (s *stage) marks(findings []event.Finding, bySteps bool) (marks []Mark) {
	mark := func(name, label string, at time.Time, step *int64) Mark {
		m := Mark{Name: name, Label: label, x: math.NaN()}
		if step != nil {
			m.Label += fmt.Sprintf(", step %d", *step)
		}
		switch {
		case bySteps && step != nil:
			m.x = float64(*step)
		case !bySteps && !at.IsZero():
			m.x = seconds(at)
		case !bySteps && step != nil && *step == s.highest:
			m.x = seconds(s.to) // An error with no time of its own comes after the last step.
		}
		return m
	}
	for _, f := range findings {
		what := strings.ReplaceAll(string(f.Kind), "_", " ")
		if f.Effect == event.Crashed && f.Variant == string(event.ClassTimeLimit) {
			what = "time limit"
		}
		onset, detected := mark("onset", "of "+what, f.Onset, f.OnsetStep), mark("detected", what, f.Detected, f.DetectedStep)
		if onset.x < detected.x && f.Effect != event.Crashed {
			marks = append(marks, onset)
		}
		if !math.IsNaN(detected.x) {
			marks = append(marks, detected)
		}
	}
	slices.SortStableFunc(marks, func(a, b Mark) int { return cmp.Compare(a.x, b.x) })
	return marks
}
