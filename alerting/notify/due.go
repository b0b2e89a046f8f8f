package notify

import "time"

// NextDue is the first time at which something is to be planned if nothing more happens, or zero.
func (n *Notifier) NextDue() (next time.Time) {
	consider := func(due time.Time) {
		if !due.IsZero() && (next.IsZero() || due.Before(next)) {
			next = due
		}
	}
	for _, e := range n.Entries {
		consider(e.Due)
	}
	for _, in := range n.Inboxes {
		if len(in.Held) > 0 {
			consider(in.Due)
		}
	}
	for _, b := range n.Batches {
		consider(b.Due)
	}
	return next
}
