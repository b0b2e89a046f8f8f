package notify

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
)

// lateAfter is how long a message may wait before its figures are out of date.
const lateAfter = 30 * time.Second

// At returns the delivery as a person is to read it now. If it has waited for its channel, each open incident in it is replaced
// by the recipient's view of what stored gives for its id, if that is not nil. Its id stays, so it is still sent once.
func (d Delivery) At(now time.Time, stored func(id string) *incident.Incident) Delivery {
	if now.Sub(d.Created) < lateAfter || d.Incident == nil && d.Digest == nil {
		return d
	}
	d.SentLate, d.Renewed = now, true
	renew := func(old *incident.Incident, cut func(*incident.Incident) *incident.Incident) *incident.Incident {
		if old.State != incident.StateOpen {
			return old
		}
		// Where a message had no room for all of a recipient's jobs, its viewer lacks them too.
		if whole := stored(old.ID); whole != nil && (old.MoreJobs == 0 || d.Viewer.Operator) {
			if view, ok := whole.For(d.Viewer); ok {
				present := cut(&view)
				// A link is signed for the id, and a message carries nobody else's address.
				present.ID, present.Recipients = old.ID, old.Recipients
				return present
			}
		}
		d.Renewed = false
		return old
	}
	if d.Incident != nil {
		d.Incident = renew(d.Incident, func(view *incident.Incident) *incident.Incident { return new(view.Shortened()) })
	}
	d.Digest = slices.Clone(d.Digest)
	for n := range d.Digest {
		d.Digest[n] = *renew(&d.Digest[n], brief)
	}
	return d
}

// Late reports whether At found that the delivery had waited.
func (d Delivery) Late() bool { return !d.SentLate.IsZero() }
