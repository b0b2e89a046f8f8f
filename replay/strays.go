package replay

import (
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// lookAhead is how many events on each side of one are there to show that its time is wrong.
const lookAhead = 512

// mender passes an input's events on, less the harm of one that is stamped in the future: the replay's clock would go there, and stay.
type mender struct {
	ingest.Sink
	// window begins with the last events that were passed on, of which there are passed.
	window []event.Event
	passed int
}

func (m *mender) Emit(e event.Event) {
	if len(m.window) == 0 && !e.Arrived.IsZero() {
		m.Sink.Emit(e) // The engine judges a stored event by when it arrived.
	} else if m.window = append(m.window, e); len(m.window) == 6*lookAhead {
		m.pass(len(m.window) - lookAhead)
		m.window, m.passed = append(m.window[:0], m.window[len(m.window)-2*lookAhead:]...), lookAhead
	}
}

func (m *mender) flush() { m.pass(len(m.window)) }

func (m *mender) pass(until int) {
	strays := event.Strays(len(m.window), func(i int) *event.Event { return &m.window[i] })
	for i := m.passed; i < until; i++ {
		e := &m.window[i]
		if right, stray := strays[i]; stray {
			if m.Problem(&event.StrayError{Event: *e, Right: right}); !e.Mend(right) {
				continue
			}
		}
		m.Sink.Emit(*e)
	}
}
