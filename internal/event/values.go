package event

import "slices"

// Value is one reading.
type Value struct {
	Signal Signal
	Number float64
}

// Values are an event's readings, each signal at most once. An absent signal is unknown.
type Values []Value

// Get returns the signal's reading, if there is one.
func (vs Values) Get(s Signal) (float64, bool) {
	for _, v := range vs {
		if v.Signal == s {
			return v.Number, true
		}
	}
	return 0, false
}

// Set adds or replaces a reading.
func (vs *Values) Set(s Signal, number float64) {
	for i := range *vs {
		if (*vs)[i].Signal == s {
			(*vs)[i].Number = number
			return
		}
	}
	*vs = append(*vs, Value{s, number})
}

// Add sums a reading into the signal, which starts from zero.
func (vs *Values) Add(s Signal, number float64) {
	sum, _ := vs.Get(s)
	vs.Set(s, sum+number)
}

// Possible returns the readings that can be true, and leaves vs as it is.
func (vs Values) Possible() Values {
	impossible := func(v Value) bool { return !v.Signal.Possible(v.Number) }
	if !slices.ContainsFunc(vs, impossible) {
		return vs
	}
	return slices.DeleteFunc(slices.Clone(vs), impossible)
}
