package sim

import "github.com/jobwatch-hpc/jobwatch/internal/event"

// Expected is what a monitor should say of a fault.
type Expected struct {
	// Kind names the root cause, and Symptoms the other kinds that may truly follow from it.
	Kind     event.Kind
	Symptoms []event.Kind
	// Threshold is the documented size from which the fault must be found.
	Threshold Threshold
	// NamesRank is set when a finding of the root cause must blame the right rank.
	NamesRank bool
}

// Threshold is the greater of a fixed size and a multiple of the healthy figure.
type Threshold struct {
	Size, TimesUsual float64
	// OfSum applies it to the fault's size plus the healthy figure, for a fault that adds to that figure.
	OfSum bool
}

func expect(kind event.Kind, threshold Threshold, symptoms ...event.Kind) Expected {
	return Expected{Kind: kind, Threshold: threshold, Symptoms: symptoms}
}

// anySize is the threshold of a fault that must always be found.
var anySize Threshold

// MustBeFound reports whether the fault has no size, or reaches its threshold. A smaller one is still real.
func (f *Fault) MustBeFound() bool {
	t := f.Threshold
	return f.Size == 0 || f.Size >= max(t.Size, t.TimesUsual*f.Usual)-bit(t.OfSum)*f.Usual
}
