package stats

import "slices"

// Moment is a point in a run: a time, a step, or both.
type Moment struct {
	At      Instant `cbor:"at,omitzero"`
	Step    int64   `cbor:"step,omitzero"`
	Stepped bool    `cbor:"stepped,omitzero"`
}

// StepNumber is nil when the step is unknown.
func (m Moment) StepNumber() *int64 {
	if !m.Stepped {
		return nil
	}
	return new(m.Step)
}

// WithTime is the same step at another time.
func (m Moment) WithTime(t Instant) Moment { return Moment{At: t, Step: m.Step, Stepped: m.Stepped} }

// After compares by the clock, and by the step where there is no clock.
func (m Moment) After(other Moment) bool {
	if m.At != other.At && m.At != 0 && other.At != 0 {
		return m.At > other.At
	}
	return !other.Stepped || m.Step > other.Step
}

// Marks remembers which of the latest records were bad.
type Marks struct {
	// Bits has the newest record in its lowest bit.
	Bits uint16 `cbor:"bits,omitzero"`
	// Times are those of the bad records, oldest first.
	Times []Moment `cbor:"times,omitzero"`
}

// Add takes a record's verdict, and returns how many of the last n were bad.
func (m *Marks) Add(bad bool, when Moment, n int) int {
	if m.Bits&(1<<(n-1)) != 0 {
		m.Times = slices.Delete(m.Times, 0, 1)
	}
	m.Bits = m.Bits << 1 & (1<<n - 1)
	if bad {
		m.Bits |= 1
		m.Times = append(m.Times, when)
	}
	return len(m.Times)
}
