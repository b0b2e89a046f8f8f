package event

import (
	"maps"
	"slices"
	"testing"
	"time"
)

func TestWhichEventsAreStrays(t *testing.T) {
	stamped := func(e Event, seconds ...int64) (events []Event) {
		for _, s := range seconds {
			e.Time = time.Unix(1e9+s, 0)
			events = append(events, e)
		}
		return events
	}
	step, other, failure := Event{Type: TypeStep, Job: "1"}, Event{Type: TypeStep, Job: "1", Rank: 1}, Event{Type: TypeError, Job: "1"}
	running, ended := Event{Type: TypeJob, Job: "1", Spec: &JobSpec{State: StateRunning}}, Event{Type: TypeJob, Job: "1", Spec: &JobSpec{State: StateFailed}}
	among := func(e Event, second int64) []Event {
		return slices.Concat(stamped(running, 0), stamped(step, 5, 10), stamped(e, second), stamped(step, 15, 20, 25))
	}
	var skewed []Event
	for s := int64(0); s < 40; s += 5 {
		skewed = slices.Concat(skewed, stamped(step, s, s+1, s+2), stamped(other, s+3600))
	}
	for name, c := range map[string]struct {
		events []Event
		strays []int
	}{
		"within a series":             {stamped(step, 0, 5, 3600, 10, 15), []int{2}},
		"first of a series":           {stamped(step, 3e7, 5, 10, 15), []int{0}},
		"last but one":                {stamped(step, 0, 5, 3600, 10), []int{2}},
		"inside the file's span":      {stamped(step, 0, 300, 5, 10, 15, 400), []int{1}},
		"two":                         {stamped(step, 0, 3600, 5, 10, 15, 9e4, 20, 25), []int{1, 5}},
		"alone in its series":         {among(other, 3600), []int{3}},
		"an error":                    {among(failure, 3600), []int{3}},
		"a state that is repeated":    {among(running, 3600), []int{3}},
		"a start after the steps":     {slices.Concat(stamped(running, 3600), stamped(step, 5, 10, 15)), []int{0}},
		"a true gap":                  {stamped(step, 0, 5, 3600, 3605, 3610), nil},
		"a true gap at the end":       {stamped(step, 0, 5, 10, 3600), nil},
		"a late sample after a gap":   {stamped(step, 0, 5, 3600, 10, 3605, 3610), nil},
		"a clock that is set back":    {stamped(step, 3590, 3595, 3600, 5, 10, 15), nil},
		"newest first":                {stamped(step, 900, 600, 300, 0), nil},
		"one rank after another":      {slices.Concat(stamped(step, 0, 900, 1800), stamped(other, 0, 900, 1800)), nil},
		"a rank whose clock is wrong": {skewed, nil},
		"an end that is listed early": {among(ended, 3600), nil},
		"an error listed early":       {append(among(failure, 900), stamped(step, 895)...), nil},
		"an error at the top":         {slices.Concat(stamped(failure, 3600), stamped(step, 5, 10, 15)), nil},
	} {
		found := Strays(len(c.events), func(i int) *Event { return &c.events[i] })
		if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, c.strays) {
			t.Errorf("%s: got %v, want %v", name, got, c.strays)
		}
	}
}

func TestAStrayHoldsUpNoSeries(t *testing.T) {
	var o Order[int64]
	for _, s := range []int64{0, 3600, 10, 20, 30, 5, 15} {
		o.Add(&Event{Type: TypeStep, Rank: int(s % 10), Time: time.Unix(1e9+s, 0)}, s)
	}
	if got, want := o.Take(), []int64{0, 5, 3600, 10, 15, 20, 30}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
