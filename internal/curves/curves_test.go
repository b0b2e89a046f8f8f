package curves

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const day, began = 86400, 1_780_000_000

func step(second, number int64, stage int, loss float64) Step {
	values := event.Values{{Signal: event.Loss, Number: loss}, {Signal: event.GradNorm, Number: loss / 3}}
	return Step{Event: &event.Event{Step: number, Stage: event.Stage{Number: stage}, Values: values}, At: began + second, Seconds: loss / 2, Timing: ByJob, Newest: true}
}

func unpacked(t testing.TB, s *Summary) Summary {
	t.Helper()
	again, err := s.Pack().Unpack()
	if err != nil {
		t.Fatal(err)
	}
	return again
}

func where(points []Point, fits func(Point) bool) []Point {
	return slices.DeleteFunc(slices.Clone(points), func(p Point) bool { return !fits(p) })
}

func TestAMonthKeepsItsOneSpikeNaNGapAndChangeOfStage(t *testing.T) {
	const spike, nan, gap, second = 3 * day, 9 * day, 14 * day, 20*day + 50
	var s Summary
	for at := int64(0); at < 30*day; at += 10 {
		switch {
		case at == spike:
			s.AddStep(step(at, at/10, 0, 40))
		case at == nan:
			s.AddStep(step(at, at/10, 0, math.NaN()))
		case at > gap && at < gap+300:
		case at < second:
			s.AddStep(step(at, at/10, 0, 2))
		default:
			s.AddStep(step(at, (at-second)/10, 1, 7))
		}
	}
	s = unpacked(t, &s)
	points := s.Steps.Points
	if len(points) < MaxPoints/2 || len(points) > MaxPoints || points[0].From != began || points[len(points)-1].To != began+30*day-10 {
		t.Fatalf("%d points, from %d", len(points), points[0].From-began)
	}
	for name, c := range map[string]struct {
		at   int64
		fits func(Point) bool
	}{
		"spike": {spike, func(p Point) bool { return p.Values[Loss].Peak == 40 }},
		"NaN":   {nan, func(p Point) bool { return p.Values[Loss].NotFinite }},
		"gap":   {gap + 300, func(p Point) bool { return p.AfterGap && p.From == began+gap+300 }},
		"stage": {second, func(p Point) bool { return p.NewStage && p.From == began+second }},
	} {
		if found := where(points, c.fits); len(found) != 1 || found[0].From > began+c.at || found[0].To < began+c.at {
			t.Errorf("the %s is in %+v", name, found)
		}
	}
	between := func(p Point) bool { return p.Mixed || p.Values[Loss].Mean() > 2.1 && p.Values[Loss].Mean() != 7 }
	if mixed := where(points, between); len(mixed) > 0 || len(where(points, func(p Point) bool { return p.AfterGap })) != 1 {
		t.Errorf("stages are mixed in %+v, or there is a false gap", mixed)
	}
	if len(s.Stages) != 2 || s.Stages[0].LastStep != second/10-1 || s.Stages[1].From != began+second {
		t.Errorf("stages %+v", s.Stages)
	}
}

func TestSlowOrBufferedStepsShowNoGap(t *testing.T) {
	for name, timeOf := range map[string]func(int64) int64{
		"one in ten minutes":    func(n int64) int64 { return 600 * n },
		"fifty in five minutes": func(n int64) int64 { return 300*(n/50) + n%50/49*min(n/50, 1) },
	} {
		var s Summary
		for n := range int64(5000) {
			s.AddStep(step(timeOf(n), n, 0, 2))
		}
		if gaps := where(s.Steps.Points, func(p Point) bool { return p.AfterGap }); len(gaps) > 0 || s.Steps.Silent(began+timeOf(5050)-timeOf(49)) {
			t.Errorf("%s: gaps %+v", name, gaps)
		}
	}
}

