package event

import "slices"

// Remedy is what a standing fault needs. Such a fault lasts until there is evidence of repair, however quiet it is.
type Remedy string

// The remedies, the mildest first.
const (
	NeedsReset  Remedy = "reset"
	NeedsReboot Remedy = "reboot"
	// NeedsRepair outlasts any reset or reboot.
	NeedsRepair Remedy = "repair"
)

// Level orders remedies from 1. None is 0.
func (r Remedy) Level() int {
	return 1 + slices.Index([]Remedy{NeedsReset, NeedsReboot, NeedsRepair}, r)
}

// Evidence is how a standing fault is known to be over.
type Evidence string

// The kinds of evidence.
const (
	// EvidenceReset is a device's counters starting again, or its driver being loaded anew.
	EvidenceReset  Evidence = "reset"
	EvidenceReboot Evidence = "reboot"
	// EvidenceVerdict is the driver no longer asking for a reset or a reboot.
	EvidenceVerdict Evidence = "verdict"
	// EvidenceCleared is the signal that showed the fault now showing none.
	EvidenceCleared Evidence = "cleared"
	// EvidenceReplaced is another device in the slot.
	EvidenceReplaced Evidence = "replaced"
	// EvidenceOperator is an operator's word.
	EvidenceOperator Evidence = "operator"
)

// Meets reports whether the evidence shows that a fault has had its remedy.
func (e Evidence) Meets(needed Remedy) bool {
	switch e {
	case EvidenceReset:
		return needed == NeedsReset
	case EvidenceReboot, EvidenceVerdict:
		return needed == NeedsReset || needed == NeedsReboot
	}
	return needed != ""
}

// Repair says what ended a standing fault. By and Note are an operator's.
type Repair struct {
	Evidence Evidence `json:"evidence"`
	By       string   `json:"by,omitempty"`
	Note     string   `json:"note,omitempty"`
}

// Stands reports whether the finding is a standing fault that has not been repaired.
func (f *Finding) Stands() bool { return f.Needs != "" && !f.Closed }
