package event

import (
	"slices"
	"testing"
	"time"
)

func TestOrderMergesSeriesAndLeavesALateSampleLate(t *testing.T) {
	var o Order[string]
	add := func(name string, rank int, second int64) {
		o.Add(&Event{Type: TypeStep, Job: "1", Rank: rank, Time: time.Unix(second, 0)}, name)
	}
	add("a1", 0, 1)
	add("a5", 0, 5)
	add("late", 0, 2)
	add("b1", 1, 1)
	add("b3", 1, 3)
	o.Add(&Event{Type: TypeError, Job: "1"}, "timeless")
	add("b9", 1, 9)
	if got, want := o.Take(), []string{"a1", "b1", "b3", "timeless", "a5", "late", "b9"}; !slices.Equal(got, want) || o.Len() != 0 {
		t.Errorf("got %q, want %q", got, want)
	}
}