func TestASweepOfManyStagesIsBoundedAndMarkedWhereMixed(t *testing.T) {
	var s Summary
	for n := range int64(50_000) {
		s.AddStep(step(n, n%100, int(n/100), float64(n/100)))
	}
	s = unpacked(t, &s)
	if len(s.Stages) != MaxStages || s.Stages[0].Ordinal != 1 || s.Stages[MaxStages-1].Ordinal != 500 {
		t.Errorf("stages %+v", s.Stages)
	}
	for _, p := range s.Steps.Points {
		if several := (p.From-began)/100 != (p.To-began)/100; several != p.Mixed {
			t.Errorf("%+v", p)
		}
	}
}

func TestTheSDKGoesOnWithTheLogsTrainingButNotItsPreparation(t *testing.T) {
	for work, want := range map[event.Work]int{event.WorkTrain: 1, event.WorkPrepare: 2} {
		var s Summary
		first, next := step(0, 1, 3, 2), step(1, 2, 0, 2)
		first.Stage.Work, next.FromSDK = work, true
		s.AddStep(first)
		if s.AddStep(next); len(s.Stages) != want {
			t.Errorf("after %s: %+v", work, s.Stages)
		}
	}
}

func TestAnOldJobsGPUsAreNewsEveryFiveMinutes(t *testing.T) {
	var s Summary
	news := 0
	for at := int64(0); at < 10*day; at += 10 {
		if s.AddGPU(began+at, 1) && at >= 9*day {
			news++
		}
	}
	if news < day/300 || news > day/300+MaxPoints {
		t.Errorf("%d times in a day", news)
	}
}

func TestASkippedStepsOverflowIsNoNaN(t *testing.T) {
	var s Summary
	skipped := step(0, 1, 0, 2)
	skipped.Values.Set(event.GradNorm, math.Inf(1))
	skipped.Values.Set(event.StepSkipped, 1)
	if s.AddStep(skipped); s.Steps.Points[0].Values[GradNorm].NotFinite {
		t.Error("it is marked")
	}
}

// disorder feeds a summary samples that come late, in bursts and after gaps, and values of any size.
func disorder(r *rand.Rand, s *Summary, at *int64) {
	*at += []int64{0, 0, 1, 1, 5, 20, r.Int64N(5000)}[r.IntN(7)]
	late := *at - []int64{0, 0, 0, 2, r.Int64N(day)}[r.IntN(5)]
	s.AddGPU(began+late, r.Float64())
	s.AddStep(step(late, *at, int(*at/9000), []float64{r.NormFloat64(), r.Float64(), 1e38, 1e300, math.NaN()}[r.IntN(5)]))
}

func TestAnySamplesKeepItInOrderAndASnapshotChangesNothing(t *testing.T) {
	for seed := range uint64(30) {
		var whole, resumed Summary
		var at [2]int64
		r := [2]*rand.Rand{rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 0))}
		const samples = 2000
		for n := range samples {
			disorder(r[0], &whole, &at[0])
			if disorder(r[1], &resumed, &at[1]); n%97 == 0 {
				saved, _ := resumed.MarshalBinary()
				if err := resumed.UnmarshalBinary(saved); err != nil {
					t.Fatal(seed, err)
				}
			}
		}
		if !reflect.DeepEqual(whole, resumed) {
			t.Fatalf("seed %d: snapshots changed it", seed)
		}
		var counted int64
		for _, p := range whole.GPUs.Points {
			counted += p.Values[Idle].Count
		}
		for _, points := range [][]Point{unpacked(t, &whole).Steps.Points, whole.GPUs.Points} {
			for i, p := range points {
				if p.To < p.From || i > 0 && p.From < points[i-1].To || len(points) > MaxPoints || counted != samples {
					t.Fatalf("seed %d: point %d of %d is %+v, and %d samples are counted", seed, i, len(points), p, counted)
				}
			}
		}
	}
}

// noisy is a run whose tracks are both full.
func noisy() (s Summary) {
	r := rand.New(rand.NewPCG(1, 2))
	for at := int64(0); at < 5*day || len(s.Steps.Points) < MaxPoints; at += 2 {
		s.AddStep(step(at, at/2, 0, 2+9/(1+float64(at)/9000)+r.Float64()/5))
		s.AddGPU(began+at, 0.9+r.Float64()/10)
	}
	return s
}

