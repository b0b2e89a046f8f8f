package chart

import (
	"math"
	"strconv"
	"time"
)

// maxTicks is as many as fit at the width of a phone.
const maxTicks = 5

// Number writes a value to about three figures.
func Number(v float64) string {
	switch size := math.Abs(v); {
	case size >= 1e6 || size != 0 && size < 1e-3:
		return strconv.FormatFloat(v, 'g', 2, 64)
	case size >= 100:
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func tickLabel(v float64, exact bool) string {
	if exact && math.Abs(v) < 1e7 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return Number(v)
}

// roundStep is the least of 1, 2 and 5 times a power of ten that is not under step.
func roundStep(step float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(step)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= step {
			return factor * power
		}
	}
	return 10 * power
}

// ticks labels the multiples of step, moved by offset, that are not too near an end to be read.
func ticks(from, to, step, offset float64, label func(float64) string) []Tick {
	var all []Tick
	first := math.Ceil((from+offset)/step)*step - offset
	for n := range maxTicks + 1 {
		x := first + float64(n)*step
		if at := 100 * (x - from) / (to - from); at >= 0 && at <= 94 {
			all = append(all, Tick{at, label(x)})
		}
	}
	return all
}

func stepAxis(from, to float64) (string, []Tick, func(float64) string) {
	number := func(x float64) string { return strconv.FormatFloat(x, 'f', 0, 64) }
	return "Steps", ticks(from, to, max(1, roundStep((to-from)/maxTicks)), 0, number), func(x float64) string { return "step " + number(x) }
}

func timeAxis(from, to float64) (string, []Tick, func(float64) string) {
	const minute, hour, day = 60, 3600, 86400
	step := day * roundStep((to-from)/maxTicks/day)
	for _, round := range []float64{1, 2, 5, 10, 15, 30, minute, 2 * minute, 5 * minute, 10 * minute, 15 * minute, 30 * minute, hour, 2 * hour, 6 * hour, 12 * hour, day} {
		if round >= (to-from)/maxTicks {
			step = round
			break
		}
	}
	layout := "15:04"
	if step < minute {
		layout = time.TimeOnly
	} else if step >= day {
		layout = "2 Jan"
	}
	in := func(layout string) func(float64) string {
		return func(x float64) string { return time.Unix(int64(x), 0).Format(layout) }
	}
	_, offset := time.Unix(int64(from), 0).Zone()
	return in("2 Jan 2006, MST")(from), ticks(from, to, step, float64(offset), in(layout)), in(time.TimeOnly)
}