func TestItIsSmallAndCloseWhenPacked(t *testing.T) {
	s := noisy()
	if size := len(s.Pack()); size > 2100 || new(Summary).Pack() != nil {
		t.Errorf("%d bytes", size)
	}
	for i, p := range unpacked(t, &s).Steps.Points {
		if exact := s.Steps.Points[i]; p.LastStep != exact.LastStep || math.Abs(p.Values[Loss].Mean()/exact.Values[Loss].Mean()-1) > 3e-4 {
			t.Errorf("%+v became %+v", exact, p)
		}
	}
}

// These bytes are in data directories, so they must always read the same.
func TestBothStoredFormsArePinned(t *testing.T) {
	var s Summary
	first := step(0, 5, 1, 3)
	first.Stage.Work, first.PlannedSteps = event.WorkCompute, 90
	s.AddStep(first)
	s.AddGPU(began+1, 0.75)
	for _, stored := range []string{
		"\x02\x00\x00\x02.\x80\x94\u0161\r\x00\n\x00\x80\x90 \x00\x80\xf0\x1f\x00\x80\xe0\x1f\x00\x00\x00\x02\x02\x82\x94\u0161\r\x00\x80\xa0\x1f" +
			"\x00\x02\x04\x02\x80\x94\u0161\r\x00\n\x00\xaa\x01\x02\x00",
		"\x04\x00\x00\x02.\x80\x94\u0161\r\x00\n\x00\x02\x80\x80\x80\x80\x80\x80\x80\x88\x80\x01\x80\x80\x80\x80\x80\x80\x80\x88\x80\x01\x02\x80\x80" +
			"\x80\x80\x80\x80\x80\xf8\x7f\x80\x80\x80\x80\x80\x80\x80\xf8\x7f\x02\x80\x80\x80\x80\x80\x80\x80\xf0\x7f\x80\x80\x80\x80\x80\x80\x80\xf0\x7f\x00" +
			"\x00\x02\x02\x82\x94\u0161\r\x00\x02\x80\x80\x80\x80\x80\x80\x80\xd0\x7f\x80\x80\x80\x80\x80\x80\x80\xd0\x7f\x02\x04\x02\x80\x94\u0161\r\x00\n" +
			"\x00\xaa\x01\x02\x00",
	} {
		if read, err := Packed(stored).Unpack(); err != nil || !reflect.DeepEqual(read, s) {
			exact, _ := s.MarshalBinary()
			t.Errorf("read %+v, %v. It is now written as\n%+q,\n%+q,", read, err, s.Pack(), exact)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	var s Summary
	var at int64
	for r := rand.New(rand.NewPCG(1, 1)); len(s.Steps.Points) < 5; {
		disorder(r, &s, &at)
	}
	exact, _ := s.MarshalBinary()
	f.Add(exact)
	f.Add([]byte(s.Pack()))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := Packed(data).Unpack()
		if err != nil && !s.IsZero() || len(s.Steps.Points) > MaxPoints || len(s.Stages) > MaxStages {
			t.Errorf("%+v, %v", s, err)
		}
	})
}

func BenchmarkSummary(b *testing.B) {
	s := noisy()
	at := s.Steps.Points[MaxPoints-1].To
	b.Run("pack", func(b *testing.B) {
		for b.Loop() {
			s.Pack()
		}
		exact, _ := s.MarshalBinary()
		b.ReportMetric(float64(len(s.Pack())), "B/packed")
		b.ReportMetric(float64(len(exact)), "B/snapshot")
	})
	b.Run("step", func(b *testing.B) {
		for next := step(at-began, 1, 0, 2); b.Loop(); next.At++ {
			s.AddStep(next)
		}
	})
	b.Run("gpu", func(b *testing.B) {
		for ; b.Loop(); at++ {
			s.AddGPU(at, 0.9)
		}
	})
}
